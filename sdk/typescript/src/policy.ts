// A tool's rules, under the server's own field names. In a patch, `null` removes one.

export type Action = 'block' | 'escalate';
export type Period = 'hourly' | 'daily' | 'monthly';

/** A rule's `on_violation` overrides its tool's. */
type Rule<Shape> = Shape & { on_violation?: Action };
type Rules<Shape> = Rule<Shape> | readonly Rule<Shape>[] | null;

export interface Policy {
  confidence_min?: number | null;
  max_value?: Rules<{ field: string; limit: number | bigint }>;
  allowed_values?: Rules<{ field: string; values: readonly unknown[] }>;
  blocked_values?: Rules<{ field: string; values: readonly unknown[] }>;
  blocked_patterns?: Rules<{ field: string; patterns: readonly string[] }>;
  active_hours?: Rules<{ start: string; end: string; days?: readonly number[] }>;
  rate_limit?: Rules<{ max: number; period: Period }>;
  /** With `by`, each value of that argument has a total of its own. */
  max_total?: Rules<{ field: string; limit: number | bigint; period: Period | 'run'; by?: string }>;
  max_repeats?: number | null;
  /** `same` lists the fields whose values the earlier call must share. */
  requires_prior?: Rules<{ tool: string; same?: readonly string[] }>;
  safe_result?: unknown;
}
