// Placing a run in the caller's OpenTelemetry trace.

const TRACEPARENT = /^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{0,256})?$/;

/** Every copy of `@opentelemetry/api` 1.x shares its state through these, so none is imported. */
const API = Symbol.for('opentelemetry.js.api.1');
const SPAN = Symbol.for('OpenTelemetry Context Key SPAN');

interface Span {
  spanContext(): { traceId: string; spanId: string; traceFlags: number };
}

interface Api {
  context?: { active(): { getValue(key: symbol): Span | undefined } };
}

/** One that is malformed is dropped, as W3C says: it may be a stranger's header, passed on. */
export function traceHeaders(given: string | undefined): Record<string, string> {
  const traceparent = given ?? ofActiveSpan();
  return TRACEPARENT.test(traceparent) ? { traceparent } : {};
}

function ofActiveSpan(): string {
  const span = (globalThis as { [API]?: Api })[API]?.context?.active().getValue(SPAN);
  const { traceId = '', spanId = '', traceFlags = 0 } = span?.spanContext() ?? {};
  // The spans of a tracer that is turned off have ids of zeros.
  if (![traceId, spanId].every((id) => /[^0]/.test(id))) return '';
  return `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, '0')}`.toLowerCase();
}
