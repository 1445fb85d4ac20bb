/** Whether a config has room for a Service. Where the answer would hang on the planner's choices, it is no. */

import { LOAD_BALANCERS, SERVICES, SUBNETS } from '../../../src/core/kinds.ts';
import { keyOf } from '../../../src/core/objects/metadata.ts';
import type { Json } from '../../support/kube-api.ts';
import { isPooled } from '../objects.ts';
import {
  addressAsked,
  addressesShown,
  configNamed,
  familiesOf,
  familyOf,
  portAsked,
  type Socket,
  sharingKeyOf,
  socketsRecorded,
  socketsShown,
  wantsBalancer,
} from '../reading.ts';
import type { World } from '../world.ts';
import { dictatedPort, hostsOf, inRange } from './offers.ts';

/** The families that the Service is due an address of. */
export function familiesDue(service: Json, { spec }: Json): string[] {
  const offered = (family: string): boolean => spec.addresses?.some((address: string) => familyOf(address) === family);
  return spec.addresses ? familiesOf(service).filter(offered) : ['IPv4'];
}

/** What keeps the Service from having all of its ports. `missing` are those that it does not have as it should. */
export function whyNoRoom(world: World, service: Json, config: Json, missing: Json[]): string | undefined {
  const asked = portAsked(service);
  const { ports, ipFamilyPolicy } = service.spec;
  if (asked && !ports.some(({ port }: Json) => port === asked.servicePort)) return 'it asks for a port that it lacks';
  if (asked && !inRange(config, asked.port)) return 'it asks for a port outside the range';
  const hosts = hostsOf(config, world.api.all(SUBNETS), addressAsked(service));
  if (hosts.length === 0) return 'no host offers what it asks for';
  if (config.spec.addresses && ipFamilyPolicy === 'RequireDualStack' && familiesDue(service, config).length < 2)
    return 'the pool lacks a family';

  const taken = socketsTaken(world, service, hosts);
  const hidden = hiddenClaims(world, service, config, hosts);
  if (config.spec.addresses)
    return hidden > 0 ? 'a closed Service may hold it' : whyPoolIsFull(world, service, config, taken);
  const { low, high } = config.spec.portRange;
  const isFree = (port: number): boolean => !taken.some((socket) => socket.port === port);
  if (asked && (hidden > 0 || !isFree(asked.port))) return 'the port that it asks for is taken';
  const own = socketsOf(world, service);
  const free = Array.from({ length: high - low + 1 }, (_, at) => low + at).filter(
    (port) => isFree(port) && !own.some((socket) => socket.port === port),
  );
  return free.length < missing.length + hidden ? 'the range is full' : undefined;
}

function whyPoolIsFull(world: World, service: Json, config: Json, taken: Socket[]): string | undefined {
  const pool: string[] = config.spec.addresses;
  const others = world.api.all(SERVICES).filter((other) => other !== service);
  const key = sharingKeyOf(service);
  const holds = (other: Json, address: string): boolean =>
    addressesShown(other).includes(address) || socketsOf(world, other).some((socket) => socket.address === address);
  const excludes = (other: Json): boolean =>
    !wantsBalancer(other) ||
    socketsShown(other).length === 0 ||
    (config.spec.addressSharing === 'ByKey' && (!key || sharingKeyOf(other) !== key));
  const fits = (address: string): boolean =>
    !world.lan.strangers.has(address) &&
    !others.some((other) => holds(other, address) && excludes(other)) &&
    service.spec.ports.every(({ port, protocol }: Json) => {
      const wanted = dictatedPort(service, config, port);
      const covers = (socket: Socket): boolean => socket.address === address || socket.address === '*';
      return !taken.some((socket) => covers(socket) && socket.port === wanted && socket.protocol === protocol);
    });
  const partners =
    config.spec.addressSharing === 'ByKey' && key ? others.filter((other) => sharingKeyOf(other) === key) : [];
  for (const family of familiesDue(service, config)) {
    const offered = pool.filter((address) => familyOf(address) === family);
    const asked = offered.filter((address) => address === addressAsked(service));
    const bound = offered.filter((address) => [service, ...partners].some((one) => holds(one, address)));
    const hasRoom = asked.length + bound.length > 0 ? [...asked, ...bound].every(fits) : offered.some(fits);
    if (!hasRoom) return `no ${family} address that it may take has room`;
  }
  return undefined;
}

/** What the Service shows, has on a host, or has recorded in its LoadBalancer object. */
function socketsOf({ api, everyHost }: World, service: Json): Socket[] {
  const key = keyOf(service.metadata);
  const onHosts = everyHost.flatMap(({ listeners, reservations }) => [...listeners, ...reservations]);
  const recorded = socketsRecorded(api.get(LOAD_BALANCERS, key));
  return [...socketsShown(service), ...recorded, ...onHosts.filter((listener) => listener.service === key)];
}

/** What others hold on these hosts. `*` stands for every address of a host, where a listener binds none. */
function socketsTaken(world: World, service: Json, hostNames: string[]): Socket[] {
  const key = keyOf(service.metadata);
  const hosts = world.everyHost.filter(({ name }) => hostNames.includes(name));
  const elsewhere = world.everyHost.filter((host) => !hosts.includes(host)).map(({ address }) => address);
  const held = [
    ...world.api.all(SERVICES).flatMap((other) => (other === service ? [] : socketsOf(world, other))),
    ...hosts.flatMap(({ listeners }) => listeners.filter((listener) => listener.service !== key)),
  ].filter(({ address }) => !elsewhere.includes(address));
  const foreign = hosts.flatMap(({ foreignPort: port = 0 }) =>
    ['TCP', 'UDP'].map((protocol) => ({ address: '*', port, protocol })),
  );
  return [
    ...foreign,
    ...held.map(({ address, port, protocol }) => ({ address: isPooled(address) ? address : '*', port, protocol })),
  ];
}

/** A detached controller records nothing, so the claim of a Service whose listeners are closed cannot be seen. */
function hiddenClaims(world: World, service: Json, config: Json, hostNames: string[]): number {
  const others = world.detached
    ? world.api.all(SERVICES).filter((other) => other !== service && wantsBalancer(other))
    : [];
  const hosts = world.everyHost.filter(({ name }) => hostNames.includes(name));
  const isMovingHere = (other: Json): boolean =>
    (configNamed(other) ?? 'main') === config.metadata.name &&
    hosts.some(
      (host) => !host.can('reservations') && !host.listeners.some((one) => one.service === keyOf(other.metadata)),
    );
  const isHidden = (other: Json): boolean => socketsOf(world, other).length === 0 || isMovingHere(other);
  return others.filter(isHidden).reduce((sum, other) => sum + other.spec.ports.length, 0);
}
