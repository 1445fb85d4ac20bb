/** The far end of the Worker's `KUBE` binding: it adds the kubeconfig's credentials, which the Worker never sees. */

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import * as v from 'valibot';
import { tokenMatches } from '../../protocol/auth.ts';
import { messageOf } from '../../protocol/log.ts';
import type { KubeConnection } from '../kube/access.ts';
import { answerJson } from './relay.ts';
import type { WorkerRuntimeOptions } from './worker-runtime.ts';

/** workerd adds this header, so that no other program on the host can borrow the credentials. */
const PASS_HEADER = 'x-kitelb-pass';

export async function startKubeBinding({
  server: apiServer,
  fetch,
}: KubeConnection): Promise<{ port: number; serviceBindings: WorkerRuntimeOptions['serviceBindings'] }> {
  const pass = randomBytes(32).toString('hex');

  async function forward(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { url = '/', method = 'GET', headers } = request;
    if (!(await tokenMatches(String(headers[PASS_HEADER]), pass))) {
      return answerStatus(response, 403, 'this port serves only the Worker');
    }
    const caller = new AbortController();
    response.once('close', () => caller.abort());
    const answer = await fetch(new URL(url, apiServer).href, {
      method,
      headers: { 'content-type': headers['content-type'] ?? 'application/json' },
      body: method === 'GET' ? undefined : await text(request),
      signal: caller.signal,
      redirect: 'manual',
    });
    const retryAfter = answer.headers.get('retry-after');
    // A watch may have nothing to say for a long time, and its caller waits for the headers.
    response.writeHead(answer.status, retryAfter ? { 'retry-after': retryAfter } : {}).flushHeaders();
    await pipeline(Readable.from(answer.body ?? []), response);
  }

  // workerd alone closes idle connections, so that it never sends on one that is closing.
  const server = createServer({ keepAliveTimeout: 0 }, (request, response) =>
    forward(request, response).catch((error: unknown) => {
      if (response.headersSent) return;
      answerStatus(response, 502, `cannot reach the API server at ${apiServer}: ${messageOf(error)}`);
    }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = v.parse(v.object({ port: v.number() }), server.address());
  const http = { injectRequestHeaders: [{ name: PASS_HEADER, value: pass }] };
  return { port, serviceBindings: { KUBE: { external: { address: `127.0.0.1:${port}`, http } } } };
}

/** In the API server's own shape, so that the controller shows the message. */
function answerStatus(response: ServerResponse, code: number, message: string): void {
  answerJson(response, code, { apiVersion: 'v1', kind: 'Status', status: 'Failure', code, message });
}
