/** Reads what the controller has published. */

import * as v from 'valibot';
import { memoize } from '../core/collections.ts';
import { PUBLISHED, PUBLISHED_FORMAT, type Published, type PublishedKey } from '../core/published.ts';
import { messageOf } from '../protocol/log.ts';
import { within } from './deadline.ts';
import type { Host } from './host.ts';

/** A burst of admission calls costs a few reads a second, not one each. */
const REUSE_MS = 200;
/** Nor does any call of the burst wait for a read. */
const STALE_MS_MAX = 400;
/** The API server is waiting, and an answer without the record is only a little less helpful. */
const PATIENCE_MS = 1000;

const RecordSchema = v.object({ format: v.literal(PUBLISHED_FORMAT), value: v.unknown() });

type Opener<Value> = (record: v.InferOutput<typeof RecordSchema>) => Value | undefined;

function openerFor<Value>(schema: v.GenericSchema<unknown, Value>): Opener<Value> {
  return memoize(({ value }) => {
    const result = v.safeParse(schema, value);
    return result.success ? result.output : undefined;
  });
}

const OPENERS: { [Key in PublishedKey]: Opener<Published[Key]> } = {
  configs: openerFor(PUBLISHED.configs),
  ports: openerFor(PUBLISHED.ports),
  status: openerFor(PUBLISHED.status),
};

type Reader = <Key extends PublishedKey>(key: Key) => Promise<Published[Key] | undefined>;

/** Undefined where the record is missing, late, unreadable or of another format. */
export async function readPublished<Key extends PublishedKey>(
  host: Host,
  key: Key,
): Promise<Published[Key] | undefined> {
  try {
    const record = await within(PATIENCE_MS, host.readPublished(key));
    return v.is(RecordSchema, record) ? OPENERS[key](record) : undefined;
  } catch (error) {
    host.log('warn', 'the published state cannot be read', { key, error: messageOf(error) });
    return undefined;
  }
}

export function cachingReader(host: Host): Reader {
  // Values only: on Cloudflare a promise may not be shared between requests.
  const recent: { [Key in PublishedKey]?: { atMs: number; value: Published[Key] | undefined } } = {};
  return async (key) => {
    const last = recent[key];
    const ageMs = performance.now() - (last?.atMs ?? 0);
    if (last && ageMs < REUSE_MS) return last.value;
    const fetched = readPublished(host, key).then((value) => {
      Object.assign(recent, { [key]: { atMs: performance.now(), value } });
      return value;
    });
    if (!last || ageMs > STALE_MS_MAX) return fetched;
    // This call and the next ones use the old value while the new is fetched.
    last.atMs = performance.now();
    host.waitUntil(fetched);
    return last.value;
  };
}
