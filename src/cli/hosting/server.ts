/** What `kitelb serve` does, from the state folder to the word that it is ready. */

import { access, constants, mkdir } from 'node:fs/promises';
import type { RequestListener } from 'node:http';
import { resolve } from 'node:path';
import type { CandidateOptions } from '../../hosts/node/candidate.ts';
import { NodeHost } from '../../hosts/node/index.ts';
import { type CertificateSource, openTlsPort } from '../../hosts/node/tls-port.ts';
import { parseVariables } from '../../hosts/variables.ts';
import { bracketed } from '../../protocol/fields.ts';
import { jsonLog, messageOf } from '../../protocol/log.ts';
import { VERSION } from '../../protocol/version.ts';
import { type DirectoryLock, lockDirectory } from '../../system/lock.ts';
import { notifyReady } from '../../system/systemd.ts';
import { connect, type KubeConnection } from '../kube/access.ts';
import { followSecrets, initialSecrets } from './live-secrets.ts';
import { guessOwnUrl, hostOf } from './own-url.ts';
import type { ServeOptions } from './serve.ts';
import { certificateFromFiles, ownCertificate } from './server-certificate.ts';

/** The store is safe at any moment, so all that a stop waits for is the release of the Lease. */
const STOP_TIMEOUT_MS = 3000;

export async function startServer(options: ServeOptions): Promise<void> {
  let host: NodeHost | undefined;
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.once(signal, async () => {
      setTimeout(() => process.exit(0), STOP_TIMEOUT_MS);
      // With no host this must not yield, or miniflare's own handler would exit first, with 143.
      if (host) await host.stop();
      process.exit(0);
    });
  }
  const log = jsonLog(console.log);
  const certificate = certificateFor(options);
  const stateDir = resolve(options.stateDir);
  const lock = await openStateDir(stateDir);
  const kube = options.detached ? undefined : await connect(options);
  const sources = {
    sharedThrough: options.sharedSecrets && kube?.client,
    updaterCredentials: options.updaterCredentials,
    certificate,
    trustsOwnChain: options.tlsCert !== undefined,
  };
  const secrets = await initialSecrets(sources, log);
  const variables = variablesFor(options, kube);

  // The port comes first, so that a start that must fail has programmed nothing.
  let handler: RequestListener = (_, response) => response.writeHead(503).end();
  const port = await openTlsPort({
    listen: options.listen,
    certificate,
    onRequest: (...call) => handler(...call),
    log,
  });
  if (options.runtime === 'workerd') {
    const { startWorkerd } = await import('./workerd.ts');
    handler = await startWorkerd({ stateDir, variables: { ...secrets.tokens, ...variables }, kube, port, log });
  } else {
    const candidacy = kube && options.leaderElection ? await candidacyFor(options, kube, lock.id, port) : undefined;
    const kubeAccess = kube?.access;
    host = new NodeHost({ stateDir, variables: parseVariables(variables), secrets, kubeAccess, candidacy, log });
    await host.start();
    handler = host.onRequest;
    void followSecrets(sources, secrets, (latest) => host?.setSecrets(latest), log);
  }
  const url = `https://${bracketed(options.listen.host)}:${port}`;
  log('info', 'serving', { url, mode: options.detached ? 'detached' : 'connected', version: VERSION });
  await notifyReady(async () => host?.isResponsive ?? true, log);
}

async function candidacyFor(
  { url, listen, sharedSecrets }: ServeOptions,
  { client, server }: KubeConnection,
  identity: string,
  port: number,
): Promise<CandidateOptions> {
  return {
    kube: client,
    identity,
    url: url ?? (await guessOwnUrl(listen.host, port, server)),
    takesWebhooks: url !== undefined,
    hasPeers: url !== undefined || sharedSecrets === true,
  };
}

function variablesFor(options: ServeOptions, kube: KubeConnection | undefined): Record<string, string> {
  return {
    // Only the origin: a path in the kubeconfig's server is put back by the connection.
    KITELB_KUBE_URL: kube ? new URL(kube.server).origin : '',
    KITELB_UPDATER_HEADERS: process.env.KITELB_UPDATER_HEADERS || '{}',
    KITELB_CLUSTER_NAME: options.clusterName,
    KITELB_RESYNC_SECONDS: String(options.resync),
    KITELB_CLASS_ONLY: String(options.classOnly === true),
    KITELB_EXTRA_CLASSES: options.alsoClass?.join() ?? process.env.KITELB_EXTRA_CLASSES ?? '',
    KITELB_NETWORK: String(options.network === true),
  };
}

async function openStateDir(stateDir: string): Promise<DirectoryLock> {
  try {
    await mkdir(stateDir, { recursive: true, mode: 0o700 });
    await access(stateDir, constants.R_OK | constants.W_OK);
  } catch (cause) {
    throw new Error(`cannot keep state in ${stateDir} (${messageOf(cause)}); choose another --state-dir`, { cause });
  }
  return lockDirectory(stateDir, 'serve');
}

function certificateFor({ listen, url, tlsCert, tlsKey, tlsName = [] }: ServeOptions): CertificateSource {
  if (tlsCert !== undefined && tlsKey !== undefined) return certificateFromFiles(tlsCert, tlsKey);
  if (tlsCert !== undefined || tlsKey !== undefined) throw new Error('give both --tls-cert and --tls-key, or neither');
  return ownCertificate(listen.host, url ? [hostOf(url), ...tlsName] : tlsName);
}
