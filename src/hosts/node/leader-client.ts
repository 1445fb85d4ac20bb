/** How a follower reaches the leader's controllers, and how the leader answers. */

import { Hono } from 'hono';
import * as v from 'valibot';
import type { PublishedKey } from '../../core/published.ts';
import { readBody } from '../../http/body.ts';
import { guard } from '../../http/guard.ts';
import type { Host } from '../../http/host.ts';
import { limitBody } from '../../protocol/body-limit.ts';
import { messageOf } from '../../protocol/log.ts';
import { LEASE_SECONDS } from '../../runtime/leader-election.ts';
import { Upstream } from '../../runtime/upstream.ts';
import { type CallController, CONTROLLER_NAMES } from '../remote-controllers.ts';
import { type PeerCredentials, peerFetch } from './peer-fetch.ts';

const CALL_TIMEOUT_MS = 30_000;
/** The API server is waiting, and the last copy is nearly as good. */
const RECORD_TIMEOUT_MS = 300;

const RequestSchema = v.union([
  v.object({ name: v.picklist(CONTROLLER_NAMES), method: v.string(), args: v.array(v.unknown()) }),
  v.object({ record: v.picklist(['configs', 'ports', 'status']) }),
]);
const ResultSchema = v.object({ result: v.optional(v.unknown()), error: v.optional(v.string()) });

/** The controllers, in this process or in the leader. */
export interface Controllers {
  call: CallController;
  readPublished(key: PublishedKey): Promise<unknown>;
}

/** `local` must throw in a follower, so that no call is passed on twice. */
export function internalRoutes(host: Host, local: () => Controllers): Hono {
  const limit = limitBody(1, 'no follower sends that much');
  return new Hono().post('/internal', guard(host, 'KITELB_ADMIN_TOKEN'), limit, async (context) => {
    const request = await readBody(context.req, "a follower's call", RequestSchema);
    const answer =
      'record' in request
        ? local().readPublished(request.record)
        : local().call(request.name, request.method, request.args);
    return context.json({ result: await answer });
  });
}

export class LeaderClient implements Controllers {
  readonly #url: string | undefined;
  readonly #upstream: Upstream;
  readonly #records = new Map<PublishedKey, unknown>();

  constructor(url: string | undefined, credentials: () => PeerCredentials) {
    this.#url = url;
    this.#upstream = new Upstream({ fetch: peerFetch(credentials), headers: {} });
  }

  readonly call: CallController = (name, method, args) => this.#ask({ name, method, args }, CALL_TIMEOUT_MS);

  async readPublished(record: PublishedKey): Promise<unknown> {
    await this.#ask({ record }, RECORD_TIMEOUT_MS).then(
      (value) => this.#records.set(record, value),
      () => undefined,
    );
    return this.#records.get(record);
  }

  async #ask(json: v.InferInput<typeof RequestSchema>, timeoutMs: number): Promise<unknown> {
    if (!this.#url) throw new Error('the holder of the Lease is not a "kitelb serve"');
    const call = { method: 'POST', url: `${this.#url}/internal`, lane: 'traffic', json, timeoutMs } as const;
    const { ok, status, body } = await this.#upstream.call(call).catch((cause: unknown) => {
      const outlook = `if it is down, another takes over within ${LEASE_SECONDS + 1} s`;
      throw new Error(`the leader at ${this.#url} does not answer (${messageOf(cause)}); ${outlook}`, { cause });
    });
    const answer = v.safeParse(ResultSchema, body);
    if (ok && answer.success) return answer.output.result;
    throw new Error(
      `the leader at ${this.#url} answered ${status}: ${answer.success ? answer.output.error : 'no JSON'}`,
    );
  }
}
