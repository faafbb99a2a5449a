// Steps that have already happened. They stay here until the server has them.
import { randomUUID } from 'node:crypto';
import { hasCode, isTransient } from './errors.js';
import { stringifyJson, toText } from './json.js';
import { type StepParams, toWire } from './params.js';

type Send = (body: string, idempotencyKey: string) => Promise<unknown>;

interface Entry {
  key: string;
  body: string;
  /** For when the server will not take a result or a message. */
  shortened: StepParams;
}

/** A server may hang up on a body over its limit before the refusal has been read. */
const SUSPICIOUSLY_LONG = 1 << 20;
const LEFT_OUT = '[left out: too large or too deeply nested]';

export class Backlog {
  readonly #send: Send;
  readonly #unsent = new Set<Entry>();

  constructor(send: Send) {
    this.#send = send;
  }

  get size(): number {
    return this.#unsent.size;
  }

  /** Never throws: the tool has run, and its result must still reach the model. */
  async record(step: StepParams): Promise<boolean> {
    const entry = entryOf(step);
    try {
      await this.#deliver(entry);
      return true;
    } catch {
      this.#unsent.add(entry);
      return false;
    }
  }

  /** For the next `flush`. */
  keep(step: StepParams): void {
    this.#unsent.add(entryOf(step));
  }

  /** Each step keeps its key, so one that arrived unacknowledged is not counted twice. */
  async flush(): Promise<void> {
    for (const entry of this.#unsent) {
      await this.#deliver(entry);
      this.#unsent.delete(entry);
    }
  }

  async #deliver({ key, body, shortened }: Entry): Promise<void> {
    // A mismatch means that the other form of this step has been stored.
    const send = (text: string) =>
      this.#send(text, key).catch((error: unknown) => {
        if (!hasCode(error, 'idempotency_mismatch')) throw error;
      });
    try {
      await send(body);
    } catch (error) {
      if (isTransient(error) && body.length < SUSPICIOUSLY_LONG) throw error;
      await send(encode(shortened));
    }
  }
}

function entryOf(step: StepParams): Entry {
  const part = step.type === 'user_message' ? 'input' : 'output';
  const shortened = { ...step, [part]: LEFT_OUT };
  if (step.type === 'llm_turn' && step.input !== undefined) shortened.input = LEFT_OUT;
  return { key: randomUUID(), body: encode(step), shortened };
}

function encode(step: StepParams): string {
  try {
    return stringifyJson(toWire(step));
  } catch {
    return stringifyJson(toWire({ ...step, output: toText(step.output) }));
  }
}
