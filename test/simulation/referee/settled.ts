/** The state that a healed world must reach. What the controller says of itself can accuse it, and never excuses it. */

import { CONFIGS, LOAD_BALANCERS, SERVICES, SUBNETS } from '../../../src/core/kinds.ts';
import { SERVICE_FINALIZER } from '../../../src/core/names.ts';
import { keyOf } from '../../../src/core/objects/metadata.ts';
import type { Json } from '../../support/kube-api.ts';
import type { Host, LiveListener } from '../hosts.ts';
import {
  addressAsked,
  addressesShown,
  conditionOf,
  configNamed,
  describeSocket,
  familiesOf,
  familyOf,
  type Socket,
  sameSocket,
  sharingKeyOf,
  shows,
  socketsShown,
  wantsBalancer,
} from '../reading.ts';
import type { World } from '../world.ts';
import type { Excuses } from './excuses.ts';
import { allowsPort, configKey, configOf, hostsOf, isUsable } from './offers.ts';
import { familiesDue, whyNoRoom } from './room.ts';
import { targetsDue } from './targets.ts';

const PASSING_REASONS = ['Provisioning', 'UpdaterUnreachable', 'Rejected', 'Withdrawing', 'DeleteLoadBalancerFailed'];

export class Audit {
  constructor(
    private readonly world: World,
    private readonly excuses: Excuses,
  ) {}

  *complaints(): Generator<string> {
    const { api, everyHost, detached } = this.world;
    for (const host of everyHost) {
      for (const listener of [...host.listeners, ...host.reservations]) {
        const complaint = this.#whyWrong(host, listener);
        if (complaint) yield `${host.name} has ${describeSocket(listener)} for ${listener.service}, ${complaint}`;
      }
    }
    for (const service of api.all(SERVICES)) {
      const complaint = wantsBalancer(service) ? this.#whyUnserved(service) : this.#whyUnreleased(service);
      if (complaint) yield `${keyOf(service.metadata)} ${complaint}`;
    }
    for (const { metadata } of api.all(LOAD_BALANCERS)) {
      const owner = api.get(SERVICES, keyOf(metadata))?.metadata.uid;
      if (owner !== metadata.ownerReferences[0].uid)
        yield `the LoadBalancer ${keyOf(metadata)} has outlived its Service`;
    }
    const { services, updaters, feeds } = this.world.process.controller.status();
    for (const { name, error } of feeds)
      if (error && !['admission', 'audit'].includes(name)) yield `reading ${name} still fails: ${error}`;
    for (const { urls, error } of updaters) if (error) yield `${urls} still fails: ${error}`;
    for (const { service, phase, problems } of detached ? services : []) {
      if (!api.get(SERVICES, service)) yield `${service} is gone, and still ${phase}`;
      if (problems.some(({ reason }) => PASSING_REASONS.includes(reason))) yield `${service} still waits`;
    }
  }

  #whyWrong(host: Host, listener: LiveListener): string | undefined {
    const { api, detached, lan } = this.world;
    const { losses } = this.excuses;
    if (losses.isOutOfReach(host) || losses.isForgotten(listener)) return undefined;
    const service = api.get(SERVICES, listener.service);
    if (!wantsBalancer(service) || (listener.uid ?? service.metadata.uid) !== service.metadata.uid)
      return 'which is gone';
    if (this.#isLeftAsFound(service)) return undefined;
    // The host keeps probing an address that is asked for, to learn when the other machine has gone.
    const isProbed =
      lan.strangers.has(listener.address) && api.all(SERVICES).map(addressAsked).includes(listener.address);
    if (!detached && !isProbed && !losses.isHeldOutOfReach(listener.address) && !shows(service, listener))
      return 'which does not show it';
    const due = this.#targetsDue(service, listener);
    if (host.reservations.includes(listener)) return due.length > 0 ? 'reserved, though it has targets' : undefined;

    const asksForRanges = service.spec.loadBalancerSourceRanges !== undefined;
    const letOff = host.plain && this.excuses.adoptions.mayBeUnedited(service);
    if (listener.restricted !== asksForRanges && !letOff) return 'with the wrong source ranges';
    const hosts = listener.targets.map((target) => target.host).sort();
    if (`${hosts}` !== `${due}`) return `with the targets ${hosts} and not ${due}`;
    const isOwn = ({ nodePort, protocol }: Json): boolean =>
      protocol === listener.protocol && listener.targets.every(({ port }) => port === nodePort);
    return service.spec.ports.some(isOwn) ? undefined : 'with a NodePort that is not its own';
  }

  /** PaperLB never read the exclusion label, so what was adopted from it may serve on where every node has it. */
  #targetsDue(service: Json, { address, targets }: LiveListener): string[] {
    const family = familiesOf(service).includes(familyOf(address)) ? familyOf(address) : 'IPv4';
    const due = targetsDue(this.world.api, service, family);
    const lenient = due.length === 0 && targets.length > 0 && this.excuses.adoptions.mayBeUnedited(service);
    return lenient ? targetsDue(this.world.api, service, family, Boolean) : due;
  }

  /** With neither a stored claim nor a config to check the other records against, rule 4 leaves everything as it is. */
  #isLeftAsFound(service: Json): boolean {
    return this.excuses.losses.unrecovered.has(service.metadata.uid) && !isUsable(configOf(this.world, service));
  }

  #whyUnserved(service: Json): string | undefined {
    const { api, detached } = this.world;
    if (this.#isLeftAsFound(service)) return undefined;
    const configs = this.excuses.configsOf(service).map((name) => api.get(CONFIGS, configKey(name)));
    const isForeign = (address: string): boolean =>
      !api.all(CONFIGS).some((config) => isUsable(config) && hostsOf(config, api.all(SUBNETS), address).length > 0);
    const marked = service.metadata.finalizers?.includes(SERVICE_FINALIZER);
    // Rule 10.
    if (!marked && !configNamed(service) && (!configs[0] || addressesShown(service).some(isForeign))) return undefined;
    const complaints = configs.map((config) => (isUsable(config) ? this.#whyNotAsAsked(service, config) : undefined));
    if (complaints.every(Boolean)) return complaints[0];
    if (detached) return undefined;
    return marked ? (this.#whyShared(service) ?? this.#whyMisreported(service)) : 'has no finalizer';
  }

  /** Each port must be on a socket that the config allows, on each of its hosts, unless there is no room. */
  #whyNotAsAsked(service: Json, config: Json): string | undefined {
    const { api, detached, everyHost } = this.world;
    const key = keyOf(service.metadata);
    const own = (host: Host): LiveListener[] => host.listeners.filter((listener) => listener.service === key);
    const hostsAt = (address?: string): Host[] =>
      everyHost.filter(({ name }) => hostsOf(config, api.all(SUBNETS), address).includes(name));
    const sockets = detached ? everyHost.flatMap(own) : socketsShown(service);
    const serves = (socket: Socket, { port, protocol }: Json): boolean =>
      socket.protocol === protocol &&
      this.excuses.servicePortsAt(key, socket).includes(port) &&
      allowsPort(service, config, port, socket.port) &&
      hostsAt(socket.address).length > 0 &&
      (familyOf(socket.address) === 'IPv6' || (addressAsked(service) ?? socket.address) === socket.address);
    const isServed = (port: Json): boolean =>
      familiesDue(service, config).every((family) =>
        sockets.some((at) => familyOf(at.address) === family && serves(at, port)),
      );
    const missing: Json[] = service.spec.ports.filter((port: Json) => !isServed(port));
    if (whyNoRoom(this.world, service, config, missing) && missing.length > 0) return undefined;

    const hasTargets = targetsDue(api, service).length > 0;
    const refuses = (host: Host): boolean => host.plain && service.spec.loadBalancerSourceRanges !== undefined;
    if (missing.length > 0) {
      const waitsForTargets = detached || (sockets.length > 0 && hostsAt().some((host) => !host.can('reservations')));
      // Such a port was published unasked, and then stays where it is.
      const isRefused = (host: Host): boolean =>
        !host.can('reservations') && host.refused.some(({ name }) => name.startsWith(key.replace('/', '_')));
      const wasUnasked = detached && hostsAt().some(isRefused);
      const hidden =
        wasUnasked || this.#standsBy(service) || hostsAt().some(refuses) || (!hasTargets && waitsForTargets);
      return hidden ? undefined : `lacks its port ${missing[0].port}/${missing[0].protocol}, with room to spare`;
    }
    for (const socket of hasTargets ? sockets : []) {
      const isTaken = (host: Host): boolean =>
        host.foreignPort === socket.port ||
        [...host.listeners, ...host.reservations].some(
          ({ port, service: holder }) => port === socket.port && holder !== key,
        );
      const lacking = hostsAt(socket.address).find(
        (host) => !own(host).some((at) => sameSocket(at, socket)) && !refuses(host) && !isTaken(host),
      );
      if (lacking) return `has ${describeSocket(socket)}, where nothing listens on ${lacking.name}`;
    }
    return undefined;
  }

  #standsBy({ metadata }: Json): boolean {
    return this.world.everyHost
      .flatMap(({ listeners, reservations }) => [...listeners, ...reservations])
      .some(({ uid, address }) => uid === metadata.uid && this.excuses.losses.isHeldOutOfReach(address));
  }

  #whyShared(service: Json): string | undefined {
    const { api } = this.world;
    const keyed = api.get(CONFIGS, configKey('keyed'));
    for (const other of api.all(SERVICES)) {
      if (other === service || !wantsBalancer(other) || this.#isLeftAsFound(other)) continue;
      const socket = socketsShown(service).find((shown) => shows(other, shown));
      if (socket) return `shows ${describeSocket(socket)}, as ${keyOf(other.metadata)} does (rule 1)`;
      const address = addressesShown(service).find(
        (one) => keyed?.spec.addresses.includes(one) && addressesShown(other).includes(one),
      );
      const agreed = sharingKeyOf(service) !== undefined && sharingKeyOf(service) === sharingKeyOf(other);
      if (address && !agreed && !this.excuses.changedKey(service) && !this.excuses.changedKey(other))
        return `shares ${address} with ${keyOf(other.metadata)}, with no key in common`;
    }
    return undefined;
  }

  /** Rule 14. */
  #whyMisreported(service: Json): string | undefined {
    const { api, everyHost, lan } = this.world;
    const key = keyOf(service.metadata);
    const [ready, degraded] = ['LoadBalancerReady', 'LoadBalancerDegraded'].map((type) => conditionOf(service, type));
    if (!ready) return 'has no condition';
    const trouble = ready.status === 'True' ? degraded.reason : ready.reason;
    if (PASSING_REASONS.includes(trouble) && !this.#standsBy(service)) return `is still ${trouble}`;
    const shown = socketsShown(service);
    const { losses } = this.excuses;
    const isClaimed = shown.some((socket) => !losses.lostEveryRecordOf(service.metadata.uid, socket));
    if (isClaimed && api.get(LOAD_BALANCERS, key)?.status?.phase !== 'READY') return 'has no READY LoadBalancer';
    const isOwn = (listener: LiveListener): boolean => listener.service === key && !losses.isForgotten(listener);
    const listeners = everyHost
      .filter((host) => !losses.isOutOfReach(host))
      .flatMap((host) => host.listeners)
      .filter(isOwn);
    const live = shown.filter((socket) => listeners.some((listener) => sameSocket(listener, socket)));
    if (ready.status === 'True' && live.length === 0) return 'is Ready, and nothing listens (rule 14)';
    const answers = ({ address }: Socket): boolean => !lan.strangers.has(address) && !losses.isHeldOutOfReach(address);
    if (ready.status !== 'True' && live.some(answers)) return `listens, and is not Ready but ${ready.reason}`;
    const isLive = ({ port, protocol }: Json): boolean =>
      live.some((socket) => socket.protocol === protocol && this.excuses.servicePortsAt(key, socket).includes(port));
    const healthy = ready.status === 'True' && degraded.status === 'False';
    return healthy && !service.spec.ports.every(isLive) ? 'is healthy without all of its ports (rule 14)' : undefined;
  }

  #whyUnreleased({ metadata, status }: Json): string | undefined {
    if (metadata.finalizers?.length) return 'still has the finalizer';
    if (status?.conditions?.length) return 'still has conditions';
    return this.world.api.get(LOAD_BALANCERS, keyOf(metadata)) && 'still has a LoadBalancer';
  }
}
