import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { getRequestListener } from '@hono/node-server';
import { bracketed } from '../../protocol/fields.ts';
import { type Log, messageOf } from '../../protocol/log.ts';
import { NETWORK_PATH } from '../protocol/wire.ts';
import { type ApiParts, createApi } from './api.ts';
import { Northbound } from './northbound.ts';
import { Ovsdb } from './ovsdb.ts';

/** OVN takes down what the database no longer holds within seconds. */
const RESTORE_SECONDS = 1;

export interface NetworkUpdaterSettings {
  /** `unix:PATH` or `tcp:HOST:PORT`. */
  northbound: string;
  listen: { host: string; port: number };
  tls?: { cert: string; key: string } | undefined;
  tokens: ApiParts['tokens'];
  repairSeconds: number;
  log: Log;
}

/** It starts with the database down too, and answers 503 until that is back. */
export async function startNetworkUpdater(settings: NetworkUpdaterSettings): Promise<{ url: string; stop(): void }> {
  const { listen, tls, tokens, log } = settings;
  const database = new Ovsdb(settings.northbound, 'OVN_Northbound');
  const northbound = new Northbound(database, log);
  const handle = getRequestListener(createApi({ database, northbound, tokens, log }).fetch);
  const server = tls ? createHttpsServer(tls, handle) : createHttpServer(handle);
  await once(server.listen(listen.port, listen.host), 'listening').catch((error: unknown) => {
    throw new Error(`cannot serve the API (${messageOf(error)}); check --listen`);
  });

  const stopping = new AbortController();
  void repeat(settings.repairSeconds, () => northbound.repair(), log, stopping.signal);
  void repeat(RESTORE_SECONDS, () => northbound.restore(), log, stopping.signal);
  const address = server.address();
  const port = typeof address === 'object' ? address?.port : listen.port;
  const url = `${tls ? 'https' : 'http'}://${bracketed(listen.host)}:${port}${NETWORK_PATH}`;
  log('info', 'the network updater is ready', { url, northbound: settings.northbound });
  return {
    url,
    stop(): void {
      stopping.abort();
      server.close().closeAllConnections();
      database.close();
    },
  };
}

/** Logs a failure when it first happens, and not at each try. */
async function repeat(seconds: number, work: () => Promise<void>, log: Log, signal: AbortSignal): Promise<void> {
  let failure: string | undefined;
  while (await sleep(seconds * 1000, true, { signal }).catch(() => false)) {
    const error = await work().then(() => undefined, messageOf);
    if (error && error !== failure) log('warn', 'a repair failed', { error });
    failure = error;
  }
}
