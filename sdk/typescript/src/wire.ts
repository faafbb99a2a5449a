// What the server answers, under the server's own field names.
import type * as api from './generated.js';

export type {
  Agent,
  Amounts,
  Approval,
  AuditEntry,
  Brakes,
  Budget,
  Channel,
  ChannelTest,
  Cost as Spend,
  Delivery,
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

type Named = { id: string; name: string };
type NamedRun = { id: string; goal: string | null; external_id: string | null };

/** Each `url` is a page of the dashboard. */
type AgentEvent = { agent: Named } & (
  | {
      event: `agent.approval_${'requested' | 'expiring' | 'resolved'}`;
      approval: api.Approval;
      approval_url: string;
      run: NamedRun;
    }
  | {
      /** Its run has been erased. */
      event: 'agent.approval_resolved';
      approval: Pick<api.Approval, 'id' | 'run_id' | 'agent_id'> & { status: 'erased' };
      approval_url: string;
      run?: undefined;
    }
  | ({ event: 'agent.run_halted'; run: NamedRun; url: string } & Halt)
  | {
      event: `agent.budget_${'warning' | 'exhausted'}`;
      budget: api.SharedBudget & {
        subject: string | null;
        spent_usd: number;
        spent_tokens: number;
      };
      url: string;
    }
  | { event: 'agent.kill_switch'; kill_switch: boolean; url: string }
  | { event: 'agent.block_burst'; count: number; since: string; url: string }
);

/** What a channel can be told of. */
export type ChannelEvent = AgentEvent['event'];

export type WebhookEvent = { timestamp: string } & (
  | AgentEvent
  | {
      /** Stands for `count` events of one kind. */
      event: 'agent.storm';
      of: ChannelEvent;
      count: number;
      until: string;
      url: string;
      agents: (Named & { count: number })[];
      /** For approvals that need a decision: how many wait, and the oldest of them. */
      pending?: number;
      approvals?: (Pick<api.Approval, 'id' | 'run_id' | 'agent_id' | 'tool_name'> & {
        approval_url: string;
      })[];
    }
  | { event: 'channel.test'; channel: Named }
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
