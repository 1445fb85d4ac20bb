/** `kitelb up`: survey, install, start, join the pool, and check. */

import { constants, copyFile, mkdir } from 'node:fs/promises';
import { join as joinPath } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Finding, troubleIn } from '../../core/insight/check-result.ts';
import { SYSTEM_NAMESPACE } from '../../core/names.ts';
import { StatusSchema } from '../../core/report.ts';
import { leaderUrl } from '../../runtime/leader-election.ts';
import { applyInstall } from '../cluster/apply.ts';
import { registeredClasses } from '../cluster/classes.ts';
import { rememberUrl } from '../cluster/endpoint.ts';
import { Steps } from '../cluster/steps.ts';
import { examine } from '../insight/doctor.ts';
import { findingList } from '../insight/finding-list.ts';
import { WorkerClient } from '../insight/worker-client.ts';
import { ignoring, KubeClient } from '../kube/client.ts';
import { hasNetwork } from '../network/manifests.ts';
import { shareSecrets } from '../secrets/shared.ts';
import { HOST_HOME, TOKEN_NAMES } from '../secrets/store.ts';
import { nodesOffLink } from './choices.ts';
import { type Config, editConfigs, join, labelOf, updatersIn } from './configs.ts';
import { Foreground } from './foreground.ts';
import { commandLines, locate, PROGRAMS, saveSettings, serveUrl } from './installation.ts';
import type { UpOptions } from './options.ts';
import { type Context, type Survey, survey } from './survey.ts';
import { Systemd } from './systemd.ts';

const SETTLE_TIMEOUT_MS = 45_000;
const POLL_MS = 250;

export async function up(options: UpOptions): Promise<void> {
  if (process.platform !== 'linux') throw new Error('a balancer host runs Linux; "kitelb demo" runs anywhere');
  const installation = locate(options);
  const manager = options.foreground ? new Foreground(installation) : new Systemd(installation);
  const context = { options, installation, manager, client: await KubeClient.open(options) };
  const found = await survey(context);
  if (found.problems.length > 0) throw new Error(['nothing was changed, because', ...found.problems].join('\n  - '));

  const steps = new Steps(options);
  const choices = describeChoices(found);
  if (!options.json)
    console.log([...Object.entries(choices).map(([what, text]) => `${what.padEnd(12)}${text}`), ''].join('\n'));
  for (const warning of found.warnings) console.error(`Warning: ${warning}`);
  if (options.dryRun) return rehearse(context, found, steps, choices);

  try {
    await setUp(context, found, steps);
  } catch (error) {
    if (manager instanceof Foreground) await manager.stop('SIGUSR2');
    throw error;
  }
  const findings = await check(options, found);
  const passed = findings.every(({ level }) => level !== 'failure');
  const trouble = troubleIn(findings);
  const prefix = installation.home === HOST_HOME ? 'sudo' : `sudo KITELB_HOME=${installation.home}`;
  steps.finish(
    [
      ...(trouble.length > 0 ? [findingList(trouble), ''] : []),
      passed
        ? `kitelb is up, and has passed its checks${trouble.length > 0 ? ', but for the warnings above' : ''}.`
        : 'kitelb runs, but a check has failed.',
      `"${prefix} kitelb status" lists the Services, and so does ${serveUrl(found.settings)}`,
    ],
    { choices, url: serveUrl(found.settings), passed, findings },
  );
  if (!passed && !options.foreground) process.exitCode = 1;
}

function describeChoices({ settings, pool, network }: Survey): Record<string, string> {
  const choices = { host: settings.address, driver: settings.driver };
  if (!pool) return choices;
  const { forwarding = 'Proxy', announce } = pool;
  const [offLink] = nodesOffLink(network);
  const seen = forwarding === 'Direct' ? 'pods see the client under Local' : "pods see this host's address";
  const routers = announce?.bgp?.peers.map(({ address }) => address).join(', ');
  return {
    ...choices,
    forwarding: `${forwarding}, so ${seen}${offLink ? ` (the node ${offLink} is not on this host's link)` : ''}`,
    announce: routers ? `bgp, to ${routers}` : announce ? 'layer2' : 'none, so route the pool to this host yourself',
  };
}

function describeConfig(config: Config): string {
  const hosts = updatersIn(config).map((url) => URL.parse(url)?.hostname);
  const { addresses, default: isDefault } = config.spec;
  return `with ${addresses ? `${addresses.join(', ')} on ` : ''}${hosts.join(', ')}${isDefault ? ', as the default' : ''}`;
}

function rehearse({ options, installation }: Context, { changes }: Survey, steps: Steps, choices: object): void {
  steps.add('manifests', 'would be applied');
  steps.add('secrets', `would be shared through the cluster, and kept in ${installation.home}`);
  for (const program of PROGRAMS) steps.add(`${installation.prefix}-${program}`, `would be started ${where(options)}`);
  for (const config of changes) steps.add(labelOf(config), `would be written ${describeConfig(config)}`);
  steps.finish(['Nothing was changed.'], { choices });
}

function where({ foreground }: UpOptions): string {
  return foreground ? 'in the foreground' : 'under systemd';
}

async function setUp(context: Context, { settings, membership, earlierHome }: Survey, steps: Steps): Promise<void> {
  const { options, installation, manager, client } = context;
  const { home } = installation;
  await mkdir(home, { recursive: true, mode: 0o700 });
  if (earlierHome && earlierHome !== home) {
    await copyFile(joinPath(earlierHome, 'secrets.json'), joinPath(home, 'secrets.json'));
    const credential = (folder: string): string => joinPath(folder, 'controller.kubeconfig');
    // Where there is none, the install makes one.
    await copyFile(credential(earlierHome), credential(home), constants.COPYFILE_EXCL).catch(() => {});
  }
  // Every command finds its secrets by this, and so do the children.
  process.env.KITELB_HOME = home;
  await saveSettings(installation, settings);

  await client.send('POST', 'api/v1/namespaces', { metadata: { name: SYSTEM_NAMESPACE } }).catch(ignoring(409));
  const sharing = await shareSecrets(client.connection.client);
  // A token in the environment would hide the shared one, and could not be rotated.
  for (const name of TOKEN_NAMES) delete process.env[name];
  steps.add('secrets', sharing === 'given' ? 'shared through the cluster' : 'taken from the cluster');

  // The webhooks stay with the leader, so that no write waits for a host that is still starting.
  const url = (await leaderUrl(client.connection.client)) ?? serveUrl(settings);
  const { kubeconfig, context: kubeContext, alsoClass } = options;
  await applyInstall(
    { kubeconfig, context: kubeContext, alsoClass, url, standby: true, replaceSecrets: true },
    { add() {} },
  );
  await rememberUrl(serveUrl(settings));
  steps.add('manifests', 'applied');

  const classes = (await registeredClasses(client)).flatMap((name) => ['--also-class', name]);
  const serveFlags = [...classes, ...((await hasNetwork(client)) ? ['--network'] : [])];
  await manager.start(commandLines(installation, settings, serveFlags), settings);
  for (const program of PROGRAMS) steps.add(`${installation.prefix}-${program}`, `started ${where(options)}`);

  const written = await editConfigs(client, (configs) => join(configs, membership));
  for (const config of written) steps.add(labelOf(config), `written ${describeConfig(config)}`);
}

/** Gives the controller time to reach this host's updater. `doctor` then says what is in the way, if anything is. */
async function check({ kubeconfig, context }: UpOptions, { settings, membership }: Survey): Promise<Finding[]> {
  const url = serveUrl(settings);
  const worker = await WorkerClient.open({ url });
  for (const deadline = Date.now() + SETTLE_TIMEOUT_MS; Date.now() < deadline; await sleep(POLL_MS)) {
    const status = await worker.get('/api/status', StatusSchema).catch(() => undefined);
    const own = status?.updaters.find(({ urls }) => urls.includes(membership.url));
    if (status?.synced && status.source !== 'published' && own?.kind === 'kitelb' && !own.error) break;
  }
  return examine({ url, kubeconfig, context });
}
