/** How a host joins and leaves the cluster's configs. */

import * as v from 'valibot';
import { sameJson } from '../../core/collections.ts';
import type { AnnounceSpec } from '../../core/config.ts';
import { countAddresses, mergeRanges, parseRange } from '../../core/ip.ts';
import { CONFIGS, type Kind, pathOf, SUBNETS } from '../../core/kinds.ts';
import { SYSTEM_NAMESPACE } from '../../core/names.ts';
import { type KubeClient, KubeError } from '../kube/client.ts';

const ATTEMPTS_MAX = 5;

/** Loose, so that an edit keeps all that it does not mean to change. */
const SpecSchema = v.looseObject({
  default: v.optional(v.boolean()),
  namespaces: v.optional(v.array(v.string())),
  addresses: v.optional(v.array(v.string())),
  addressSharing: v.optional(v.string()),
  forwarding: v.optional(v.string()),
  httpUpdaterURL: v.optional(v.string()),
  hosts: v.optional(v.array(v.looseObject({ httpUpdaterURL: v.string() }))),
});
export type Spec = v.InferOutput<typeof SpecSchema>;

const ObjectSchema = v.object({
  metadata: v.object({ name: v.string(), resourceVersion: v.string(), creationTimestamp: v.string() }),
  spec: v.optional(SpecSchema, {}),
});

/** A config or a Subnet. One that has no `resourceVersion` is yet to be made. */
export interface Config {
  kind: Kind;
  name: string;
  spec: Spec;
  resourceVersion?: string;
}

/** The oldest first. */
export async function listConfigs(client: KubeClient): Promise<Config[]> {
  const lists = [CONFIGS, SUBNETS].map(async (kind) => {
    const objects = await client.list(pathOf(kind, { namespace: SYSTEM_NAMESPACE }), ObjectSchema);
    return objects
      .toSorted((a, b) => a.metadata.creationTimestamp.localeCompare(b.metadata.creationTimestamp))
      .map(({ metadata: { name, resourceVersion }, spec }) => ({ kind, name, resourceVersion, spec }));
  });
  return (await Promise.all(lists)).flat();
}

export function changedIn(after: readonly Config[], before: readonly Config[]): Config[] {
  return after.filter((config) => !before.some((old) => old.name === config.name && sameJson(old.spec, config.spec)));
}

/** Returns those that it wrote. It starts again if another host writes at the same time. */
export async function editConfigs(client: KubeClient, edit: (configs: Config[]) => Config[]): Promise<Config[]> {
  for (let attempt = 1; ; attempt++) {
    const before = await listConfigs(client);
    const changed = changedIn(edit(before), before);
    try {
      for (const config of changed) await write(client, config);
      return changed;
    } catch (error) {
      if (!(error instanceof KubeError && error.status === 409) || attempt === ATTEMPTS_MAX) throw error;
    }
  }
}

function write(client: KubeClient, { kind, name, spec, resourceVersion }: Config): Promise<unknown> {
  const namespace = SYSTEM_NAMESPACE;
  if (resourceVersion === undefined) {
    const object = { apiVersion: kind.apiVersion, kind: kind.kind, metadata: { name }, spec };
    return client.send('POST', pathOf(kind, { namespace }), object);
  }
  const patch = [
    { op: 'replace', path: '/metadata/resourceVersion', value: resourceVersion },
    { op: 'add', path: '/spec', value: spec },
  ];
  return client.send('PATCH', pathOf(kind, { namespace, name }), patch, 'application/json-patch+json');
}

function hostsIn({ hosts, httpUpdaterURL }: Spec): NonNullable<Spec['hosts']> {
  return hosts ?? (httpUpdaterURL === undefined ? [] : [{ httpUpdaterURL }]);
}

export function updatersIn({ spec }: Config): string[] {
  return hostsIn(spec).map(({ httpUpdaterURL }) => httpUpdaterURL);
}

function withHosts(config: Config, hosts: NonNullable<Spec['hosts']>): Config {
  return {
    ...config,
    spec: { ...config.spec, httpUpdaterURL: undefined, hosts: hosts.length > 0 ? hosts : undefined },
  };
}

function isDefault({ kind, spec }: Config): boolean {
  return kind === CONFIGS && spec.default === true && !spec.namespaces;
}

function sizeOf(addresses: readonly string[]): bigint {
  return countAddresses(mergeRanges(addresses.flatMap((text) => parseRange(text) ?? [])));
}

/** The default config that this host would join. A new pool goes into no config whose Services share addresses. */
export function poolIn(configs: readonly Config[], addresses: readonly string[]): Config | undefined {
  return configs.filter(isDefault).find(({ spec }) => {
    if (!spec.addresses) return false;
    const overlaps = sizeOf([...spec.addresses, ...addresses]) < sizeOf(spec.addresses) + sizeOf(addresses);
    return spec.addressSharing === 'ByKey' || overlaps || addresses.length === 0;
  });
}

export interface Membership {
  url: string;
  /** What configs have called this host's updater until now. */
  formerUrls: readonly string[];
  /** They are added to the pool. None is ever taken out, since a Service may have it. */
  addresses: readonly string[];
  /** What to set in the pool's config. */
  fields: { forwarding?: 'Direct' | 'Proxy'; announce?: AnnounceSpec | undefined };
}

/** The host joins the default pool, and every other pool that has the same hosts. */
export function join(configs: readonly Config[], { url, formerUrls, addresses, fields }: Membership): Config[] {
  const renamed = configs.map((config) => rename(config, formerUrls, url));
  const found = poolIn(renamed, addresses);
  if (!found && addresses.length === 0) return renamed;
  const pool = found ?? newPool(renamed);
  const joined = (found ? renamed : [...renamed, pool]).map((config) => {
    const hasSameHosts = sameJson(updatersIn(config).sort(), updatersIn(pool).sort());
    const isJoined = config.spec.addresses !== undefined && hasSameHosts && !updatersIn(config).includes(url);
    return isJoined ? withHosts(config, [...hostsIn(config.spec), { httpUpdaterURL: url }]) : config;
  });
  return joined.map((config) => {
    const { spec } = config;
    // Services stay with a config that is no longer the default.
    if (config.name !== pool.name || config.kind !== CONFIGS) {
      return !found && isDefault(config) ? { ...config, spec: { ...spec, default: false } } : config;
    }
    const known = spec.addresses ?? [];
    const added = addresses.filter((text) => sizeOf([...known, text]) > sizeOf(known));
    return { ...config, spec: { ...spec, ...fields, addresses: [...known, ...added] } };
  });
}

function newPool(configs: readonly Config[]): Config {
  const isFree = (name: string): boolean => configs.every((config) => config.name !== name);
  let name = 'default';
  for (let number = 1; !isFree(name); number++) name = `pool-${number}`;
  return {
    kind: CONFIGS,
    name,
    spec: { default: true, addresses: [], addressSharing: 'ByKey', portPolicy: 'Service' },
  };
}

function rename(config: Config, from: readonly string[], to: string): Config {
  const renamed = <Entry extends { httpUpdaterURL?: string | undefined }>(entry: Entry): Entry =>
    from.includes(entry.httpUpdaterURL ?? '') ? { ...entry, httpUpdaterURL: to } : entry;
  const { hosts } = config.spec;
  return { ...config, spec: { ...renamed(config.spec), ...(hosts && { hosts: hosts.map(renamed) }) } };
}

/** A config that loses its last host stays, so that the next `up` finds the pool as it was. */
export function leave(configs: readonly Config[], url: string): Config[] {
  return configs.map((config) => {
    const others = hostsIn(config.spec).filter(({ httpUpdaterURL }) => httpUpdaterURL !== url);
    return updatersIn(config).includes(url) ? withHosts(config, others) : config;
  });
}

export function labelOf({ kind, name }: Config): string {
  return `${kind.kind.toLowerCase()}/${name}`;
}
