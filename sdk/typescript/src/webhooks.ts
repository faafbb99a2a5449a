// Standard Webhooks' signatures, which cover a delivery's id, its time and its body.
import { createHmac, timingSafeEqual } from 'node:crypto';
import { parseJson } from './json.js';
import type { WebhookEvent } from './wire.js';

/** Node's `request.headers`, or a `Headers`. */
export type WebhookHeaders =
  Record<string, string | string[] | undefined> | { get(name: string): string | null };

const TOLERANCE_SECONDS = 300;
const BASE64_SECRET =
  /^whsec_((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}={0,2}|[A-Za-z0-9+/]{3}=?)?)$/;

function header(headers: WebhookHeaders, name: string): string {
  if (typeof headers.get === 'function') return headers.get(name) ?? '';
  const found = Object.entries(headers).find(([key]) => key.toLowerCase() === name);
  return [found?.[1] ?? []].flat().join(' ');
}

/** Checks the body exactly as it arrived, and that it was sent within five minutes of now. */
export function verifyWebhookSignature(
  rawBody: string | Uint8Array,
  headers: WebhookHeaders,
  secret: string,
): boolean {
  // An unset variable must not become a key that anyone can sign with.
  if (!secret) throw new TypeError('the webhook secret is empty');
  if (typeof headers !== 'object' || headers === null || Array.isArray(headers)) {
    throw new TypeError("pass all of the request's headers, not one signature");
  }
  const [id, timestamp] = [header(headers, 'webhook-id'), header(headers, 'webhook-timestamp')];
  const age = Math.abs(Date.now() / 1000 - Number(timestamp));
  if (!id || !/^\d+$/.test(timestamp) || age > TOLERANCE_SECONDS) return false;
  const encoded = BASE64_SECRET.exec(secret)?.[1];
  const hmac = createHmac('sha256', encoded ? Buffer.from(encoded, 'base64') : secret);
  const digest = hmac.update(`${id}.${timestamp}.`).update(rawBody).digest('base64');
  const expected = Buffer.from(`v1,${digest}`);
  const signatures = header(headers, 'webhook-signature')
    .split(' ')
    .map((one) => Buffer.from(one));
  return signatures.some((one) => one.length === expected.length && timingSafeEqual(one, expected));
}

/** Gives the event, or `null` if its signature is wrong or too old. */
export function parseWebhook(
  rawBody: string | Uint8Array,
  headers: WebhookHeaders,
  secret: string,
): WebhookEvent | null {
  if (!verifyWebhookSignature(rawBody, headers, secret)) return null;
  const text = typeof rawBody === 'string' ? rawBody : new TextDecoder().decode(rawBody);
  return parseJson(text) as WebhookEvent;
}
