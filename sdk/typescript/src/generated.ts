// Generated from the server's OpenAPI document by `npm run generate`. Do not edit.
import type * as wire from './wire.js';

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
  schemas: {
    /** Agent */
    Agent: {
      approval_timeout_seconds: number | null;
      approval_webhook_url: string | null;
      budgets: components['schemas']['SharedBudget'][];
      bundle?: string | null;
      /** Format: date-time */
      created_at: string;
      description: string | null;
      gateway_wait_seconds: number;
      has_webhook_secret: boolean;
      /** Format: uuid */
      id: string;
      idle_timeout_seconds: number | null;
      kill_switch: boolean;
      /** Format: int64 */
      max_output_tokens: number;
      /** Format: int64 */
      max_repeats: number | null;
      /** Format: int64 */
      max_steps: number | null;
      /** Format: int64 */
      max_tokens: number | null;
      max_usd: number | null;
      models?: string[] | null;
      name: string;
      notify_resolved: boolean;
      policies: components['schemas']['SharedPolicy'][];
      provider_tools: string[];
      redact?: components['schemas']['Redact'] | null;
      shadow_bundle?: string | null;
      shadow_policies?: components['schemas']['SharedPolicy'][] | null;
      shadow_tools: Partial<Tool>[] | null;
      timezone: string | null;
      tools: components['schemas']['Tool'][];
      unknown_tools: wire.Decision;
      /** Format: date-time */
      updated_at: string;
      /** Format: int64 */
      version: number;
      warnings?: string[];
    };
    /** AgentReplay */
    AgentReplay: {
      /** Format: uuid */
      agent_id: string;
      /**
       * Format: int64
       * @description The changes that fit `filter` and `decision`, listed or not.
       */
      matching: number;
      /** @description Send it as `cursor`, with the same request, for the changes that follow. */
      next_cursor?: string | null;
      report: components['schemas']['ReplayReport'];
    };
    /**
     * Amounts
     * @description What is left of a budget, or what has been spent.
     */
    Amounts: {
      /** Format: int64 */
      steps: number | null;
      /** Format: int64 */
      tokens: number | null;
      usd: number | null;
    };
    /** Approval */
    Approval: {
      /** Format: uuid */
      agent_id: string;
      /** @description Those given so far on its current arguments, oldest first. */
      approvals: components['schemas']['Signature'][];
      /**
       * Format: int64
       * @description The most that any one of its `requirements` needs.
       */
      approvals_needed: number;
      /** @description Everyone that its `requirements` name. */
      approvers: string[];
      args: wire.Args;
      claimed_at: string | null;
      closed_reason: 'timeout' | 'run_halted' | 'run_failed' | null;
      compared?: components['schemas']['Compared'][];
      /** Format: date-time */
      created_at: string;
      decided_at: string | null;
      decided_by: string | null;
      decided_by_key: string | null;
      decided_by_key_name?: string | null;
      edited: boolean;
      edited_args?: unknown;
      expires_at: string | null;
      /** Format: uuid */
      id: string;
      /** @description It was open in a backup that has been restored, so its call may have run since. */
      may_have_run: boolean;
      message?: string | null;
      note: string | null;
      outcome_unknown: boolean;
      policy_rule: string;
      reason: string;
      /** @description What each rule that the call breaks asks for. All must be met. */
      requirements: components['schemas']['Requirement'][];
      /**
       * Format: int64
       * @description Changes with each edit.
       */
      revision: number;
      /** Format: uuid */
      run_id: string;
      /** @enum {string} */
      status: 'pending' | 'approved' | 'denied' | 'expired';
      step_id?: string | null;
      /** Format: int64 */
      step_index: number;
      /** @description In the answer to a decision that changed nothing, since others had decided the same way. */
      too_late?: string | null;
      tool_name: string;
      validated_args?: wire.Args;
      /** @description While it is pending: who has yet to approve it, in words. */
      waiting_for?: string | null;
    };
    /** AuditEntry */
    AuditEntry: {
      action: string;
      agent: string | null;
      agent_id: string | null;
      /** Format: date-time */
      at: string;
      /** @description A person's verified address, or else their name or the key's. */
      by: string;
      /** Format: uuid */
      by_id: string;
      /** @description `person` or `key`. */
      by_kind: 'person' | 'key';
      detail: string | null;
      run_id: string | null;
      target: string;
    };
    /** Brakes */
    Brakes: {
      /** @description Whether the run has stopped, for any reason. */
      halt: boolean;
      /** @enum {string|null} */
      halt_reason?:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      status: wire.RunStatus;
    };
    /** Budget */
    Budget: {
      /** Format: int64 */
      max_steps: number | null;
      /** Format: int64 */
      max_tokens: number | null;
      max_usd: number | null;
    };
    /** Channel */
    Channel: {
      /** @description Where it leads. A webhook's URL may hold a secret, so only its domain is shown. */
      address: string;
      /** @description By name. Empty for every agent. */
      agents: string[];
      api_url?: string;
      /** Format: int32 */
      block_burst: number;
      /** Format: int32 */
      budget_percent: number;
      /** Format: date-time */
      created_at: string;
      events: string[];
      from?: string;
      has_secret?: boolean;
      has_signing_secret?: boolean;
      host?: string;
      id: string;
      name: string;
      /** Format: int32 */
      port?: number;
      slack_channel?: string;
      /** Format: int32 */
      storm_after: number;
      tls?: string;
      to?: string[];
      type: string;
      /** Format: date-time */
      updated_at: string;
      username?: string | null;
      /** Format: int64 */
      version: number;
      /** Format: int64 */
      window_seconds: number;
    };
    /** ChannelTest */
    ChannelTest: {
      error: string | null;
      /** Format: int32 */
      status_code: number | null;
      success: boolean;
    };
    /** Checkpoint */
    Checkpoint: {
      /** Format: int64 */
      cursor: number | null;
      state: unknown;
      /** Format: date-time */
      updated_at: string;
    };
    /**
     * Compared
     * @description An operand that decided a condition.
     */
    Compared: {
      expression: string;
      /** @description As JSON, and cut short if it is long. */
      value: string;
    };
    /** Cost */
    Cost: {
      /** Format: int64 */
      tokens: number;
      usd: number;
    };
    /** Delivery */
    Delivery: {
      agent_id?: string | null;
      approval_id?: string | null;
      /** Format: int32 */
      attempt_count: number;
      attempts: components['schemas']['DeliveryAttempt'][];
      /**
       * Format: int64
       * @description For a storm or a burst of blocks.
       */
      count?: number | null;
      /** Format: date-time */
      created_at: string;
      /** @description Why the latest attempt delivered nothing. */
      error: string | null;
      event: string;
      execution_id?: string | null;
      /** Format: uuid */
      id: string;
      next_attempt_at: string | null;
      /** @description For a storm: which event it counts. */
      of?: string | null;
      receiver: components['schemas']['DeliveryReceiver'];
      run_id?: string | null;
      status: 'pending' | 'delivered' | 'failed' | 'skipped';
      webhook_id?: string | null;
    };
    /** DeliveryAttempt */
    DeliveryAttempt: {
      /** Format: date-time */
      at: string;
      error?: string | null;
      /** Format: int32 */
      status_code?: number | null;
    };
    /** DeliveryReceiver */
    DeliveryReceiver: {
      address?: string | null;
      id: string;
      name?: string | null;
      type: string;
    };
    /** Error */
    Error: {
      code: string;
      error: string;
      halt?: boolean;
      /** @enum {string|null} */
      halt_reason?:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      message: string;
      policy_rule?: string | null;
      rule?: string;
    };
    /** ExecuteBatch */
    ExecuteBatch: {
      results: components['schemas']['ExecuteBatchItem'][];
      success: boolean;
      summary: components['schemas']['ExecuteBatchSummary'];
      /** Format: int64 */
      total: number;
    };
    /** ExecuteBatchItem */
    ExecuteBatchItem:
      | {
          error_message?: string | null;
          fallback_used: boolean;
          halt?: boolean;
          /** @enum {string|null} */
          halt_reason?:
            | 'kill_switch'
            | 'budget_steps'
            | 'budget_tokens'
            | 'budget_usd'
            | 'manual'
            | 'unpriced_usage'
            | 'deadline_exceeded'
            | 'parent'
            | null;
          halt_scope?: string | null;
          index: number;
          metadata: components['schemas']['ExecuteMetadata'];
          output?: unknown;
          status: string;
          success: boolean;
        }
      | {
          code: string;
          error: string;
          index: number;
          metadata: components['schemas']['RequestedModel'];
          output?: unknown;
          status: string;
          success: boolean;
        };
    /** ExecuteBatchSummary */
    ExecuteBatchSummary: {
      avg_latency_ms: number;
      /** Format: int64 */
      failed: number;
      /** Format: int64 */
      fallback: number;
      /** Format: int64 */
      success: number;
      success_rate: number;
      /** Format: int64 */
      total_latency_ms: number;
      /** Format: int64 */
      total_tokens: number;
    };
    /** ExecuteMetadata */
    ExecuteMetadata: {
      /** Format: int32 */
      attempts: number;
      cost_optimized: boolean;
      cost_usd: number | null;
      /** Format: uuid */
      execution_id: string;
      /** Format: int64 */
      latency_ms: number;
      model: string;
      original_model: string;
      original_provider: string;
      provider: string;
      /** Format: int64 */
      schema_version: number;
      /** Format: int64 */
      tokens_used: number;
    };
    /** ExecuteResult */
    ExecuteResult: {
      error_message?: string;
      fallback_used: boolean;
      halt?: boolean;
      /** @enum {string|null} */
      halt_reason?:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      metadata: components['schemas']['ExecuteMetadata'];
      output?: unknown;
      status: 'SUCCESS' | 'SUCCESS_OPTIMIZED' | 'FALLBACK' | 'FAILED';
      success: boolean;
    };
    /** Fact */
    Fact: {
      all: boolean;
      from: string[];
      id?: string | null;
      match: {
        [key: string]: string;
      };
      optional: boolean;
      reason?: string | null;
      scope: string;
    };
    /** Key */
    Key: {
      acts_for_others: boolean;
      agent?: string | null;
      agent_id?: string | null;
      /** Format: date-time */
      created_at: string;
      expires_at?: string | null;
      /** Format: uuid */
      id: string;
      key?: string | null;
      name: string;
      role: string;
      run_id?: string | null;
      subject?: string | null;
    };
    /**
     * NotJudged
     * @description Calls that were skipped for one reason.
     */
    NotJudged: {
      /** Format: int64 */
      count: number;
      message: string;
      reason: string;
    };
    /** OutputSchema */
    OutputSchema: {
      /** Format: date-time */
      created_at: string;
      definition: unknown;
      description: string | null;
      fallback_providers: string[];
      /** Format: uuid */
      id: string;
      is_active: boolean;
      name: string;
      safe_fallback: unknown;
      slug: string;
      system_prompt: string | null;
      /** Format: int64 */
      version: number;
      warnings?: string[];
    };
    /** Pagination */
    Pagination: {
      /** Format: int64 */
      limit: number;
      /** Format: int64 */
      page: number;
      /** Format: int64 */
      pages: number;
      /** Format: int64 */
      total: number;
      total_capped?: boolean;
    };
    /** Policy */
    Policy: {
      active_hours?: components['schemas']['Rules'] | null;
      allowed_values?: components['schemas']['Rules'] | null;
      blocked_content?: components['schemas']['Rules'] | null;
      blocked_patterns?: components['schemas']['Rules'] | null;
      blocked_values?: components['schemas']['Rules'] | null;
      confidence_min?: unknown;
      /** Format: int64 */
      max_repeats?: number | null;
      max_total?: components['schemas']['Rules'] | null;
      max_value?: components['schemas']['Rules'] | null;
      rate_limit?: components['schemas']['Rules'] | null;
      require?: components['schemas']['Rules'] | null;
      requires_prior?: components['schemas']['Rules'] | null;
      safe_result?: unknown;
      seen_in?: components['schemas']['Rules'] | null;
    };
    /** Redact */
    Redact: {
      fields: string[];
      kinds: string[];
    };
    /** RedactedCall */
    RedactedCall: {
      /** Format: uuid */
      run_id: string;
      /** Format: int64 */
      step_index: number;
      tool_name: string;
    };
    /** RejectedSchema */
    RejectedSchema: {
      name: string;
      reason: string;
    };
    /** Replay */
    Replay: {
      /** Format: uuid */
      agent_id: string;
      /** Format: date-time */
      created_at: string;
      /** Format: uuid */
      id: string;
      report: components['schemas']['ReplayReport'];
      /** Format: uuid */
      run_id: string;
    };
    /** ReplayChange */
    ReplayChange: {
      after: wire.Decision;
      before: wire.Decision;
      reason: string;
      rule?: string | null;
      run_id?: string | null;
      /** Format: int64 */
      step_index: number;
      tool_name: string;
    };
    /** ReplayReport */
    ReplayReport: {
      against: wire.ReplayBaseline;
      changes: components['schemas']['ReplayChange'][];
      /** Format: int64 */
      escalation_changes: number;
      /** Format: int64 */
      newly_allowed: number;
      /** Format: int64 */
      newly_blocked: number;
      not_judged: components['schemas']['NotJudged'][];
      /** @description Up to 1,000 of the calls that were skipped for their redacted values. */
      redacted_calls?: components['schemas']['RedactedCall'][];
      /** Format: int64 */
      runs?: number | null;
      /** Format: int64 */
      skipped: number;
      /** Format: int64 */
      tool_calls_evaluated: number;
      /** Format: int64 */
      total_steps: number;
      /** Format: int64 */
      unchanged: number;
      /** Format: int64 */
      validation_now_failing: number;
    };
    /** RequestedModel */
    RequestedModel: {
      model: string;
      provider: string;
    };
    /** Requirement */
    Requirement: {
      /** Format: int64 */
      approvals_needed: number;
      /** @description If empty, anyone who may decide. */
      approvers: string[];
      rule: string;
      /** Format: int64 */
      still_needed: number;
    };
    /** Reservation */
    Reservation: {
      cost_usd: number;
      /** Format: date-time */
      expires_at: string;
      /** Format: uuid */
      id: string;
      /**
       * Format: int64
       * @description In the answer to a worst-case hold: the lower limit to send to the provider, if one is needed.
       */
      max_output_tokens?: number | null;
      status: 'held' | 'presumed';
      /** Format: int64 */
      tokens: number;
    };
    /** Resume */
    Resume: {
      approvals: components['schemas']['Approval'][];
      budget_remaining: components['schemas']['Amounts'];
      checkpoint: components['schemas']['Checkpoint'] | null;
      /** @enum {string|null} */
      halt_reason:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      pending_approval: components['schemas']['Approval'] | null;
      reservations: components['schemas']['Reservation'][];
      run: components['schemas']['Run'];
      /** @enum {string} */
      status: 'running' | 'completed' | 'failed' | 'halted';
    };
    /** Rule */
    Rule: {
      /** Format: int64 */
      approvals_needed?: number | null;
      approvers?: string[];
      by?: string | null;
      days?: number[] | null;
      end?: string;
      field?: string | null;
      id?: string | null;
      kinds?: string[];
      limit?: unknown;
      /** Format: int64 */
      max?: number;
      on_violation?: string | null;
      patterns?: string[];
      per?: string | null;
      period?: string;
      reason?: string | null;
      same?: string[];
      scope?: string;
      start?: string;
      that?: string;
      tool?: string;
      tools?: string[] | null;
      user?: boolean;
      values?: unknown[];
    };
    /** Rules */
    Rules: components['schemas']['Rule'] | components['schemas']['Rule'][];
    /** Run */
    Run: {
      /** Format: uuid */
      agent_id: string;
      budget: components['schemas']['Budget'];
      ended_at: string | null;
      external_id: string | null;
      goal: string | null;
      /** @enum {string|null} */
      halt_reason:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      /** Format: uuid */
      id: string;
      late: components['schemas']['Amounts'];
      parent_run_id: string | null;
      presumed: components['schemas']['Cost'];
      reserved: components['schemas']['Cost'];
      session?: string | null;
      /** Format: date-time */
      started_at: string;
      /** @enum {string} */
      status: 'running' | 'completed' | 'failed' | 'halted';
      /** Format: int64 */
      step_count: number;
      /** Format: int64 */
      steps: number;
      subject: string | null;
      summary: string | null;
      /** Format: int64 */
      tokens: number;
      usd: number;
    };
    /** RunSummary */
    RunSummary: {
      ended_at: string | null;
      /** @enum {string|null} */
      halt_reason:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      /** Format: uuid */
      id: string;
      /** Format: date-time */
      started_at: string;
      /** @enum {string} */
      status: 'running' | 'completed' | 'failed' | 'halted';
      /** Format: int64 */
      steps: number;
      /** Format: int64 */
      tokens: number;
      usd: number;
    };
    /** SharedBudget */
    SharedBudget: {
      /** Format: int64 */
      max_tokens: number | null;
      max_usd: number | null;
      per: 'agent' | 'subject';
      period: wire.Period;
    };
    /** SharedPolicy */
    SharedPolicy: {
      /** Format: int64 */
      approvals_needed?: number | null;
      approvers?: string[];
      facts?: {
        [key: string]: components['schemas']['Fact'];
      } | null;
      on_violation: string;
      policy: components['schemas']['Policy'];
      tools: string[];
    };
    /** Signature */
    Signature: {
      /** Format: date-time */
      at: string;
      by: string;
      note?: string | null;
    };
    /** SpendBucket */
    SpendBucket: {
      /** Format: date-time */
      ends_at: string;
      /** Format: int64 */
      max_tokens: number | null;
      max_usd: number | null;
      per: 'agent' | 'subject';
      period: wire.Period;
      reserved: components['schemas']['Cost'];
      spent: components['schemas']['Cost'];
      /** Format: date-time */
      starts_at: string;
      subject: string | null;
    };
    /** StartedRun */
    StartedRun: {
      /** Format: uuid */
      agent_id: string;
      budget: components['schemas']['Budget'];
      /** @enum {string|null} */
      halt_reason:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      /** Format: uuid */
      run_id: string;
      /** @enum {string} */
      status: 'running' | 'completed' | 'failed' | 'halted';
    };
    /** Step */
    Step: {
      /** Format: int64 */
      agent_version: number | null;
      approval_id: string | null;
      compared?: components['schemas']['Compared'][];
      context: unknown;
      cost_usd: number;
      /** Format: date-time */
      created_at: string;
      error: unknown;
      estimated?: boolean;
      /** Format: int64 */
      index: number;
      input: unknown;
      late: boolean;
      latency_ms: number | null;
      model?: string | null;
      output: unknown;
      policy_decision: wire.Decision | null;
      policy_reason: string | null;
      policy_rule: string | null;
      provider?: string | null;
      provider_tools?: {
        [key: string]: number;
      };
      provisional_usd?: number;
      reservation_id?: string | null;
      retry_log: unknown;
      service_tier?: string | null;
      source: 'client' | 'guard';
      /** Format: int64 */
      tokens: number;
      tool_name: string | null;
      type: wire.StepType | 'shadow_decision';
      unpriced?: boolean;
      usage?: unknown;
      validation_errors: unknown;
    };
    /** StepReceipt */
    StepReceipt: {
      budget_remaining: components['schemas']['Amounts'];
      halt: boolean;
      /** @enum {string|null} */
      halt_reason:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      ok: boolean;
    };
    /** SuppliedSchemas */
    SuppliedSchemas: {
      rejected: components['schemas']['RejectedSchema'][];
      tools: number;
    };
    /** Tool */
    Tool: {
      /** Format: int64 */
      approvals_needed?: number | null;
      approvers?: string[];
      args_schema: unknown;
      description?: string | null;
      facts?: {
        [key: string]: components['schemas']['Fact'];
      } | null;
      name: string;
      on_violation: wire.Action;
      policy: wire.Policy;
      requires_approval: boolean;
    };
    /** Trace */
    Trace: {
      /** Format: uuid */
      agent_id: string;
      budget: components['schemas']['Budget'];
      ended_at: string | null;
      external_id: string | null;
      goal: string | null;
      /** @enum {string|null} */
      halt_reason:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      /** Format: uuid */
      id: string;
      late: components['schemas']['Amounts'];
      parent_run_id: string | null;
      presumed: components['schemas']['Cost'];
      reserved: components['schemas']['Cost'];
      session?: string | null;
      /** Format: date-time */
      started_at: string;
      /** @enum {string} */
      status: 'running' | 'completed' | 'failed' | 'halted';
      /** Format: int64 */
      step_count: number;
      steps: components['schemas']['Step'][];
      subject: string | null;
      summary: string | null;
      /** Format: int64 */
      tokens: number;
      usd: number;
    };
    /** ValidationError */
    ValidationError: {
      keyword: string;
      message: string;
      params: unknown;
      path: string;
    };
    /** Verdict */
    Verdict: {
      approval_id?: string;
      budget_remaining: components['schemas']['Amounts'];
      /** @enum {string} */
      decision: 'allow' | 'block' | 'escalate';
      halt: boolean;
      /** @enum {string|null} */
      halt_reason:
        | 'kill_switch'
        | 'budget_steps'
        | 'budget_tokens'
        | 'budget_usd'
        | 'manual'
        | 'unpriced_usage'
        | 'deadline_exceeded'
        | 'parent'
        | null;
      halt_scope?: wire.HaltScope | null;
      policy_reason?: string;
      policy_rule?: string;
      retry_guidance?: string;
      rule?: string;
      safe_result?: unknown;
      shadow_decision?: wire.Decision;
      /** Format: int64 */
      step_index?: number;
      tool_registered: boolean;
      validated: boolean;
      validated_args?: wire.Args;
      validation_errors?: components['schemas']['ValidationError'][];
    };
  };
  responses: never;
  parameters: never;
  requestBodies: never;
  headers: never;
  pathItems: never;
}
export type Agent = components['schemas']['Agent'];
export type AgentReplay = components['schemas']['AgentReplay'];
export type Amounts = components['schemas']['Amounts'];
export type Approval = components['schemas']['Approval'];
export type AuditEntry = components['schemas']['AuditEntry'];
export type Brakes = components['schemas']['Brakes'];
export type Budget = components['schemas']['Budget'];
export type Channel = components['schemas']['Channel'];
export type ChannelTest = components['schemas']['ChannelTest'];
export type Checkpoint = components['schemas']['Checkpoint'];
export type Compared = components['schemas']['Compared'];
export type Cost = components['schemas']['Cost'];
export type Delivery = components['schemas']['Delivery'];
export type DeliveryAttempt = components['schemas']['DeliveryAttempt'];
export type DeliveryReceiver = components['schemas']['DeliveryReceiver'];
export type Error = components['schemas']['Error'];
export type ExecuteBatch = components['schemas']['ExecuteBatch'];
export type ExecuteBatchItem = components['schemas']['ExecuteBatchItem'];
export type ExecuteBatchSummary = components['schemas']['ExecuteBatchSummary'];
export type ExecuteMetadata = components['schemas']['ExecuteMetadata'];
export type ExecuteResult = components['schemas']['ExecuteResult'];
export type Fact = components['schemas']['Fact'];
export type Key = components['schemas']['Key'];
export type NotJudged = components['schemas']['NotJudged'];
export type OutputSchema = components['schemas']['OutputSchema'];
export type Pagination = components['schemas']['Pagination'];
export type Policy = components['schemas']['Policy'];
export type Redact = components['schemas']['Redact'];
export type RedactedCall = components['schemas']['RedactedCall'];
export type RejectedSchema = components['schemas']['RejectedSchema'];
export type Replay = components['schemas']['Replay'];
export type ReplayChange = components['schemas']['ReplayChange'];
export type ReplayReport = components['schemas']['ReplayReport'];
export type RequestedModel = components['schemas']['RequestedModel'];
export type Requirement = components['schemas']['Requirement'];
export type Reservation = components['schemas']['Reservation'];
export type Resume = components['schemas']['Resume'];
export type Rule = components['schemas']['Rule'];
export type Rules = components['schemas']['Rules'];
export type Run = components['schemas']['Run'];
export type RunSummary = components['schemas']['RunSummary'];
export type SharedBudget = components['schemas']['SharedBudget'];
export type SharedPolicy = components['schemas']['SharedPolicy'];
export type Signature = components['schemas']['Signature'];
export type SpendBucket = components['schemas']['SpendBucket'];
export type StartedRun = components['schemas']['StartedRun'];
export type Step = components['schemas']['Step'];
export type StepReceipt = components['schemas']['StepReceipt'];
export type SuppliedSchemas = components['schemas']['SuppliedSchemas'];
export type Tool = components['schemas']['Tool'];
export type Trace = components['schemas']['Trace'];
export type ValidationError = components['schemas']['ValidationError'];
export type Verdict = components['schemas']['Verdict'];
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
