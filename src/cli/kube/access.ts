/** Turns a kubeconfig into the TLS options and headers of a request. */

import { isDeepStrictEqual } from 'node:util';
import { type KubeAccess, type KubeAccessSource, kubeFetch } from '../../hosts/node/kube-fetch.ts';
import { VERSION } from '../../protocol/version.ts';
import { KubeClient } from '../../runtime/kube.ts';
import { type Fetch, Upstream } from '../../runtime/upstream.ts';
import { type ExecCredential, runExecPlugin } from './exec-plugin.ts';
import { type Kubeconfig, type KubeconfigChoice, readKubeconfig } from './kubeconfig.ts';

const FRESH_MS = 30_000;

export interface KubeConnection {
  readonly server: string;
  readonly access: KubeAccessSource;
  readonly fetch: Fetch;
  readonly client: KubeClient;
}

/** Any login that a plugin asks for is over when this returns, so no request's timeout runs during it. */
export async function connect(choice: KubeconfigChoice): Promise<KubeConnection> {
  let cached: { kubeconfig: Kubeconfig; credential: ExecCredential | undefined } | undefined;
  const access: KubeAccessSource = async (refused) => {
    const kubeconfig = await readKubeconfig(choice);
    const lapsed = Date.now() >= (cached?.credential?.expiresAtMs ?? 0);
    if (refused || lapsed || !isDeepStrictEqual(cached?.kubeconfig, kubeconfig)) {
      cached = { kubeconfig, credential: await credentialOf(kubeconfig) };
    }
    return accessOf(kubeconfig, cached?.credential);
  };
  const { server } = await access(false);
  const fetch = kubeFetch(access);
  return {
    server,
    access,
    fetch,
    client: new KubeClient(new Upstream({ fetch, headers: {} }), new URL(server).origin),
  };
}

async function credentialOf(kubeconfig: Kubeconfig): Promise<ExecCredential | undefined> {
  const { exec, 'auth-provider': provider } = kubeconfig.user;
  if (exec) return runExecPlugin(exec, kubeconfig.cluster);
  if (!provider) return undefined;
  const { tokenFromProvider } = await import('./auth-provider.ts');
  return { token: await tokenFromProvider(provider), expiresAtMs: Date.now() + FRESH_MS };
}

function accessOf({ cluster, user }: Kubeconfig, credential: ExecCredential | undefined): KubeAccess {
  const token = credential?.token || user.token;
  const basic = user.username && `Basic ${Buffer.from(`${user.username}:${user.password ?? ''}`).toString('base64')}`;
  const authorization = token ? `Bearer ${token}` : basic;
  return {
    server: cluster.server,
    proxyUrl: cluster['proxy-url'] || undefined,
    tls: {
      ca: decoded(cluster['certificate-authority-data']),
      cert: credential?.cert || decoded(user['client-certificate-data']),
      key: credential?.key || decoded(user['client-key-data']),
      ...(cluster['tls-server-name'] && { servername: cluster['tls-server-name'] }),
      rejectUnauthorized: !cluster['insecure-skip-tls-verify'],
    },
    headers: {
      'user-agent': `kitelb/${VERSION}`,
      ...(authorization && { authorization }),
      ...(user.as && { 'impersonate-user': user.as }),
      ...(user['as-uid'] && { 'impersonate-uid': user['as-uid'] }),
      ...(user['as-groups'] && { 'impersonate-group': user['as-groups'] }),
    },
    freshUntilMs: Math.min(Date.now() + FRESH_MS, credential?.expiresAtMs ?? Number.POSITIVE_INFINITY),
  };
}

function decoded(base64: string | null | undefined): string | undefined {
  return base64 ? Buffer.from(base64, 'base64').toString() : undefined;
}
