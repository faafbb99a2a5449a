// What the server answers, under the server's own field names.
import type * as api from './generated.js';

export type {
  Agent,
  Amounts,
  Approval,
  Brakes,
  Budget,
  Cost as Spend,
  Key,
  Replay,
  ReplayChange,
  Reservation,
  Run as RunRecord,
  RunSummary,
  SharedBudget,
  SpendBucket,
  Step,
  SuppliedSchemas as SchemaReceipt,
  Tool as AgentTool,
  Trace as RunTrace,
  ValidationError,
} from './generated.js';
export type * from './policy.js';

/** Arguments are whatever the tool's schema allows, which only the caller's code knows. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Args = any;

export type Decision = api.Verdict['decision'];
export type RunStatus = api.Run['status'];
export type ApprovalStatus = api.Approval['status'];
export type StepType = 'llm_turn' | 'tool_call' | 'final_output' | 'approval_gate' | 'user_message';
export type HaltReason = NonNullable<api.Run['halt_reason']>;
/** Whose cap was reached, when it is not the run's own. */
export type HaltScope = 'agent' | 'subject' | 'ancestor';
export type Halt = Pick<api.Run, 'halt_reason' | 'halt_scope'>;
/** What a replay compares with: the rules in force, or what was decided at the time. */
export type ReplayBaseline = 'rules' | 'record';
export type Paged = { pagination: api.Pagination };

/** `budget_remaining` is absent once the run has stopped. */
export type Standing = Halt & { halt: boolean; budget_remaining?: api.Amounts };

/** `ok` is false for a step that came after the run stopped. The trace still keeps it. */
export type StepReceipt = Standing & Omit<api.StepReceipt, keyof Standing>;

export type Verdict = Standing &
  Partial<Omit<api.Verdict, 'decision'>> &
  (
    | { decision: 'allow' }
    | { decision: 'block'; retry_guidance: string }
    | { decision: 'escalate'; retry_guidance: string; approval_id: string }
  );

export type Checkpoint<State = unknown> = Omit<api.Checkpoint, 'state'> & { state: State };

export type Resumption<State = unknown> = Omit<api.Resume, 'checkpoint'> & {
  checkpoint: Checkpoint<State> | null;
};

export type ReplayReport<Change = api.ReplayChange> = Omit<api.ReplayReport, 'changes'> & {
  changes: Change[];
};

export type TrafficReplay = Omit<api.AgentReplay, 'report'> & {
  /** Its `changes` are the first 100. */
  report: ReplayReport<api.ReplayChange & { run_id: string }> & { runs: number };
};

// OpenAPI describes neither the live stream nor webhooks.
export type StreamEvent = { run_id?: string; agent_id?: string; at: string } & (
  | { type: 'connected'; data: object }
  | { type: `run.${'started' | 'resumed' | 'halted' | 'completed' | 'failed'}`; data: api.Run }
  | { type: 'step'; data: api.Step }
  | { type: `approval.${'requested' | 'updated' | 'resolved'}`; data: api.Approval }
);

export type WebhookEvent = { timestamp: string } & (
  | {
      event: 'agent.approval_requested' | 'agent.approval_resolved';
      approval: api.Approval;
      /** The call's page in the dashboard. */
      approval_url: string;
      agent: { id: string; name: string };
      run: { id: string; goal: string | null; external_id: string | null };
    }
  | {
      event: 'execution.success' | 'execution.failed' | 'execution.fallback';
      execution_id: string;
      schema_id: string;
      provider: string;
      model: string;
      attempts: number;
      latency_ms: number;
      status: string;
    }
);
