/** Why one port of one Service may have moved or closed. Each cause is a fact of the world, and none is the controller's word. */

import { CONFIGS, ENDPOINT_SLICES, LOAD_BALANCERS, NODES, SERVICES, SUBNETS } from '../../../src/core/kinds.ts';
import { WATCH_ENDPOINTS_LABEL } from '../../../src/core/names.ts';
import { keyOf } from '../../../src/core/objects/metadata.ts';
import type { Json } from '../../support/kube-api.ts';
import type { Host, LiveListener } from '../hosts.ts';
import { CONFIG_FORMS } from '../objects.ts';
import {
  addressAsked,
  addressesShown,
  configNamed,
  describeSocket,
  familiesOf,
  familyOf,
  hasPort,
  isEligible,
  isLocal,
  nodesWithPods,
  portAsked,
  type Socket,
  sharingKeyOf,
  shows,
  socketsRecorded,
  socketsShown,
  wantsBalancer,
} from '../reading.ts';
import type { World } from '../world.ts';
import { Adoptions } from './adoptions.ts';
import { History } from './history.ts';
import { Losses } from './losses.ts';
import { allowsPort, configKey, configOf, hostsOf, isPublic, isUsable } from './offers.ts';

const isIn = (pool: string, address: string | undefined): boolean =>
  CONFIG_FORMS[pool].some(({ addresses }) => addresses?.includes(address));
const entryFor = ({ metadata }: Json, socket: Socket): string => `${metadata.uid} ${describeSocket(socket)}`;

export class Excuses {
  readonly history: History;
  readonly losses: Losses;
  readonly adoptions: Adoptions;
  /** By `key socket`, the Service's ports that it has served since all was last settled, the latest last. */
  readonly #servicePorts = new Map<string, number[]>();
  readonly #portsByNodePort = new Map<number, number>();
  /** By UID. */
  readonly #configsEverNamed = new Map<string, Set<string>>();
  /** By `uid socket`, the causes that the history does not show: a restore, and moves that still wait for a usable config. */
  #noted = new Map<string, string | undefined>();
  readonly #changedKey = new Set<string>();
  #defaultWasAway = false;

  constructor(private readonly world: World) {
    this.history = new History(world.api);
    this.losses = new Losses(world);
    this.adoptions = new Adoptions(world.api);
    world.api.subscribers.add(({ kind, object, before, by }) => {
      if (kind === SERVICES && by === 'restore') this.#noteRestored(before, object);
      if (kind === CONFIGS) this.#defaultWasAway ||= !isUsable(world.api.get(CONFIGS, configKey('main')));
      if (kind === SERVICES && before && sharingKeyOf(before) !== sharingKeyOf(object))
        this.#changedKey.add(object.metadata.uid);
      if (kind === SERVICES && by === 'user') this.#noteService(object);
      if (kind === LOAD_BALANCERS) this.#noteLoadBalancer(object);
    });
  }

  settled(): void {
    const { api } = this.world;
    const hasConfig = (service: Json): boolean =>
      isUsable(configOf(this.world, service)) && isUsable(api.get(CONFIGS, configKey(configNamed(service) ?? 'main')));
    const waiting = api.all(SERVICES).filter((service) => !hasConfig(service));
    this.#noted = new Map(
      waiting.flatMap((service) =>
        socketsShown(service).map((socket) => [entryFor(service, socket), this.whyMoved(service, socket)]),
      ),
    );
    this.history.forget();
    this.losses.settled(hasConfig);
    for (const [entry, ports] of this.#servicePorts) this.#servicePorts.set(entry, ports.slice(-1));
  }

  noteListener(listener: LiveListener): void {
    const { service, servicePort, targets } = listener;
    this.#noteServicePort(service, listener, servicePort ?? this.#portsByNodePort.get(targets[0]?.port ?? 0));
  }

  servicePortsAt(key: string, socket: Socket): number[] {
    return this.#servicePorts.get(`${key} ${describeSocket(socket)}`) ?? [];
  }

  /** A Service that names no config stays with its last one while there is no default, or if no store saw it name one. */
  configsOf(service: Json): string[] {
    const named = configNamed(service);
    if (named) return [named];
    const sticks = this.#defaultWasAway || this.world.process.storeId > 0 || this.adoptions.has(service);
    const former = sticks ? (this.#configsEverNamed.get(service.metadata.uid) ?? []) : [];
    const { api } = this.world;
    // It goes to the pool that has the address that it asks for or shows, or that a Service with its key shows.
    const key = sharingKeyOf(service);
    const partners = api.all(SERVICES).filter((other) => key && sharingKeyOf(other) === key);
    const addresses = [addressAsked(service), ...[service, ...partners].flatMap((one) => this.#addressesOf(one))];
    const pools = Object.keys(CONFIG_FORMS).filter((name) => addresses.some((address) => isIn(name, address)));
    // Detached, the address of a partner whose listeners are closed shows nowhere.
    const ofPartners = this.world.detached ? partners.flatMap((one) => configNamed(one) ?? []) : [];
    return ['main', ...former, ...pools, ...ofPartners];
  }

  /** Such a Service keeps an address that it shares for as long as no other is free. */
  changedKey(service: Json): boolean {
    return this.#changedKey.has(service.metadata.uid);
  }

  /** What may have taken the socket from the Service or, given a host, from the Service on that host. */
  whyMoved(service: Json, socket: Socket, host?: Host): string | undefined {
    const { uid } = service.metadata;
    const versions = this.#versionsOf(service);
    if (!versions.every(wantsBalancer)) return 'the Service was deleted, or changed its type';
    if (this.losses.lostEveryRecordOf(uid, socket)) return 'every record of the claim was lost';
    if (this.changedKey(service) && isIn('keyed', socket.address)) return 'its sharing key changed';
    const subnets = this.history.all(SUBNETS).flatMap((states) => (states.every(isPublic) ? states[0] : []));
    for (const version of versions) {
      const configs = this.#configsAt(version, socket.address);
      for (const servicePort of this.servicePortsAt(keyOf(service.metadata), socket)) {
        const cause = whyUnwanted(version, socket, servicePort);
        if (cause) return cause;
        if (configs.some((config) => isUsable(config) && !allowsPort(version, config, servicePort, socket.port)))
          return 'its config does not allow the port';
      }
      const cause = whyAddressMoved(version, configs.filter(isUsable), subnets, socket.address, host);
      if (cause) return cause;
    }
    return this.#noted.get(entryFor(service, socket));
  }

  /** The same for an address that is shown with no ports, as another controller left it. */
  whyAddressMoved(service: Json, address: string): string | undefined {
    return this.whyMoved(service, { address, port: 0, protocol: 'TCP' });
  }

  /** What may have closed a listener while its claim stands. */
  whyClosed(service: Json, host: Host): string | undefined {
    const versions = this.#versionsOf(service).filter(Boolean);
    if (host.plain && versions.some((one) => one.spec.loadBalancerSourceRanges && !this.adoptions.isUnedited(one)))
      return 'a plain updater cannot enforce source ranges';
    const mayBeOut = (name: string): boolean => !this.history.versionsOf(NODES, name).every(isEligible);
    if (this.history.all(NODES).every((states) => !states.every(isEligible))) return 'no node was eligible';
    if (!versions.some(isLocal)) return undefined;
    const isOwn = (slice: Json): boolean => slice?.metadata.ownerReferences[0].uid === service.metadata.uid;
    const slices = this.history.all(ENDPOINT_SLICES).filter((states) => states.some(isOwn));
    const hadNoPod = slices.length === 0 || slices.flat().some((slice) => nodesWithPods(slice).every(mayBeOut));
    return hadNoPod ? 'no eligible node had a pod' : undefined;
  }

  /** Why the pods of a Service that kitelb has only just taken up may be hidden from it. */
  whyUnseen(service: Json): string | undefined {
    const lacksLabel = (slice: Json): boolean =>
      slice?.metadata.ownerReferences[0].uid === service.metadata.uid && !slice.metadata.labels[WATCH_ENDPOINTS_LABEL];
    const isHidden =
      this.#versionsOf(service).filter(Boolean).some(isLocal) &&
      this.history.all(ENDPOINT_SLICES).flat().some(lacksLabel);
    return isHidden ? 'its slice did not have the label yet' : undefined;
  }

  /** Detached, only the hosts tell. */
  #addressesOf(service: Json): string[] {
    const held = this.world.everyHost.flatMap(({ listeners, reservations }) => [...listeners, ...reservations]);
    const own = held.filter(({ uid }) => uid === service.metadata.uid);
    return [...addressesShown(service), ...own.map(({ address }) => address)];
  }

  /** The versions of the configs that may decide whether the Service keeps the address. */
  #configsAt(service: Json, address: string): Json[] {
    const subnets = this.history.all(SUBNETS).flat();
    const offers = (config: Json): boolean => config && hostsOf(config, subnets, address).length > 0;
    const ofName = (name: string): Json[] => this.history.versionsOf(CONFIGS, configKey(name));
    // One that has never named a config stays with the pool that it has its address from.
    const isPool = (versions: Json[]): boolean => versions.some((config) => config?.spec.addresses && offers(config));
    const pools = this.#configsEverNamed.has(service.metadata.uid) ? [] : this.history.all(CONFIGS).filter(isPool);
    return (pools.length > 0 ? pools : this.configsOf(service).map(ofName)).flat();
  }

  /** Those of this very Service, and what came after it under its name. */
  #versionsOf({ metadata }: Json): Json[] {
    const versions = this.history.versionsOf(SERVICES, keyOf(metadata));
    const own = versions.map((version) => (version?.metadata.uid === metadata.uid ? version : undefined));
    return own.slice(Math.max(0, own.findIndex(Boolean)));
  }

  #noteRestored(...versions: Json[]): void {
    for (const one of versions) {
      const differing = socketsShown(one).filter((socket) => !versions.every((other) => shows(other, socket)));
      for (const socket of differing) this.#noted.set(entryFor(one, socket), 'a restore brought back another status');
    }
  }

  #noteService(service: Json): void {
    const { uid } = service.metadata;
    for (const { port, nodePort } of service.spec.ports) this.#portsByNodePort.set(nodePort, port);
    const named = configNamed(service);
    if (named) this.#configsEverNamed.set(uid, (this.#configsEverNamed.get(uid) ?? new Set()).add(named));
  }

  #noteLoadBalancer(object: Json): void {
    const key = keyOf(object.metadata);
    for (const socket of socketsRecorded(object)) this.#noteServicePort(key, socket, socket.servicePort);
  }

  #noteServicePort(key: string, socket: Socket, servicePort: number | undefined): void {
    const known = this.servicePortsAt(key, socket);
    if (servicePort === undefined || known.at(-1) === servicePort) return;
    this.#servicePorts.set(`${key} ${describeSocket(socket)}`, [...known, servicePort]);
  }
}

function whyUnwanted(service: Json, { port, protocol }: Socket, servicePort: number): string | undefined {
  if (!hasPort(service, servicePort, protocol)) return 'the Service dropped the port';
  const asked = portAsked(service);
  return asked?.port === port && asked.servicePort !== servicePort ? 'another of its ports asks for it' : undefined;
}

function whyAddressMoved(
  service: Json,
  configs: Json[],
  subnets: Json[],
  address: string,
  host?: Host,
): string | undefined {
  if (!familiesOf(service).includes(familyOf(address))) return 'the Service dropped the family';
  if (familyOf(address) === 'IPv4' && (addressAsked(service) ?? address) !== address)
    return 'it asks for another address';
  const offers = configs.map((config) => hostsOf(config, subnets, address));
  if (offers.some((hosts) => hosts.length === 0)) return 'its config does not offer the address';
  return host && offers.some((hosts) => !hosts.includes(host.name)) ? 'its config does not list the host' : undefined;
}
