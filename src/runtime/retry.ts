import * as v from 'valibot';
import { type Backoff, backoffMs } from '../protocol/backoff.ts';

export type { Backoff };

/** Every wait of a controller before a retry follows one of these. */
export const BACKOFF = {
  /** A call failed. The peer may be back at any moment. */
  failure: { firstMs: 1000, maxMs: 30_000 },
  /** The same where a pod's start waits for the call. */
  urgent: { firstMs: 250, maxMs: 10_000 },
  /** A peer answered and said no, or each try costs a reload or a quota. */
  rejection: { firstMs: 2000, maxMs: 300_000 },
  /** Long enough for a Service to get past several taken ports before the first is tried again. */
  takenPort: { firstMs: 10_000, maxMs: 300_000 },
} as const satisfies Record<string, Backoff>;

const RETRY_AFTER_MS_MAX = 300_000;

export const RetrySchema = v.object({
  attempts: v.number(),
  atMs: v.number(),
  /** What the peer asked for with `Retry-After`. */
  notBeforeMs: v.optional(v.number()),
});
export type Retry = v.InferOutput<typeof RetrySchema>;

const AskedToWaitSchema = v.object({ retryAfterMs: v.number() });

/** Doubles the wait up to a ceiling, and never gives up. An error's `retryAfterMs` can only make it longer. */
export function backOff(previous: Retry | undefined, nowMs: number, backoff: Backoff, error?: unknown): Retry {
  const attempts = (previous?.attempts ?? 0) + 1;
  const atMs = nowMs + backoffMs(attempts, backoff);
  if (!v.is(AskedToWaitSchema, error)) return { attempts, atMs };
  const notBeforeMs = nowMs + Math.min(error.retryAfterMs, RETRY_AFTER_MS_MAX);
  return { attempts, atMs: Math.max(atMs, notBeforeMs), notBeforeMs };
}

/** Brings a retry forward, as far as the peer allows. */
export function hurried(retry: Retry, atMs: number): Retry {
  return { ...retry, atMs: Math.max(Math.min(retry.atMs, atMs), retry.notBeforeMs ?? 0) };
}
