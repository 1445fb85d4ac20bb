/** `fetch` over Node's own HTTP client. The global one takes no CA, client certificate or proxy. */

import http from 'node:http';
import https from 'node:https';
import type { FetchRequest, FetchResponse } from '../../runtime/upstream.ts';

export interface Route {
  url: URL;
  agent: http.Agent;
  /** Laid over the request's own. */
  headers: http.OutgoingHttpHeaders;
}

export function fetchVia({ url, agent, headers }: Route, request: FetchRequest): Promise<FetchResponse> {
  const { method, signal, body } = request;
  const length = body === undefined ? {} : { 'content-length': Buffer.byteLength(body) };
  const options = { method, signal, agent, headers: { ...request.headers, ...length, ...headers } };
  return new Promise((resolve, reject) => {
    (url.protocol === 'https:' ? https : http)
      .request(url, options, (answer) => resolve(responseOf(answer)))
      // A name with several addresses fails with one error for each, and no message of its own.
      .on('error', (error) => reject(error instanceof AggregateError ? error.errors[0] : error))
      .end(body);
  });
}

function responseOf(answer: http.IncomingMessage): FetchResponse {
  const { statusCode: status = 502 } = answer;
  const headers = { get: (name: string): string | null => answer.headers[name]?.toString() ?? null };
  return { status, ok: status >= 200 && status < 300, headers, body: answer };
}
