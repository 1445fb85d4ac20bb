import http from 'node:http';
import https from 'node:https';
import { isDeepStrictEqual } from 'node:util';
import type { Fetch, FetchRequest } from '../../runtime/upstream.ts';
import { fetchVia } from './fetch.ts';

/** The timeout is below those after which the API server, and balancers in front of it, drop an idle connection. */
const KEEP_ALIVE = { keepAlive: true, timeout: 45_000 };

/** What a kubeconfig comes to, as plain data that can be passed to a thread. */
export interface KubeAccess {
  server: string;
  proxyUrl: string | undefined;
  tls: { ca?: string; cert?: string; key?: string; servername?: string; rejectUnauthorized: boolean };
  headers: Record<string, string | string[]>;
  /** After this time the source is asked again, so that a replaced token or certificate needs no restart. */
  freshUntilMs: number;
}

/** `refused` means that the last credentials got a 401, so that none should come from a cache. */
export type KubeAccessSource = (refused: boolean) => Promise<KubeAccess>;

interface Session {
  access: KubeAccess;
  agent: http.Agent;
}

/** Sends each request to the kubeconfig's server, whatever origin it names. `beforeSend` may refuse it by throwing. */
export function kubeFetch(source: KubeAccessSource, beforeSend?: (request: FetchRequest) => void): Fetch {
  let session: Session | undefined;
  let renewal: Promise<Session> | undefined;
  let refused = false;

  async function renew(): Promise<Session> {
    const access = await source(refused);
    const reusable = session && isDeepStrictEqual(transportOf(session.access), transportOf(access));
    session = { access, agent: session && reusable ? session.agent : await agentFor(access) };
    refused = false;
    return session;
  }

  function currentSession(): Session | Promise<Session> {
    if (session && !refused && Date.now() < session.access.freshUntilMs) return session;
    renewal ??= renew().finally(() => {
      renewal = undefined;
    });
    return renewal;
  }

  return async (target, request) => {
    const { access, agent } = await currentSession();
    const { pathname, search } = new URL(target);
    const url = new URL(access.server + pathname + search);
    beforeSend?.(request);
    const response = await fetchVia({ url, agent, headers: access.headers }, request);
    if (response.status === 401) refused = true;
    return response;
  };
}

function transportOf({ server, proxyUrl, tls }: KubeAccess): object {
  return { server, proxyUrl, tls };
}

async function agentFor({ server, proxyUrl: proxy, tls }: KubeAccess): Promise<http.Agent> {
  const options = { ...KEEP_ALIVE, ...tls };
  const secure = server.startsWith('https:');
  if (proxy === undefined) return secure ? new https.Agent(options) : new http.Agent(KEEP_ALIVE);
  if (proxy.startsWith('socks')) {
    const { SocksProxyAgent } = await import('socks-proxy-agent');
    // It takes its TLS options from each request, to which Node adds these.
    return Object.assign(new SocksProxyAgent(proxy, KEEP_ALIVE), { options });
  }
  const { HttpProxyAgent, HttpsProxyAgent } = await import('hpagent');
  return new (secure ? HttpsProxyAgent : HttpProxyAgent)({ ...options, proxy });
}
