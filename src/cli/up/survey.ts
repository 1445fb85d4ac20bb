/** Looks at the host and the cluster, and settles what `up` will do. It changes nothing. */

import { type ConfigSpec, readConfig } from '../../core/config.ts';
import { configWarnings } from '../../core/config-warnings.ts';
import { parseRange } from '../../core/ip.ts';
import { NODES } from '../../core/kinds.ts';
import { tokensIn } from '../../protocol/auth.ts';
import { Ip } from '../../updater/linux/ip.ts';
import { registeredWebhooks } from '../cluster/apply.ts';
import { listObjects } from '../cluster/snapshot.ts';
import { addressFacing } from '../hosting/own-url.ts';
import type { KubeClient } from '../kube/client.ts';
import { readShared } from '../secrets/shared.ts';
import { homePath } from '../secrets/store.ts';
import { findManualSetup, homeWith, MANUAL_HOME, urlsOfHost } from './by-hand.ts';
import { chooseFields, firstOf, type Network, ownAddressNear, whyUnfit } from './choices.ts';
import { type Config, changedIn, join, listConfigs, type Membership, poolIn, updatersIn } from './configs.ts';
import { type HostSettings, type Installation, type Manager, readSettings, updaterUrl } from './installation.ts';
import type { UpOptions } from './options.ts';
import { hasProgram, missingPrograms, takenPorts } from './requirements.ts';

export interface Survey {
  settings: HostSettings;
  membership: Membership;
  network: Network;
  /** The default pool as it will be. There is none where a host is taken over with no --addresses. */
  pool: ConfigSpec | undefined;
  warnings: string[];
  changes: Config[];
  /** A folder of this host whose secrets the cluster already knows. */
  earlierHome: string | undefined;
  /** Each with its remedy. Nothing is changed while there is one. */
  problems: string[];
}

export interface Context {
  options: UpOptions;
  installation: Installation;
  manager: Manager;
  client: KubeClient;
}

export async function survey(context: Context): Promise<Survey> {
  const { options, installation, manager, client } = context;
  const { addresses = [], foreground = false } = options;
  const clusterId = await client.clusterId();
  const configs = await listConfigs(client);
  const links = hasProgram('ip') ? await new Ip(() => {}).interfaces() : [];
  const network = { links, nodes: await listObjects(client, NODES) };
  const saved = await readSettings(installation);
  const before = saved ? { ...saved, problems: [] } : await findManualSetup(installation, foreground);
  const existing = poolIn(configs, addresses);

  const settings: HostSettings = {
    format: 1,
    clusterId,
    address:
      options.address ??
      saved?.address ??
      (await findAddress([...addresses, ...(existing?.spec.addresses ?? [])], network, client.connection.server)),
    ports: { serve: options.port ?? before.ports.serve, updater: options.updaterPort ?? before.ports.updater },
    driver: options.driver ?? before.driver ?? 'nftables',
    classOnly: options.classOnly ?? saved?.classOnly ?? false,
    foreground,
    flags: before.flags,
  };
  const { address, driver } = settings;
  // With no state here, a URL such as 127.0.0.1 means another host, or another cluster's updater.
  const urlsByHand = before.driver ? configs.flatMap(updatersIn) : [];
  const membership: Membership = {
    url: updaterUrl(settings),
    formerUrls: [
      ...(saved ? [updaterUrl(saved)] : []),
      ...(saved ? [] : await urlsOfHost(urlsByHand, before.ports.updater, links)),
    ],
    addresses,
    fields: chooseFields(options, { driver, isNew: !existing }, network),
  };
  const after = join(configs, membership);
  const config = poolIn(after, addresses);
  const { spec, error } = config ? readConfig(config) : { spec: undefined, error: undefined };
  const secrets = await findSecrets(context);

  const problems = [
    ...(saved && saved.clusterId !== clusterId ? [OTHER_CLUSTER] : []),
    ...(after.some((it) => updatersIn(it).includes(membership.url)) ? [] : [NO_POOL]),
    ...(error ? [`the config ${config?.name} would be invalid: ${error}`] : []),
    ...(await missingPrograms(driver, spec?.announce)),
    ...(spec && links.length > 0 ? whyUnfit(spec, driver, address, network) : []),
    ...(await manager.problems()),
    ...(await takenPorts(settings, manager)),
    ...before.problems,
    ...secrets.problems,
  ];
  return {
    settings,
    membership,
    network,
    pool: spec,
    warnings: config ? configWarnings(config) : [],
    changes: changedIn(after, configs),
    earlierHome: secrets.home,
    problems,
  };
}

const NO_POOL = 'the cluster has no pool to join; give --addresses, such as 192.0.2.200-192.0.2.220';
const OTHER_CLUSTER =
  'this host serves another cluster; give this one a --name and ports of its own, or run "kitelb down --host-only"';

/** The hosts find each other by their addresses on the pool's link, so one there comes first. */
async function findAddress(pool: readonly string[], network: Network, apiServer: string): Promise<string> {
  const facing = await addressFacing(apiServer);
  const near = [
    ...pool.flatMap((text) => parseRange(text) ?? []).map(firstOf),
    facing,
    ...network.nodes.flatMap(({ status }) =>
      status.addresses.filter(({ type }) => type.endsWith('IP')).map(({ address }) => address),
    ),
  ];
  const isLoopback = (address: string): boolean => /^(127\.|::1$)/.test(address);
  const own = near.flatMap((address) => ownAddressNear(address, network) ?? []).find((address) => !isLoopback(address));
  return own ?? facing;
}

/** New secrets would lock the API server out of a controller that runs well. */
async function findSecrets({
  options,
  installation,
  client,
}: Context): Promise<{ home?: string | undefined; problems: string[] }> {
  if (await readShared(client.connection.client)) return { problems: [] };
  const [webhook] = await registeredWebhooks(client);
  const [, controller, token] =
    /^(.*)\/admission\/([^/]+)\//.exec(webhook?.webhooks?.[0]?.clientConfig.url ?? '') ?? [];
  const homes = [
    installation.home,
    ...(token || !(options.name || options.foreground) ? [MANUAL_HOME] : []),
    ...(token ? [homePath('')] : []),
  ];
  const home = await homeWith(token, homes);
  const isKnown = !token || home || tokensIn(process.env.KITELB_ADMISSION_TOKEN).includes(decodeURIComponent(token));
  if (isKnown || options.replaceSecrets) return { home, problems: [] };
  const remedy = `run up on its host first, or copy its secrets.json into ${installation.home}, or give --replace-secrets`;
  return {
    problems: [`the controller at ${controller} serves this cluster, with secrets that are not here; ${remedy}`],
  };
}
