/** What the controller cannot know after its store is lost, or after a call to a plain updater that it gave up on. */

import { CONFIGS, LOAD_BALANCERS, SERVICES, SUBNETS } from '../../../src/core/kinds.ts';
import { keyOf } from '../../../src/core/objects/metadata.ts';
import type { Json } from '../../support/kube-api.ts';
import type { Host, LiveListener } from '../hosts.ts';
import { type Call, isAbandoned } from '../network.ts';
import { describeSocket, type Socket, sameSocket, socketsRecorded, socketsShown } from '../reading.ts';
import type { World } from '../world.ts';
import { configKey, hostsOf, isUsable, urlsOf } from './offers.ts';

export class Losses {
  /** The UIDs of the Services whose claims were in a store that was lost, and may not have been rebuilt yet. */
  readonly unrecovered = new Set<string>();
  /** `uid socket`, for each of those claims that had no other record left at some moment. */
  readonly #unrecorded = new Set<string>();
  readonly #late = new WeakSet<Call>();
  readonly #forgotten = new WeakSet<LiveListener>();

  constructor(private readonly world: World) {
    world.api.subscribers.add(({ by }) => by !== 'controller' && this.review());
  }

  /** What other controllers gave out is in no store either. */
  noteFirstStart(): void {
    for (const { metadata, status } of this.world.api.all(SERVICES)) if (status) this.unrecovered.add(metadata.uid);
  }

  noteStoreLost(): void {
    for (const { metadata } of this.world.api.all(SERVICES)) this.unrecovered.add(metadata.uid);
    this.review();
  }

  noteWrite(call: Call): void {
    if (isAbandoned(call)) this.#late.add(call);
    this.review();
  }

  /** A claim is rebuilt as soon as its Service has a config. */
  settled(hasConfig: (service: Json) => boolean): void {
    const waiting = this.world.api.all(SERVICES).filter((service) => !hasConfig(service));
    for (const uid of this.unrecovered) {
      if (!waiting.some(({ metadata }) => metadata.uid === uid)) this.unrecovered.delete(uid);
    }
    // A socket that is still shown, and still has no record, waits for room in its config.
    const stillUnrecorded = new Set(this.#withoutRecord(this.world.api.all(SERVICES)));
    for (const entry of this.#unrecorded) {
      if (!this.unrecovered.has(entry.split(' ')[0] ?? '') && !stillUnrecorded.has(entry))
        this.#unrecorded.delete(entry);
    }
  }

  lostEveryRecordOf(uid: string, socket: Socket): boolean {
    return this.#unrecorded.has(`${uid} ${describeSocket(socket)}`);
  }

  /** A plain updater cannot be fenced, so such a call undoes its successors until the controller repeats itself. */
  cameLate(call: Call | undefined): boolean {
    return call !== undefined && this.#late.has(call);
  }

  /** What was POSTed cannot be read back, so a new store knows of it only by its LoadBalancer object, and not if it lands late. */
  isForgotten(listener: LiveListener): boolean {
    return this.#forgotten.has(listener);
  }

  /** Updater URLs come only from configs and Subnets, so a new store never hears of a host that none of them names. */
  isOutOfReach({ name, knownToStore }: Host): boolean {
    const { api, process } = this.world;
    if ([...knownToStore.values()].includes(process.storeId)) return false;
    return !api.all(CONFIGS).some((config) => isUsable(config) && hostsOf(config, api.all(SUBNETS)).includes(name));
  }

  /** Such a host goes on announcing, and the others stand by. */
  isHeldOutOfReach(address: string): boolean {
    const { everyHost, lan } = this.world;
    return everyHost.some((host) => host.name === lan.holderOf(address) && this.isOutOfReach(host));
  }

  review(): void {
    const { api, everyHost, process } = this.world;
    for (const host of everyHost) {
      for (const listener of host.listeners) {
        const isOld = !listener.uid && (listener.post?.caller.storeId ?? -1) < process.storeId;
        if (isOld && (this.cameLate(listener.post) || !this.#isTraceable(listener, host)))
          this.#forgotten.add(listener);
      }
    }
    if (process.storeId === 0) return;
    const unrecovered = api.all(SERVICES).filter(({ metadata }) => this.unrecovered.has(metadata.uid));
    for (const entry of this.#withoutRecord(unrecovered)) this.#unrecorded.add(entry);
  }

  /** `uid socket`, for what these Services show and neither a host nor an object records. */
  *#withoutRecord(services: Json[]): Generator<string> {
    const readable = this.world.everyHost
      .filter((host) => !host.plain && !this.isOutOfReach(host))
      .flatMap(({ listeners, reservations }) => [...listeners, ...reservations]);
    for (const service of services) {
      const { uid } = service.metadata;
      for (const socket of socketsShown(service)) {
        const onHost = readable.some((listener) => listener.uid === uid && sameSocket(listener, socket));
        if (!onHost && !this.#isInObject(keyOf(service.metadata), socket)) yield `${uid} ${describeSocket(socket)}`;
      }
    }
  }

  /** An object leads to a host only by a URL that may be called. Another spelling of that URL does not help. */
  #isTraceable(listener: LiveListener, { knownToStore }: Host): boolean {
    if (!this.#isInObject(listener.service, listener)) return false;
    const { api, process } = this.world;
    const { url } = api.get(LOAD_BALANCERS, listener.service).spec.httpUpdater;
    const isNamed = (config: Json): boolean => isUsable(config) && urlsOf(config, api.all(SUBNETS)).includes(url);
    return knownToStore.get(url) === process.storeId || api.all(CONFIGS).some(isNamed);
  }

  /** Anyone may write a LoadBalancer object, so it counts only as far as its config bears it out. */
  #isInObject(key: string, socket: Socket): boolean {
    const { api } = this.world;
    const object = api.get(LOAD_BALANCERS, key);
    const config = object && api.get(CONFIGS, configKey(object.spec.configName));
    if (!isUsable(config) || object.spec.httpUpdater.url.includes('tenant')) return false;
    return socketsRecorded(object).some((recorded) => sameSocket(recorded, socket));
  }
}
