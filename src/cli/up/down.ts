/** `kitelb down`: leave the configs, wait for the handover, and clean the host. */

import { existsSync } from 'node:fs';
import { rm, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { UpdaterClient } from '../../controller/updaters/client.ts';
import { SYSTEM_NAMESPACE } from '../../core/names.ts';
import { peerFetch } from '../../hosts/node/peer-fetch.ts';
import { jsonLog, type Log } from '../../protocol/log.ts';
import { Upstream } from '../../runtime/upstream.ts';
import { stateFileIn } from '../../updater/store.ts';
import { undoUpdater } from '../../updater/undo.ts';
import { controllerKubeconfigPath, workingCredential } from '../cluster/controller-credential.ts';
import { Steps } from '../cluster/steps.ts';
import { applyUninstall } from '../cluster/uninstall.ts';
import { KubeClient } from '../kube/client.ts';
import { ensureSecrets, TOKEN_NAMES, trustBundle } from '../secrets/store.ts';
import { editConfigs, labelOf, leave, listConfigs, updatersIn } from './configs.ts';
import { Foreground } from './foreground.ts';
import {
  type HostSettings,
  type Installation,
  locate,
  readSettings,
  settingsPath,
  updaterUrl,
} from './installation.ts';
import type { DownOptions } from './options.ts';
import { Systemd } from './systemd.ts';

const HANDOVER_TIMEOUT_MS = 30_000;
const POLL_MS = 200;

/** By name, since --state-dir may hold the user's own files too. */
const HOME_FILES = ['secrets.json', 'secrets.json.replaced', 'ca.crt', 'controller.kubeconfig', 'token', 'tls.pem'];

export async function down(options: DownOptions): Promise<void> {
  const installation = locate(options);
  if (process.getuid?.() !== 0) throw new Error('only root can take a balancer host down; run it with sudo');
  const settings = await readSettings(installation);
  if (!settings) {
    throw new Error(
      `"kitelb up" has set nothing up in ${installation.home}; give the --name or --state-dir that it had`,
    );
  }
  process.env.KITELB_HOME = installation.home;
  for (const name of TOKEN_NAMES) delete process.env[name];

  const steps = new Steps(options);
  const client = options.hostOnly ? undefined : await KubeClient.open(options);
  if (client && (await client.clusterId()) !== settings.clusterId) {
    throw new Error('this host serves another cluster; check the kubeconfig and --name, or give --host-only');
  }
  const url = updaterUrl(settings);
  const isLast = client && (await listConfigs(client)).flatMap(updatersIn).every((other) => other === url);
  if (options.dryRun) {
    if (client) steps.add(`host ${settings.address}`, 'would leave the configs');
    if (isLast)
      steps.add('kitelb', 'would be uninstalled, and every Service lose its address, as this is the last host');
    steps.add(installation.home, 'would be removed, with the units, rules, addresses and daemons');
    return steps.finish(['Nothing was changed.']);
  }

  // With no host left, finalizers would block every deletion, and Services would show addresses that do not answer.
  if (isLast) await applyUninstall(client, { withdraw: true }, steps);
  const left = client ? await editConfigs(client, (configs) => leave(configs, url)) : [];
  for (const config of left) steps.add(labelOf(config), 'no longer lists this host');
  if (client && !isLast && (await handOver(settings))) steps.add('addresses', 'handed over');

  await (settings.foreground ? new Foreground(installation) : new Systemd(installation)).remove();
  const credential = client && (await workingCredential(client, controllerKubeconfigPath({})));
  if (credential) await client.delete(`api/v1/namespaces/${SYSTEM_NAMESPACE}/secrets/${credential.secret}`);
  await cleanHost(installation);
  steps.add(installation.home, 'removed, with the units, rules, addresses and daemons');
  steps.finish([isLast ? 'That was the last host. The configs stay, for the next "kitelb up".' : 'This host is down.']);
}

/** Waits until the controller has emptied this updater. False if it does not, or the updater does not run. */
async function handOver(settings: HostSettings): Promise<boolean> {
  const secrets = await ensureSecrets();
  const fetch = peerFetch(() => ({
    token: secrets.current.tokens.KITELB_UPDATER_TOKEN,
    trustBundle: trustBundle(secrets),
  }));
  const updater = new UpdaterClient(new Upstream({ fetch, headers: {} }), updaterUrl(settings));
  const signal = AbortSignal.timeout(HANDOVER_TIMEOUT_MS);
  try {
    for (; ; await sleep(POLL_MS, undefined, { signal })) {
      const report = await updater.get(settings.clusterId);
      if (report === 'plain') return false;
      const { cluster } = report;
      if (!cluster?.state?.listeners.length && Object.keys(cluster?.addresses ?? {}).length === 0) return true;
    }
  } catch {
    return false;
  }
}

/** The steps already say what went well. */
const logTrouble: Log = (level, ...entry) => {
  if (level !== 'info') jsonLog(console.error)(level, ...entry);
};

async function cleanHost(installation: Installation): Promise<void> {
  const { home, stateDirs } = installation;
  if (existsSync(stateFileIn(stateDirs.updater))) await undoUpdater(stateDirs.updater, logTrouble);
  // The settings go last, so that a run that fails can be repeated.
  const paths = [
    ...Object.values(stateDirs),
    ...HOME_FILES.map((name) => join(home, name)),
    settingsPath(installation),
  ];
  for (const path of paths) await rm(path, { recursive: true, force: true });
  await rmdir(home).catch(() => {});
}
