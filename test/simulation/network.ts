/** Carries the controller's calls to simulated peers, on the virtual clock, and lets a fault happen to each. */

import type { Fetch, FetchResponse } from '../../src/runtime/upstream.ts';
import type { Json } from '../support/kube-api.ts';
import { failure } from './api-server.ts';
import type { Chance } from './chance.ts';
import type { VirtualClock } from './virtual-clock.ts';

/** One life of a controller. Its calls still land once it is dead, and it hears no answer. */
export interface Caller {
  readonly name: string;
  /** Changes when the controller's store is lost. */
  readonly storeId: number;
  alive: boolean;
  /** Runs the callback now or, in a process that is paused, when it goes on. */
  run(callback: () => void): void;
  /** Until then its calls hang, and its watches hear nothing. */
  reachableAtMs(): number;
  /** May throw, to keep the call from going out. */
  beforeSend(call: Call): void;
}

export interface Call {
  method: string;
  url: URL;
  body: Json;
  bytes: number;
  sentAtMs: number;
  caller: Caller;
  signal: AbortSignal;
}

export interface Stream {
  send(event: Json): void;
  end(): void;
}

export interface Reply {
  status: number;
  body?: Json;
  headers?: Record<string, string>;
  stream?(stream: Stream): void;
  /** For a long poll: the real reply comes later. */
  later?(answer: (reply: Reply) => void): void;
}

export interface Peer {
  handle(call: Call): Reply;
}

/** What befalls one call: an error status, no connection, no answer, an answer that is lost, or a late arrival. */
export type Mishap = number | 'refused' | 'hangs' | 'answerLost' | 'landsLate' | 'slow' | undefined;

const LATE_MS = 25_000;

/** Whether the caller has stopped waiting for the call, and may have sent its successor. */
export function isAbandoned({ caller, signal }: Call): boolean {
  return signal.aborted || !caller.alive;
}

export class Network {
  /** By host name. */
  readonly peers = new Map<string, Peer>();
  mishapFor = (_call: Call): Mishap => undefined;
  /** The longest that a watch event takes. */
  watchLagMs = 5;
  trace = (_line: string): void => {};
  /** Told of each call as it goes out. */
  readonly subscribers = new Set<(call: Call) => void>();
  /** Called for each call whose caller never learns what became of it. */
  onUnanswered = (_call: Call): void => {};

  constructor(
    private readonly clock: VirtualClock,
    private readonly chance: Chance,
  ) {}

  fetchFor(caller: Caller): Fetch {
    return async (target, { method, signal, body: text = '' }) => {
      signal.throwIfAborted();
      const [url, body, sentAtMs] = [new URL(target), text && JSON.parse(text), this.clock.now()];
      const call = { method, url, body, bytes: text.length, sentAtMs, caller, signal };
      caller.beforeSend(call);
      for (const subscriber of this.subscribers) subscriber(call);
      return new Promise((resolve, reject) => {
        signal.addEventListener('abort', () => reject(signal.reason));
        this.#carry(call, (reply) =>
          caller.run(() => (reply instanceof Error ? reject(reply) : resolve(this.#responseOf(reply, call)))),
        );
      });
    };
  }

  #carry(call: Call, answer: (reply: Reply | Error) => void): void {
    const mishap = this.clock.now() < call.caller.reachableAtMs() ? 'hangs' : this.mishapFor(call);
    const delayMs = mishap === 'landsLate' ? LATE_MS : this.chance.between(1, mishap === 'slow' ? 4000 : 10);
    const sendBack = (reply: Reply | Error): void =>
      void this.clock.after(this.chance.between(1, 10), () => {
        if (isAbandoned(call)) this.onUnanswered(call);
        answer(reply);
      });
    this.clock.after(delayMs, () => {
      const reply = this.#deliver(call, mishap);
      if (mishap || (call.method !== 'GET' && !call.url.pathname.includes('/leases'))) {
        const result = reply instanceof Error ? reply.message : reply?.status;
        this.trace(
          `${call.caller.name}${call.method} ${call.url.host}${call.url.pathname} ${mishap ?? ''} -> ${result}`,
        );
      }
      if (!reply) this.onUnanswered(call);
      else if ('later' in reply && reply.later) reply.later(sendBack);
      else sendBack(reply);
    });
  }

  #deliver(call: Call, mishap: Mishap): Reply | Error | undefined {
    const peer = this.peers.get(call.url.hostname);
    if (!peer) throw new Error(`rule 11: the controller called ${call.url}, which no config names`);
    if (mishap === 'hangs') return undefined;
    if (mishap === 'refused') return new Error('connection refused');
    if (typeof mishap === 'number') {
      const headers: Reply['headers'] = mishap === 429 ? { 'retry-after': '1' } : {};
      return { status: mishap, headers, body: { ...failure(mishap).body, err: 'simulated' } };
    }
    const reply = peer.handle(call);
    return mishap === 'answerLost' ? new Error('connection reset') : reply;
  }

  #responseOf({ status, body, headers, stream }: Reply, call: Call): FetchResponse {
    const chunks = stream ? this.#chunksOf(stream, call) : [Buffer.from(JSON.stringify(body))];
    const get = (name: string): string | null => headers?.[name] ?? null;
    return { status, ok: status < 300, headers: { get }, body: chunks as FetchResponse['body'] };
  }

  async *#chunksOf(open: (stream: Stream) => void, { signal, caller }: Call) {
    const arrived: (string | undefined)[] = [];
    let wake = (): void => {};
    let lastAtMs = 0;
    const post = (line: string | undefined): void => {
      if (signal.aborted || !caller.alive) return;
      lastAtMs = Math.max(lastAtMs, caller.reachableAtMs(), this.clock.now() + this.chance.between(1, this.watchLagMs));
      this.clock.after(lastAtMs - this.clock.now(), () => {
        arrived.push(line);
        caller.run(() => wake());
      });
    };
    signal.addEventListener('abort', () => wake());
    open({ send: (event) => post(`${JSON.stringify(event)}\n`), end: () => post(undefined) });
    for (;;) {
      signal.throwIfAborted();
      if (arrived.length === 0) {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      } else if (arrived[0] === undefined) return;
      else yield Buffer.from(arrived.shift() ?? '');
    }
  }
}
