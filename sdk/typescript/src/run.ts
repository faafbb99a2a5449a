import type { ApprovalVerdict, ApprovalWaiter, WaitOptions } from './approvals.js';
import { Backlog } from './backlog.js';
import { type Dispatch, dispatchApproved } from './dispatch.js';
import { type CheckreinError, hasCode, refusal } from './errors.js';
import type { StartedRun } from './generated.js';
import { HaltState } from './halt-state.js';
import { isRoundedText } from './json.js';
import { stopped } from './metering/call.js';
import type { Outcome } from './outcome.js';
import {
  path,
  query,
  type ReservationParams,
  type StepParams,
  type ToolCall,
  type ToolParams,
  type TopUpParams,
  toWire,
} from './params.js';
import { runSchema } from './tool-schemas.js';
import { badResponse, type RequestOptions, type Transport } from './transport.js';
import { type LlmReply, logTurn, type TurnFields, Turns } from './turns.js';
import type {
  Approval,
  Brakes,
  Budget,
  Checkpoint,
  HaltReason,
  HaltScope,
  Reservation,
  Resumption,
  RunSummary,
  RunTrace,
  SchemaReceipt,
  Step,
  StepReceipt,
  Verdict,
} from './wire.js';

export interface Ending {
  status?: 'completed' | 'failed';
  summary?: string;
}

/** A handle on one run. Get it from `agentRun` or `resumeAgentRun`. */
export class AgentRun {
  readonly id: string;
  readonly agentId: string;
  /** @internal */
  readonly turns = new Turns();
  readonly #transport: Transport;
  readonly #approvals: ApprovalWaiter;
  readonly #route: string;
  readonly #backlog = new Backlog((body, idempotencyKey) => this.#step(body, { idempotencyKey }));
  readonly #halt = new HaltState();
  #budget: Budget;

  constructor(transport: Transport, approvals: ApprovalWaiter, start: StartedRun) {
    this.id = start.run_id;
    this.agentId = start.agent_id;
    this.#budget = start.budget;
    this.#transport = transport;
    this.#approvals = approvals;
    this.#route = path`/agent-runs/${start.run_id}`;
    this.#halt.noteAnswer(start);
  }

  get budget(): Budget {
    return this.#budget;
  }

  /** True once the server has said to stop, until `refresh` or `setBudget` finds otherwise. */
  get halted(): boolean {
    return this.#halt.halted;
  }

  get haltReason(): HaltReason | null {
    return this.#halt.why.halt_reason;
  }

  /** Set if the cap that was reached is not the run's own. */
  get haltScope(): HaltScope | null {
    return this.#halt.why.halt_scope ?? null;
  }

  /** The approvals that calls have paused for on this handle, by the framework's call id. */
  get paused(): ReadonlyMap<string, string> {
    return this.turns.paused;
  }

  /** @internal */
  get logsContent(): boolean {
    return this.#transport.logsContent;
  }

  /** How many steps have happened that the server does not have yet. */
  get unloggedSteps(): number {
    return this.#backlog.size;
  }

  async logStep(step: StepParams, options?: RequestOptions): Promise<StepReceipt> {
    const receipt = await this.#step(toWire(step), options);
    this.turns.noteStep(step);
    return receipt;
  }

  /** Like `logStep`, but a step that cannot be sent is kept for `flush`, and this gives false. */
  recordStep(step: StepParams): Promise<boolean> {
    this.turns.noteStep(step);
    return this.#backlog.record(step);
  }

  /** `recordStep` for the user's own words, which `seen_in` may trust. */
  logUserMessage(text: string): Promise<boolean> {
    return this.recordStep({ type: 'user_message', input: text });
  }

  /**
   * Keeps a step for a call that will not run, if it was allowed. Facts are in doubt without it.
   * @internal
   */
  giveUp({ name: toolName, args }: ToolCall, answer: Verdict | Error | undefined): void {
    if (answer instanceof Error || answer?.decision !== 'allow') return;
    const error = 'the call was allowed, and did not run';
    const input: unknown = isRoundedText(args) ? args : answer.validated_args;
    this.#backlog.keep({ type: 'tool_call', toolName, input, error });
  }

  /** @internal */
  giveUpUnstarted(mark: string): void {
    const judged = this.turns.unstarted.get(mark);
    if (judged) this.giveUp(judged.call, judged.answer);
    this.turns.unstarted.delete(mark);
  }

  /** @internal */
  async steps(after: number | undefined, limit: number): Promise<Step[]> {
    return (await this.#transport.get<RunTrace>(this.#route + query({ after, limit }))).steps;
  }

  /** `recordStep` for a provider's response, by its model and usage. */
  logTurn(reply: LlmReply, fields: TurnFields = {}): Promise<boolean> {
    return logTurn(this, reply, fields);
  }

  /** Holds budget until a step names its id. Throws `BudgetExhaustedError` if it does not fit. */
  async reserve(params: ReservationParams, options?: RequestOptions): Promise<Reservation> {
    await this.flush();
    const patient = this.#waiting(params.waitSeconds ?? 0, options);
    const held = await this.#send<Reservation>('POST', '/reservations', toWire(params), patient);
    if (typeof held.id !== 'string') throw badResponse('a reservation');
    return held;
  }

  /** Says whether the run must stop. With `waitSeconds`, up to 60, it answers as soon as it must. */
  async checkBrakes(waitSeconds = 0, options?: RequestOptions): Promise<Brakes> {
    const [route, patient] = [`/brakes?wait=${waitSeconds}`, this.#waiting(waitSeconds, options)];
    const brakes = await this.#send<Brakes>('GET', route, undefined, patient);
    if (typeof brakes.halt !== 'boolean') throw badResponse("the state of a run's brakes");
    return this.#halt.noteAnswer(brakes);
  }

  /** Frees a hold. Only for a call that is known to have spent nothing. */
  async release(reservationId: string, options?: RequestOptions): Promise<void> {
    await this.#send('DELETE', path`/reservations/${reservationId}`, undefined, options);
  }

  /**
   * Reserves, makes the LLM call, and settles with the usage of the response that it gives.
   * If `call` throws or reports no usage, the hold stays: it may have spent the money.
   */
  async withReservation<Reply extends LlmReply>(
    params: ReservationParams,
    call: (hold: Reservation) => Reply | PromiseLike<Reply>,
  ): Promise<Reply> {
    const hold = await this.reserve(params);
    const started = performance.now();
    const reply = await call(hold);
    const latencyMs = Math.round(performance.now() - started);
    await this.logTurn(reply, { reservationId: hold.id, latencyMs });
    return reply;
  }

  /** The client's `setAgentRunBudget`, and then `refresh`. Needs an `admin` key. */
  async setBudget(caps: TopUpParams, options?: RequestOptions): Promise<RunSummary> {
    const summary = await this.#send<RunSummary>('POST', '/budget', toWire(caps), options);
    await this.refresh(options);
    return summary;
  }

  /** Reads `halted` and `budget` again, which a top-up from elsewhere may have changed. */
  async refresh(options?: RequestOptions): Promise<void> {
    const read = () => this.#transport.get<Resumption>(`${this.#route}/resume`, options);
    this.#budget = (await this.#halt.reread(read)).run.budget;
  }

  /** Replaces the run's own schemas, which calls must pass on top of the agent's checks. */
  async setToolSchemas(
    tools: readonly ToolParams[],
    options?: RequestOptions,
  ): Promise<SchemaReceipt> {
    const body = { tools: await Promise.all(tools.map(runSchema)) };
    return this.#send('PUT', '/tool-schemas', body, options);
  }

  /** Sends the steps that were kept. Guarding, reserving and ending all do this first. */
  async flush(): Promise<void> {
    await this.turns.settled();
    await this.#backlog.flush();
  }

  /** Run the tool only if `decision` is `allow`. Throws if the server gives no verdict. */
  async guardTool(
    name: string,
    args?: unknown,
    context?: unknown,
    options?: RequestOptions & Pick<ToolCall, 'turn'>,
  ): Promise<Verdict> {
    const turn = options?.turn ?? this.turns.current;
    await this.flush();
    const [route, body] = [`${this.#route}/guard-tool`, { tool_name: name, args, context, turn }];
    try {
      return this.#noteVerdict(await this.#transport.send('POST', route, body, options));
    } catch (error) {
      if (this.#halt.noteError(error)) return this.#halt.verdict();
      throw error;
    }
  }

  /** Guards a turn's calls in one round trip. A call that the server refuses gives its error. */
  async guardTools(
    calls: readonly ToolCall[],
    options?: RequestOptions,
  ): Promise<(Verdict | CheckreinError)[]> {
    if (calls.length === 0) return [];
    await this.flush();
    const items = calls.map(({ name, args, context, turn = this.turns.current }) => ({
      run_id: this.id,
      guard: { tool_name: name, args, context, turn },
    }));
    const { results } = await this.#transport.send<{
      results?: { status: number; body: Verdict }[];
    }>('POST', '/agent-runs/batch', { items }, options);
    if (results?.length !== calls.length) throw badResponse('a result for each call');
    const answers = results.map(({ status, body }) => {
      if (status === 200) return this.#noteVerdict(body);
      const error = refusal(status, body);
      return this.#halt.noteError(error) ? this.#halt.verdict() : error;
    });
    // An allow does not outlive a halt that a later call of the same batch caused. An approval may.
    const isVoid = (answer: Verdict | CheckreinError) =>
      this.halted && 'decision' in answer && answer.decision === 'allow';
    return answers.map((answer, at) => {
      if (!isVoid(answer)) return answer;
      this.giveUp(calls[at]!, answer);
      return this.#halt.verdict();
    });
  }

  /** `approved` means that the call has been claimed: this caller, and no other, should run it. */
  async waitForApproval(approvalId: string, options: WaitOptions = {}): Promise<ApprovalVerdict> {
    const verdict = await this.#approvals.wait(this.id, approvalId, options);
    if (verdict.status !== 'timeout') return verdict;
    if (verdict.halt) this.#halt.note(verdict.halt);
    else if (verdict.approval?.closed_reason?.startsWith('run_')) {
      // The approval says that the run stopped, but not why.
      const resumed = this.#transport.get<Resumption>(`${this.#route}/resume`);
      this.#halt.note(await resumed.catch(() => undefined));
    }
    return verdict;
  }

  /** Claims, runs and logs a call that was approved out of band. By default it does not wait. */
  dispatchApproved(id: string, dispatch: Dispatch, options?: WaitOptions): Promise<Outcome> {
    return dispatchApproved(this, id, dispatch, options);
  }

  async getApproval(id: string, options?: RequestOptions): Promise<Approval> {
    return this.#transport.get(this.#route + path`/approvals/${id}`, options);
  }

  async saveCheckpoint(
    state: unknown,
    cursor?: number,
    options?: RequestOptions,
  ): Promise<Omit<Checkpoint, 'state'>> {
    const body = toWire({ state, cursor });
    return this.#transport.send('PUT', `${this.#route}/checkpoint`, body, options);
  }

  async getCheckpoint<State>(options?: RequestOptions): Promise<Checkpoint<State> | null> {
    try {
      return await this.#transport.get(`${this.#route}/checkpoint`, options);
    } catch (error) {
      // A run that is gone is a 404 too, and must not look like a fresh start.
      if (hasCode(error, 'not_found') && error.body?.error === 'Checkpoint not found') return null;
      throw error;
    }
  }

  async halt(options?: RequestOptions): Promise<RunSummary> {
    return this.#stop('halt', {}, options);
  }

  /** Cuts any stream that is still open, so that the summary has its cost. */
  async end(ending: Ending | Ending['status'] = {}, options?: RequestOptions): Promise<RunSummary> {
    for (const stream of this.turns.openStreams) void stream.cut(stopped(this));
    for (const mark of this.turns.unstarted.keys()) this.giveUpUnstarted(mark);
    await this.flush();
    return this.#stop('end', typeof ending === 'string' ? { status: ending } : ending, options);
  }

  async #stop(verb: string, body: object, options?: RequestOptions): Promise<RunSummary> {
    return this.#halt.noteAnswer(await this.#send<RunSummary>('POST', `/${verb}`, body, options));
  }

  async #step(body: object | string, options?: RequestOptions): Promise<StepReceipt> {
    try {
      const receipt = await this.#send<StepReceipt>('POST', '/steps', body, options);
      if (receipt.ok !== true) throw badResponse('a receipt');
      return this.#halt.noteAnswer(receipt);
    } catch (error) {
      if (!hasCode(error, 'run_stopped')) throw error;
      return { ok: false, halt: true, ...this.#halt.why };
    }
  }

  /** The client's time limit starts when the server's wait ends. */
  #waiting(seconds: number, options?: RequestOptions): RequestOptions {
    return { timeoutMs: seconds * 1000 + this.#transport.timeoutMs, ...options };
  }

  /** A request under the run's path, noting a refusal that tells of a halt. */
  async #send<Answer>(...[method, route, ...rest]: Parameters<Transport['send']>): Promise<Answer> {
    try {
      return await this.#transport.send(method, this.#route + route, ...rest);
    } catch (error) {
      this.#halt.noteError(error);
      throw error;
    }
  }

  #noteVerdict(verdict: Verdict): Verdict {
    const isWhole =
      verdict.decision === 'allow'
        ? verdict.validated_args !== undefined
        : verdict.decision === 'block' || verdict.decision === 'escalate';
    if (!isWhole) throw badResponse('a verdict');
    return this.#halt.noteAnswer(verdict);
  }
}
