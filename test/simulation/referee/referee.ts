/** Checks the rules at every write that lands, on what users can see: Service statuses and the hosts' listeners. */

import { NODES, SERVICES } from '../../../src/core/kinds.ts';
import { keyOf } from '../../../src/core/objects/metadata.ts';
import type { Json } from '../../support/kube-api.ts';
import type { Commit } from '../etcd.ts';
import type { Host, LiveListener } from '../hosts.ts';
import type { Call } from '../network.ts';
import { isPooled, WIDE_ADDRESS } from '../objects.ts';
import {
  addressesShown,
  conditionOf,
  describeSocket,
  isReady,
  type Socket,
  shows,
  socketsShown,
  wantsBalancer,
} from '../reading.ts';
import type { World } from '../world.ts';
import { Excuses } from './excuses.ts';

const TRACED_MAX = 24;

const describe = (listener: LiveListener): string => `${listener.service} ${describeSocket(listener)}`;

export class Referee {
  readonly excuses: Excuses;
  /** `key socket`, for all that any updater ever accepted. */
  readonly #accepted = new Set<string>();
  /** The same for what was live when all was last settled. A detached controller writes no status to go by. */
  #established = new Set<string>();

  constructor(private readonly world: World) {
    this.excuses = new Excuses(world);
    world.api.subscribers.add((commit) => this.#checkStatus(commit));
    for (const host of world.everyHost) host.subscribers.add((call, before) => this.#checkHost(host, call, before));
  }

  /** From here on, only a new cause excuses a move. */
  settled(): void {
    const listeners = this.world.everyHost.flatMap((host) => host.listeners);
    this.#noteAccepted(listeners);
    this.#established = new Set(
      listeners.filter(({ address }) => !this.world.lan.strangers.has(address)).map(describe),
    );
    this.excuses.settled();
  }

  #checkStatus({ kind, type, object, before, by }: Commit): void {
    if (kind !== SERVICES || by !== 'controller') return;
    const key = keyOf(object.metadata);
    if (object.spec.loadBalancerClass) throw new Error(`rule 10: ${key}, of another class, was written to`);
    if (type === 'DELETED' || addressesShown(object).includes(WIDE_ADDRESS)) return;
    const [was, is] = [before, object].map((one) => new Map(socketsShown(one).map((at) => [describeSocket(at), at])));
    const reasons = object.status?.conditions?.map(({ reason }: Json) => reason) ?? '';
    const why = conditionOf(object, 'LoadBalancerReady');
    const shown = is?.size ? [...is.keys()] : addressesShown(object);
    this.world.note(
      `  ${key} shows [${shown.slice(0, TRACED_MAX)}] ${reasons} ${why?.status === 'False' ? why.message : ''}`,
    );

    for (const [name, socket] of was ?? []) {
      if (!is?.has(name)) this.#require(this.excuses.whyMoved(object, socket), `rule 2: ${key} lost ${name}`);
    }
    for (const [name, socket] of is ?? []) if (!was?.has(name)) this.#checkNewSocket(object, socket);
    const [hadAddresses, hasAddresses] = [addressesShown(before), addressesShown(object)];
    for (const address of was?.size ? [] : hadAddresses.filter((one) => isPooled(one) && !hasAddresses.includes(one))) {
      this.#require(this.excuses.whyAddressMoved(object, address), `rule 15: ${key} lost its address ${address}`);
    }
    for (const address of hasAddresses) if (!hadAddresses.includes(address)) this.#checkNewAddress(key, address);
  }

  #checkNewSocket(service: Json, socket: Socket): void {
    const key = keyOf(service.metadata);
    const claim = `${key} shows ${describeSocket(socket)}`;
    if (!this.#accepted.has(`${key} ${describeSocket(socket)}`)) {
      const unable = this.world.everyHost.filter((host) => !host.can('reservations'));
      const cause = unable
        .map((host) => this.excuses.whyClosed(service, host) ?? this.excuses.whyUnseen(service))
        .find(Boolean);
      this.#require(cause && `it cannot be reserved, and ${cause}`, `rule 3: ${claim}, which no updater accepted`);
    }
    const rival = this.#holderOf(socket, key);
    if (rival) this.#require(this.excuses.whyMoved(service, socket), `rule 1: ${claim}, as ${rival} does`);
  }

  #checkNewAddress(key: string, address: string): void {
    if (this.world.lan.strangers.has(address))
      throw new Error(`rule 15: ${key} shows ${address}, for which another machine answers`);
    const isForeign = (version: Json): boolean =>
      version?.spec.loadBalancerClass && addressesShown(version).includes(address);
    const [other] = this.excuses.history.all(SERVICES).find((versions) => versions.every(isForeign)) ?? [];
    if (other) throw new Error(`rule 15: ${key} was given ${address}, which ${keyOf(other.metadata)} shows`);
  }

  #checkHost(host: Host, call: Call, before: LiveListener[]): void {
    const { losses } = this.excuses;
    const held = [...host.listeners, ...host.reservations];
    if (host.listeners !== before) {
      const reserved = host.reservations.map((one) => `${describe(one)} reserved`);
      const refused = host.refused.map(({ name, message }) => `${name} refused (${message})`);
      this.world.note(
        `  ${host.name} has ${[...host.listeners.map(describe), ...reserved, ...refused].slice(0, TRACED_MAX).join(', ')}`,
      );
    }
    if (host.plain) losses.noteWrite(call);
    else losses.review();
    this.#noteAccepted(held);
    const [was, is] = [new Set(before.map(describe)), new Set(host.listeners.map(describe))];
    for (const listener of host.listeners) {
      if (listener.targets.length === 0 || listener.targets.some(({ port }) => !port))
        throw new Error(`rule 5: ${describe(listener)} has no targets, or port 0`);
    }
    if (losses.cameLate(call)) return;
    for (const listener of host.listeners) if (!was.has(describe(listener))) this.#checkNewListener(host, listener);
    for (const listener of before) if (!is.has(describe(listener))) this.#checkWithdrawal(host, listener);
  }

  #checkNewListener(host: Host, listener: LiveListener): void {
    const { losses } = this.excuses;
    const clashes = (other: LiveListener): boolean =>
      other !== listener && other.port === listener.port && other.protocol === listener.protocol;
    // A kitelb updater refuses such a pair itself.
    const sharer = (host.plain ? host.listeners : []).find(
      (other) => clashes(other) && !losses.cameLate(other.post) && !losses.isForgotten(other),
    );
    const rival = sharer?.service ?? this.#holderOf(listener, listener.service);
    if (rival) throw new Error(`rule 1: ${host.name} gives ${describe(listener)} what ${rival} holds`);
  }

  #checkWithdrawal(host: Host, listener: LiveListener): void {
    const { api, detached } = this.world;
    const service = api.get(SERVICES, listener.service);
    if (!service || (listener.uid ?? service.metadata.uid) !== service.metadata.uid) return;
    if (!(detached ? this.#established.has(describe(listener)) : shows(service, listener))) return;
    const cause = this.excuses.whyMoved(service, listener, host) ?? this.excuses.whyClosed(service, host);
    const rule = api.all(NODES).some(isReady) ? 'rule 4:' : 'rule 5: with no node Ready,';
    this.#require(cause, `${rule} ${describe(listener)} was withdrawn from ${host.name}`);
  }

  /** Another Service whose status shows the socket, and has no reason to be out of date. */
  #holderOf(socket: Socket, except: string): string | undefined {
    const holds = (service: Json): boolean =>
      keyOf(service.metadata) !== except &&
      wantsBalancer(service) &&
      shows(service, socket) &&
      !this.excuses.whyMoved(service, socket);
    const holder = this.world.api.all(SERVICES).find(holds);
    return holder && keyOf(holder.metadata);
  }

  #noteAccepted(listeners: LiveListener[]): void {
    for (const listener of listeners) {
      this.#accepted.add(describe(listener));
      this.excuses.noteListener(listener);
    }
  }

  #require(cause: string | undefined, breach: string): void {
    if (!cause) throw new Error(`${breach}, and nothing forced that`);
    this.world.note(`  excused (${breach}): ${cause}`);
  }
}
