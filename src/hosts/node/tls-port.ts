/** The port that `serve` shows the world. It speaks TLS to everyone, and plain HTTP too to callers on this host. */

import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import ipaddr from 'ipaddr.js';
import * as v from 'valibot';
import { bracketed } from '../../protocol/fields.ts';
import { type Log, messageOf } from '../../protocol/log.ts';

const TLS_HANDSHAKE = 0x16;
const FIRST_BYTE_TIMEOUT_MS = 10_000;
/** Longer than the API server keeps an idle connection, so that it never sends on one that is closing. */
const CALLER_IDLE_MS = 120_000;

/** Asked for each new connection. It returns the same object for as long as nothing has changed. */
export type CertificateSource = () => Promise<{ cert: string; key: string }>;

export interface TlsPortOptions {
  listen: { host: string; port: number };
  certificate: CertificateSource;
  onRequest: http.RequestListener;
  log: Log;
}

/** Returns the port that it listens on. */
export async function openTlsPort({ listen, certificate, onRequest, log }: TlsPortOptions): Promise<number> {
  let pair = await certificate();
  const secure = https.createServer({ ...pair, handshakeTimeout: FIRST_BYTE_TIMEOUT_MS }, onRequest);
  const plain = http.createServer((request, response) => {
    (isLoopback(request.socket.remoteAddress) ? onRequest : refusePlainText)(request, response);
  });
  for (const server of [secure, plain]) {
    server.keepAliveTimeout = CALLER_IDLE_MS;
    // Node enforces its timeouts for slow requests only from this event on.
    server.emit('listening');
  }

  let lastFailure: string | undefined;
  async function renewCertificate(): Promise<void> {
    try {
      const latest = await certificate();
      if (latest !== pair) secure.setSecureContext(latest);
      pair = latest;
      lastFailure = undefined;
    } catch (error) {
      if (messageOf(error) !== lastFailure) log('warn', `the old certificate stays in use: ${messageOf(error)}`);
      lastFailure = messageOf(error);
    }
  }

  const acceptor = net.createServer({ noDelay: true }, (socket) => {
    const drop = (): void => void socket.destroy();
    const timer = setTimeout(drop, FIRST_BYTE_TIMEOUT_MS);
    // Not 'data': Deno mixes up the bytes of a socket that is handed over inside that event.
    socket.on('error', drop).once('readable', async () => {
      clearTimeout(timer);
      const head: Buffer | null = socket.read();
      if (head === null) return drop();
      socket.unshift(head);
      if (head[0] === TLS_HANDSHAKE) {
        await renewCertificate();
        if (!socket.destroyed) secure.emit('connection', socket);
      } else {
        plain.emit('connection', socket);
        socket.resume();
      }
    });
  });
  await once(acceptor.listen(listen.port, listen.host), 'listening').catch((cause: unknown) => {
    const address = `${bracketed(listen.host)}:${listen.port}`;
    throw new Error(`cannot listen on ${address} (${messageOf(cause)}); choose another with --listen`, { cause });
  });
  acceptor.on('error', (error) => log('warn', `a connection was not accepted: ${error.message}`));
  return v.parse(v.object({ port: v.number() }), acceptor.address()).port;
}

const refusePlainText: http.RequestListener = (_, response) => {
  const error = 'this port takes plain http only from its own host; use https';
  response.writeHead(400, { 'content-type': 'application/json' }).end(JSON.stringify({ error }));
};

function isLoopback(address: string | undefined): boolean {
  return address !== undefined && ipaddr.isValid(address) && ipaddr.process(address).range() === 'loopback';
}
