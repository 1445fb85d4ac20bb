import { setTimeout as sleep } from 'node:timers/promises';

/** The first truthy answer. For code outside a test, which has no `expect.poll`. */
export async function until<Value>(
  ask: () => Value | Promise<Value>,
  { intervalMs = 50, timeoutMs = 180_000 } = {},
): Promise<Exclude<NonNullable<Value>, false>> {
  for (const deadlineMs = performance.now() + timeoutMs; performance.now() < deadlineMs; await sleep(intervalMs)) {
    const value = await ask();
    if (value) return value as Exclude<NonNullable<Value>, false>;
  }
  throw new Error(`this never held: ${ask}`);
}
