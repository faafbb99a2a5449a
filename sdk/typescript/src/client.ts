import { Agents } from './agents.js';
import { ApprovalWaiter, type WaitOptions } from './approvals.js';
import { Channels, Deliveries } from './channels.js';
import type { Dispatch } from './dispatch.js';
import {
  type ExecuteBatchParams,
  type ExecuteBatchResult,
  type ExecuteParams,
  type ExecuteResult,
  Schemas,
  sendExecute,
} from './execute.js';
import type { StartedRun } from './generated.js';
import { Keys } from './keys.js';
import type { Outcome } from './outcome.js';
import {
  type AgentParams,
  configToWire,
  type PageParams,
  path,
  query,
  type RunParams,
  type ToolPatch,
  type TopUpParams,
  toWire,
} from './params.js';
import { AgentRun } from './run.js';
import { streamEvents, type StreamOptions } from './stream.js';
import { traceHeaders } from './tracing.js';
import { type ClientOptions, type RequestOptions, Transport } from './transport.js';
import type * as wire from './wire.js';

export interface Resumed<State = unknown> {
  run: AgentRun;
  status: wire.RunStatus;
  budgetRemaining: wire.Amounts;
  checkpoint: wire.Checkpoint<State> | null;
  /** The oldest. */
  pendingApproval: wire.Approval | null;
  /** Every approval that is pending, unclaimed, or claimed with no step logged. */
  approvals: wire.Approval[];
  /** The holds that are still open. Settle or release them if you know how their calls went. */
  reservations: wire.Reservation[];
}

export interface RunFilter extends PageParams {
  /** Whole words and ids, in its goal, summary, ids or calls. */
  q?: string;
  agentId?: string;
  status?: wire.RunStatus;
  externalId?: string;
  subject?: string;
  session?: string;
  parentRunId?: string;
  since?: Date | string;
  until?: Date | string;
}

export interface Review {
  decidedBy?: string;
  /** Goes back to the model with a denial or an edit. */
  note?: string;
  /** Approves these arguments in place of the model's. */
  args?: unknown;
  /** Of the approval that the person saw. The decision is refused if it has been edited since. */
  revision?: number;
}

export interface ReplayParams extends Pick<AgentParams, 'policies'> {
  agentId?: string;
  tools?: ToolPatch[];
  /** A policy bundle to try, as YAML. */
  bundle?: string;
  against?: wire.ReplayBaseline;
}

export interface AuditFilter extends PageParams {
  /** Such as `agent.killed`. */
  action?: string;
  /** A person's address, a key's name, or the id of either. */
  by?: string;
  agentId?: string;
  /** The id of what was changed, or of its run. */
  target?: string;
  since?: Date | string;
  until?: Date | string;
}

export class Checkrein {
  readonly agents: Agents;
  readonly channels: Channels;
  readonly deliveries: Deliveries;
  readonly keys: Keys;
  readonly schemas: Schemas;
  readonly #transport: Transport;
  readonly #approvals: ApprovalWaiter;

  constructor(options: ClientOptions = {}) {
    this.#transport = new Transport(options);
    this.#approvals = new ApprovalWaiter(this.#transport);
    this.agents = new Agents(this.#transport);
    this.channels = new Channels(this.#transport);
    this.deliveries = new Deliveries(this.#transport);
    this.keys = new Keys(this.#transport);
    this.schemas = new Schemas(this.#transport);
  }

  /** Throws `BudgetExhaustedError` if a budget across runs is used up. */
  async agentRun(params: RunParams, options?: RequestOptions): Promise<AgentRun> {
    const { traceparent, ...rest } = params;
    const traced = { ...options, headers: traceHeaders(traceparent) };
    return this.#handle(await this.#transport.send('POST', '/agent-runs', toWire(rest), traced));
  }

  async resumeAgentRun<State>(runId: string, options?: RequestOptions): Promise<Resumed<State>> {
    const route = path`/agent-runs/${runId}/resume`;
    const resumed = await this.#transport.get<wire.Resumption<State>>(route, options);
    const { run, status, halt_reason, halt_scope, checkpoint, approvals, reservations } = resumed;
    return {
      run: this.#handle({ ...run, run_id: run.id, status, halt_reason, halt_scope }),
      status,
      budgetRemaining: resumed.budget_remaining,
      checkpoint,
      pendingApproval: resumed.pending_approval,
      approvals,
      reservations,
    };
  }

  /** Changes the caps given (`null` removes one), and resumes a run that only they stopped. */
  async setAgentRunBudget(
    runId: string,
    caps: TopUpParams,
    options?: RequestOptions,
  ): Promise<wire.RunSummary> {
    return this.#transport.send('POST', path`/agent-runs/${runId}/budget`, toWire(caps), options);
  }

  /** The run with its steps. `after` is a step's index. */
  async getAgentRun(
    runId: string,
    steps: { after?: number; limit?: number } = {},
    options?: RequestOptions,
  ): Promise<wire.RunTrace> {
    return this.#transport.get(path`/agent-runs/${runId}` + query(steps), options);
  }

  async listAgentRuns(
    filter: RunFilter = {},
    options?: RequestOptions,
  ): Promise<wire.Paged & { runs: wire.RunRecord[] }> {
    return this.#transport.get(`/agent-runs${query(filter)}`, options);
  }

  async listAgentApprovals(
    filter: PageParams & { status?: wire.ApprovalStatus; agentId?: string } = {},
    options?: RequestOptions,
  ): Promise<wire.Paged & { approvals: wire.Approval[] }> {
    return this.#transport.get(`/agent-approvals${query(filter)}`, options);
  }

  async getAgentApproval(id: string, options?: RequestOptions): Promise<wire.Approval> {
    return this.#transport.get(path`/agent-approvals/${id}`, options);
  }

  /** A string `review` is the name of the person who decided. */
  async resolveAgentApproval(
    id: string,
    decision: 'approve' | 'deny',
    review: string | Review = {},
    options?: RequestOptions,
  ): Promise<wire.Approval> {
    const body = toWire(typeof review === 'string' ? { decidedBy: review } : review);
    return this.#transport.send('POST', path`/agent-approvals/${id}/${decision}`, body, options);
  }

  /** `AgentRun.dispatchApproved`, for a process that has only the approval's id. */
  async dispatchApproved(
    id: string,
    dispatch: Dispatch,
    options: WaitOptions = {},
  ): Promise<Outcome & { run: AgentRun }> {
    const request = { signal: options.signal };
    const { run_id } = await this.getAgentApproval(id, request);
    const { run } = await this.resumeAgentRun(run_id, request);
    return { ...(await run.dispatchApproved(id, dispatch, options)), run };
  }

  async replayAgentRun(
    runId: string,
    params: ReplayParams = {},
    options?: RequestOptions,
  ): Promise<wire.Replay> {
    const body = await configToWire(params);
    return this.#transport.send('POST', path`/agent-runs/${runId}/replay`, body, options);
  }

  async listAgentReplays(
    runId: string,
    page: PageParams = {},
    options?: RequestOptions,
  ): Promise<wire.Paged & { replays: wire.Replay[] }> {
    return this.#transport.get(path`/agent-runs/${runId}/replays` + query(page), options);
  }

  async getAgentReplay(id: string, options?: RequestOptions): Promise<wire.Replay> {
    return this.#transport.get(path`/agent-replays/${id}`, options);
  }

  /** Who changed what, newest first. Needs an `admin` key. */
  async listAuditEntries(
    filter: AuditFilter = {},
    options?: RequestOptions,
  ): Promise<wire.Paged & { entries: wire.AuditEntry[] }> {
    return this.#transport.get(`/audit${query(filter)}`, options);
  }

  /** Live events, from `connected` on. Throws if the stream closes. */
  stream(options: StreamOptions = {}): AsyncGenerator<wire.StreamEvent, void> {
    return streamEvents(this.#transport, options);
  }

  /** Output that fails its schema is a result with `success: false`, not an error. */
  execute<Output>(params: ExecuteParams, options?: RequestOptions): Promise<ExecuteResult<Output>> {
    return sendExecute(this.#transport, '/execute', params, options);
  }

  executeBatch<Output>(
    params: ExecuteBatchParams,
    options?: RequestOptions,
  ): Promise<ExecuteBatchResult<Output>> {
    return sendExecute(this.#transport, '/execute-batch', params, options);
  }

  /** Calls any other route, with the same key and retries. `body` is sent as it is. */
  request<Answer>(
    method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE',
    route: string,
    body?: object,
    options?: RequestOptions,
  ): Promise<Answer> {
    const isObjectOrList = (answer: unknown) => typeof answer === 'object' && answer !== null;
    return this.#transport.send(method, route, body, options, isObjectOrList);
  }

  /** Drops the connections. Idle ones do not keep a process alive, so this is optional. */
  close(): Promise<void> {
    return this.#transport.close();
  }

  #handle(start: StartedRun): AgentRun {
    return new AgentRun(this.#transport, this.#approvals, start);
  }
}
