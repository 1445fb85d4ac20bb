import { messageOf } from '../protocol/log.ts';
import { type Clock, systemClock } from './clock.ts';
import type { ConcurrencyLimit, Lane } from './concurrency-limit.ts';

/** The part of `fetch` that calls need. Node's host implements no more, since web streams there cost more than the call. */
export type Fetch = (url: string, request: FetchRequest) => Promise<FetchResponse>;

export interface FetchRequest {
  method: string;
  headers: Record<string, string>;
  body?: string | undefined;
  signal: AbortSignal;
  /** A redirect would carry the credentials elsewhere. */
  redirect: 'manual';
}

export interface FetchResponse {
  status: number;
  ok: boolean;
  headers: { get(name: string): string | null };
  body: AsyncIterable<Uint8Array> | null;
}

/** How a peer is reached. This one seam serves a direct call, a Workers VPC binding, a Tunnel and `kitelb serve`. */
export interface Connection {
  fetch: Fetch;
  headers: Record<string, string>;
}

export interface Call {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  url: string;
  /** Without one, the call does not wait for a connection. */
  lane?: Lane | undefined;
  timeoutMs: number;
  json?: unknown;
  contentType?: string | undefined;
  /** Ends the call, and is aborted when the call times out. */
  controller?: AbortController | undefined;
  /** Told how long the peer took, without the wait for a connection. */
  onAnswer?: ((elapsedMs: number) => void) | undefined;
}

export interface Answer {
  status: number;
  ok: boolean;
  /** Undefined where the body is not JSON. */
  body: unknown;
  /** From a `Retry-After` in seconds. */
  retryAfterMs?: number | undefined;
}

const ANSWER_BYTES_MAX = 32 * 1024 * 1024;

/** The peer gave no usable answer. Its message is the same each time, since it ends up in conditions. */
export class NoAnswerError extends Error {
  override name = 'NoAnswerError' as const;
  constructor(
    message: string,
    /** The call may yet arrive, and take effect. */
    readonly timedOut: boolean,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export class AnswerTooLargeError extends NoAnswerError {}

/** The peer, or something in front of it, answered with an error status. */
export class StatusError extends Error {
  readonly status: number;
  readonly retryAfterMs: number | undefined;
  constructor(message: string, { status, retryAfterMs }: Pick<Answer, 'status' | 'retryAfterMs'>) {
    super(message);
    this.status = status;
    this.retryAfterMs = retryAfterMs;
  }
}

/** What to say of an error status whose body is not the peer's own. */
export function blameProxy(peer: string, status: number): string {
  const remedy = [401, 403, 407].includes(status)
    ? "check that proxy's credentials, such as the service token of Cloudflare Access"
    : 'check that the proxy or tunnel is up, and can reach it';
  return ` from something in front of ${peer}; ${remedy}`;
}

export class Upstream {
  readonly #connection: Connection;
  readonly #limit: ConcurrencyLimit | undefined;
  readonly #clock: Clock;

  constructor(connection: Connection, limit?: ConcurrencyLimit, clock: Clock = systemClock) {
    this.#connection = connection;
    this.#limit = limit;
    this.#clock = clock;
  }

  call(call: Call): Promise<Answer> {
    return this.#through(call, readAnswer);
  }

  /** Gives up its connection once the headers are in. Aborting the call's controller ends the stream. */
  open(call: Call): Promise<FetchResponse> {
    return this.#through(call, async (response) => response);
  }

  #through<Result>(call: Call, read: (response: FetchResponse) => Promise<Result>): Promise<Result> {
    const send = (): Promise<Result> => this.#send(call, read);
    return call.lane && this.#limit ? this.#limit.through(call.lane, send) : send();
  }

  async #send<Result>(call: Call, read: (response: FetchResponse) => Promise<Result>): Promise<Result> {
    const { method, url, timeoutMs, json, contentType = 'application/json', controller = new AbortController() } = call;
    const { fetch, headers: own } = this.#connection;
    const body = json === undefined ? undefined : JSON.stringify(json);
    const headers = body === undefined ? own : { 'content-type': contentType, ...own };
    const sentAtMs = this.#clock.now();
    let timedOut = false;
    const cancel = this.#clock.after(timeoutMs, () => {
      timedOut = true;
      controller.abort();
    });
    try {
      const response = await fetch(url, { method, headers, body, signal: controller.signal, redirect: 'manual' });
      if (response.status >= 300 && response.status < 400) {
        await readAnswer(response);
        throw new NoAnswerError(
          `it answered with a redirect (${response.status}), which is never followed; behind Cloudflare Access, check the service token and its Service Auth policy`,
          false,
        );
      }
      const result = await read(response);
      call.onAnswer?.(this.#clock.now() - sentAtMs);
      return result;
    } catch (cause) {
      if (cause instanceof NoAnswerError) throw cause;
      const message = timedOut ? `no answer within ${timeoutMs / 1000} s` : `cannot connect: ${explained(cause)}`;
      throw new NoAnswerError(message, timedOut, { cause });
    } finally {
      cancel();
    }
  }
}

/** workerd keeps the cause of a failed call to its own log, and tells a Worker only one of these. */
const OPAQUE_FAILURES: [RegExp, string][] = [
  [/^Network connection lost/, 'the connection was refused or dropped; check that it runs, on that address and port'],
  [
    /^internal error/,
    'its name does not resolve, or TLS failed; check the host name, http or https, and that its CA is trusted',
  ],
];

function explained(failure: unknown): string {
  return (
    OPAQUE_FAILURES.find(([pattern]) => pattern.test(messageOf(failure)))?.[1] ??
    messageOf(failure instanceof Error ? (failure.cause ?? failure) : failure)
  );
}

export async function readAnswer(response: FetchResponse): Promise<Answer> {
  let text = '';
  for await (const chunk of textOf(response)) {
    text += chunk;
    if (text.length > ANSWER_BYTES_MAX)
      throw new AnswerTooLargeError(`its answer is over ${ANSWER_BYTES_MAX} bytes`, false);
  }
  const { status, ok } = response;
  const retryAfterMs = ok ? undefined : Number(response.headers.get('retry-after')) * 1000 || undefined;
  try {
    return { status, ok, retryAfterMs, body: JSON.parse(text) };
  } catch {
    return { status, ok, retryAfterMs, body: undefined };
  }
}

export async function* textOf(response: FetchResponse): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  for await (const bytes of response.body ?? []) yield decoder.decode(bytes, { stream: true });
}
