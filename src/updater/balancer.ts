import { join } from 'node:path';
import type { Log } from '../protocol/log.ts';
import { addressesOverlap } from '../protocol/sockets.ts';
import type { Capability, Rejection } from '../protocol/whole-state.ts';
import { unsupportedMessage } from './capabilities.ts';
import type { Driver, DriverListener, Failure } from './driver.ts';
import { type Entry, isReservation } from './entries.ts';
import { InheritedConfig } from './first-release.ts';
import { HeldSockets } from './held-sockets.ts';
import {
  addressesOffHost,
  bindFailure,
  isLocal,
  type Socket,
  socketName,
  socketsOf,
  trialBind,
  wildcardFor,
} from './sockets.ts';
import type { Rejections } from './state.ts';
import { SubstitutePorts } from './substitute-ports.ts';

const NOT_LOCAL = 'EADDRNOTAVAIL';
const IN_USE = 'EADDRINUSE';

/**
 * What all drivers need done alike. New sockets are tried first, so that a listener that cannot bind costs no reload.
 * A listener on an address that the host does not have is held back, and bound when the address comes.
 */
export class Balancer {
  /** Bind addresses that the host does not have, although their sockets may be bound. */
  awaitedAddresses: string[] = [];
  /** What the driver has. Unknown until it has taken a config from this updater, and again once it has stopped. */
  serving: readonly DriverListener[] | undefined;
  private readonly held: HeldSockets;
  private readonly substitutes: SubstitutePorts;
  private readonly inherited: InheritedConfig;
  /** The sockets of reservations that were found free. */
  private reserved = new Set<string>();
  private unbindable: string[] = [];
  private neededAddresses = new Set<string>();

  constructor(
    readonly driver: Driver,
    readonly capabilities: readonly Capability[],
    directory: string,
    private readonly log: Log,
  ) {
    const hasDaemon = driver.usesSockets && driver.name !== 'builtin';
    this.held = new HeldSockets(hasDaemon ? join(directory, 'sockets') : undefined);
    this.substitutes = new SubstitutePorts(join(directory, 'substitute-ports.json'));
    this.inherited = new InheritedConfig(join(directory, 'inherited-config.json'));
  }

  /** Either makes all the entries live, or returns those that stand in the way. */
  async serve(entries: readonly Entry[], deleted: readonly string[]): Promise<Rejections> {
    const rejections = new Map(entries.flatMap((entry) => this.unsupported(entry)));
    if (rejections.size > 0) return rejections;
    await this.driver.clearAway?.();
    if (!this.driver.isRunning()) this.serving = undefined;

    const byLabel = new Map(entries.map((entry) => [entry.listener.label, entry]));
    const wanted = entries.map(({ listener }) => listener);
    const absent = new Set<string>();
    for (;;) {
      const present = wanted.filter(({ addresses }) => !addresses.some((address) => absent.has(address)));
      const failures = await this.apply(present, deleted);
      if (failures.length === 0) break;
      for (const { label, code, message } of failures) {
        const entry = byLabel.get(label);
        if (entry === undefined) throw new Error(message);
        const { source, listener } = entry;
        if (code === IN_USE && listener.announced && this.substitutes.advance(listener, wanted)) continue;
        if (code === NOT_LOCAL) for (const address of listener.addresses) absent.add(address);
        else rejections.set(source, { name: source.name, reason: code === IN_USE ? 'PortInUse' : 'Rejected', message });
      }
      if (rejections.size > 0) return rejections;
    }
    this.substitutes.retain(wanted);
    this.unbindable = [...absent];
    const needsHost = this.driver.usesSockets ? wanted.filter(({ announced }) => !announced) : [];
    this.neededAddresses = new Set(needsHost.flatMap(({ addresses }) => addresses));
    await this.checkAddresses();
    return rejections;
  }

  async hasNewAddress(): Promise<boolean> {
    return (await Promise.all(this.unbindable.map(isLocal))).includes(true);
  }

  async tidy(): Promise<void> {
    await this.checkAddresses();
    await this.driver.tidy?.();
  }

  private async checkAddresses(): Promise<void> {
    const heldBack = this.unbindable.filter((address) => this.neededAddresses.has(address));
    const awaited = [...new Set([...heldBack, ...(await addressesOffHost(this.neededAddresses))])].sort();
    for (const address of awaited.filter((address) => !this.awaitedAddresses.includes(address))) {
      this.log('warn', 'this host does not have the address yet; its listeners start when it does', { address });
    }
    this.awaitedAddresses = awaited;
  }

  private unsupported({ source, needs }: Entry): [Entry['source'], Rejection][] {
    const missing = needs.filter((capability) => !this.capabilities.includes(capability));
    if (missing.length === 0) return [];
    return [[source, { name: source.name, reason: 'Unsupported', message: unsupportedMessage(this.driver, missing) }]];
  }

  private async apply(wanted: readonly DriverListener[], deleted: readonly string[]): Promise<Failure[]> {
    const all = this.driver.usesSockets ? wanted.map((listener) => this.substitutes.applyTo(listener)) : wanted;
    const inTheWay = this.driver.usesSockets ? this.inTheWayOf(all) : [];
    const early = await this.tryNewSockets(all, inTheWay);
    if (early.length > 0) return early;
    if (inTheWay.length > 0) {
      const rest = (this.serving ?? []).filter((listener) => !inTheWay.includes(listener));
      const failures = await this.commit(rest, []);
      return failures.length > 0 ? failures : this.apply(wanted, deleted);
    }
    this.reserved = new Set(all.filter(isReservation).flatMap(socketsOf).map(socketName));
    const listeners = all.filter((listener) => !isReservation(listener));
    return this.commit(listeners, deleted);
  }

  private async commit(listeners: readonly DriverListener[], deleted: readonly string[]): Promise<Failure[]> {
    const isServed = (): boolean => deleted.length === 0 && this.driver.isRunning() && this.held.areExactly(listeners);
    const isInherited = this.driver.usesSockets && this.inherited.covers(listeners, isServed);
    this.held.add(listeners);
    const failures = isInherited ? [] : await this.driver.apply(listeners, deleted);
    if (failures.length === 0) this.serving = listeners;
    if (this.serving !== undefined) this.held.set(this.serving);
    return failures;
  }

  /** A balancer opens new sockets before it closes old ones, so a move to or from a wildcard takes two steps. */
  private inTheWayOf(listeners: readonly DriverListener[]): DriverListener[] {
    const sockets = listeners.flatMap(socketsOf);
    const wanted = new Set(sockets.map(socketName));
    const covering = new Set(sockets.map((socket) => socketName({ ...socket, address: wildcardFor(socket.address) })));
    return (this.serving ?? []).filter((listener) =>
      socketsOf(listener).some((socket) => {
        const wildcard = socketName({ ...socket, address: wildcardFor(socket.address) });
        if (wanted.has(socketName(socket))) return false;
        return wanted.has(wildcard) || (socketName(socket) === wildcard && covering.has(wildcard));
      }),
    );
  }

  private async tryNewSockets(listeners: readonly DriverListener[], leaving: DriverListener[]): Promise<Failure[]> {
    const bound = new Set(this.serving?.flatMap(socketsOf).map(socketName));
    const closing = leaving.flatMap(socketsOf);
    const isAdopted = this.driver.usesSockets && this.serving === undefined && this.driver.isRunning();
    const failures: Failure[] = [];
    for (const listener of listeners) {
      for (const socket of socketsOf(listener)) {
        const name = socketName(socket);
        if (bound.has(name) || (isReservation(listener) && this.reserved.has(name))) continue;
        const code = await this.trySocket(socket, listener);
        if (code === undefined || this.driver.mayBindDespite?.(code, listener)) continue;
        const mayBeOurs =
          (isAdopted && this.held.mayHold(name)) ||
          closing.some((old) => old.port === socket.port && addressesOverlap(old.address, socket.address));
        if (code !== IN_USE || !mayBeOurs) failures.push(bindFailure(listener.label, socket, code));
      }
    }
    return failures;
  }

  /** Where nothing is bound, all that matters is that no program of the host loses its port. */
  private async trySocket(socket: Socket, listener: DriverListener): Promise<string | undefined> {
    if (this.driver.usesSockets && !isReservation(listener)) return trialBind(socket);
    if (listener.announced || socket.protocol === 'SCTP' || (await trialBind(socket)) !== IN_USE) return undefined;
    return (await addressesOffHost([socket.address])).length === 0 ? IN_USE : undefined;
  }
}
