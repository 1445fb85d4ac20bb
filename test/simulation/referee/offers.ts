/** What a simulated config offers, read with none of the planner's code. */

import { CONFIGS, LOAD_BALANCERS } from '../../../src/core/kinds.ts';
import { SYSTEM_NAMESPACE } from '../../../src/core/names.ts';
import { keyOf } from '../../../src/core/objects/metadata.ts';
import type { Json } from '../../support/kube-api.ts';
import { configNamed, portAsked } from '../reading.ts';
import type { World } from '../world.ts';

export function configKey(name: string): string {
  return `${SYSTEM_NAMESPACE}/${name}`;
}

/** The one that the Service names, or else the one that last served it, or else the default. */
export function configOf({ api, everyHost }: World, service: Json): Json {
  const held = everyHost.flatMap(({ listeners, reservations }) => [...listeners, ...reservations]);
  const recorded =
    api.get(LOAD_BALANCERS, keyOf(service.metadata))?.spec.configName ??
    held.find(({ uid }) => uid === service.metadata.uid)?.config;
  return api.get(CONFIGS, configKey(configNamed(service) ?? recorded ?? 'main'));
}

/** Simulated users break a config in one way. */
export function isUsable(config: Json): boolean {
  return config !== undefined && !(config.spec.portRange?.low > config.spec.portRange?.high);
}

export function isPublic(subnet: Json): boolean {
  return subnet?.spec.routes[0].gateway.startsWith('igw') === true;
}

/** The names of the hosts that serve the address, or any address. None means that it is not offered. */
export function hostsOf(config: Json, subnets: Json[], address?: string): string[] {
  return urlsOf(config, subnets, address).map((url) => /([^/-]+)\.example/.exec(url)?.[1] ?? '');
}

export function urlsOf({ spec }: Json, subnets: Json[], address?: string): string[] {
  const offered = (addresses: string[]): boolean => address === undefined || addresses.includes(address);
  const hosts: Json[] = spec.subnets
    ? subnets.filter(isPublic).flatMap((subnet) => subnet.spec.hosts.filter((host: Json) => offered([host.address])))
    : offered(spec.addresses ?? [spec.host])
      ? (spec.hosts ?? [spec])
      : [];
  return hosts.map(({ httpUpdaterURL }) => httpUpdaterURL);
}

/** The listener port that the Service's annotation or the config's policy leaves no choice about. */
export function dictatedPort(service: Json, { spec }: Json, servicePort: number): number | undefined {
  const asked = portAsked(service);
  if (asked?.servicePort === servicePort) return asked.port;
  return spec.portPolicy === 'Service' ? servicePort : undefined;
}

export function inRange({ spec: { portRange } }: Json, port: number): boolean {
  return !portRange || (portRange.low <= port && port <= portRange.high);
}

export function allowsPort(service: Json, config: Json, servicePort: number, port: number): boolean {
  return inRange(config, port) && (dictatedPort(service, config, servicePort) ?? port) === port;
}
