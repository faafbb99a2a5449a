// What a handle knows of its run's halt. A halt sticks, as answers can arrive out of order.
import { haltOf } from './errors.js';
import { HALTED } from './outcome.js';
import type { Halt, RunStatus, Verdict } from './wire.js';

type Answer = Partial<Halt> & { halt?: boolean; status?: RunStatus };

export class HaltState {
  #halt: Halt | undefined;
  #timesHeard = 0;

  get halted(): boolean {
    return this.#halt !== undefined;
  }

  get why(): Halt {
    return this.#halt ?? { halt_reason: null };
  }

  note({ halt_reason = null, halt_scope }: Partial<Halt> = {}): void {
    this.#timesHeard++;
    if (!this.#halt?.halt_reason) this.#halt = { halt_reason, ...(halt_scope && { halt_scope }) };
  }

  noteAnswer<Heard extends Answer>(answer: Heard): Heard {
    if (answer.halt || answer.status === 'halted') this.note(answer);
    return answer;
  }

  /** Says whether the error was of a halt. */
  noteError(error: unknown): boolean {
    const halt = haltOf(error);
    if (halt) this.note(halt);
    return halt !== undefined;
  }

  /** The one way in which a halt is lifted: the server says that the run is running again. */
  async reread<Heard extends Answer>(read: () => Promise<Heard>): Promise<Heard> {
    const before = this.#timesHeard;
    const answer = await read();
    // A halt that was heard of meanwhile may be newer than this answer.
    const isLatest = this.#timesHeard === before;
    if (isLatest && ['running', 'halted'].includes(answer.status!)) this.#halt = undefined;
    return this.noteAnswer(answer);
  }

  verdict(): Verdict {
    return { decision: 'block', retry_guidance: HALTED, halt: true, ...this.why };
  }
}
