// A tool's rules, under the server's own field names. In a patch, `null` removes one.

export type Action = 'block' | 'escalate';
export type Period = 'hourly' | 'daily' | 'monthly';
export type Scope = 'run' | 'family' | 'session';
type Tools = string | readonly string[];
/** With `subject`, each run's subject has a count of its own. */
type Per = 'agent' | 'subject';

/** A rule's `on_violation` overrides its tool's. The other two say who must approve it. */
type Rule<Shape> = Shape & {
  on_violation?: Action;
  approvers?: readonly string[];
  approvals_needed?: number;
};
type Rules<Shape> = Rule<Shape> | readonly Rule<Shape>[] | null;

export interface Policy {
  confidence_min?: number | null;
  max_value?: Rules<{ field: string; limit: number | bigint }>;
  allowed_values?: Rules<{ field: string; values: readonly unknown[] }>;
  blocked_values?: Rules<{ field: string; values: readonly unknown[] }>;
  blocked_patterns?: Rules<{ field: string; patterns: readonly string[] }>;
  active_hours?: Rules<{ start: string; end: string; days?: readonly number[] }>;
  rate_limit?: Rules<{ max: number; period: Period; per?: Per }>;
  /** With `by`, each value of that argument has a total of its own. */
  max_total?: Rules<{
    field: string;
    limit: number | bigint;
    period: Period | 'run';
    by?: string;
    per?: Per;
  }>;
  max_repeats?: number | null;
  /** `same` lists the fields whose values the earlier call must share. */
  requires_prior?: Rules<{ tool: string; same?: readonly string[] }>;
  /** `that` is a condition in CEL. The model is told `reason`. */
  require?: Rules<{ that: string; id?: string; reason?: string }>;
  /** With `user`, a word of a user's message counts too. */
  seen_in?: Rules<{ field: string; tools?: Tools; scope?: Scope; user?: boolean }>;
  blocked_content?: Rules<{ kinds: readonly ('card_number' | 'secret')[]; field?: string }>;
  safe_result?: unknown;
}

/** The result of an earlier call, by a name that conditions use. */
export interface Fact {
  from: Tools;
  /** From a path under `args.` or `result.` of that call, to a path in this call's arguments. */
  match?: Record<string, string>;
  all?: boolean;
  optional?: boolean;
  scope?: Scope;
  /** The `policy_rule`, and what the model is told, when a call needs the fact and lacks it. */
  id?: string;
  reason?: string;
}
