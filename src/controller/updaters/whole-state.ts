import * as v from 'valibot';
import { sameJson } from '../../core/collections.ts';
import {
  type Applied,
  type DesiredState,
  type ListenerId,
  listenerIdOf,
  listenerKey,
} from '../../core/updater-view.ts';
import type { ClusterReport, ClusterState, Listener, PutRequest, UpdaterReport } from '../../protocol/whole-state.ts';
import { earliest, NEVER } from '../../runtime/clock.ts';
import { Fence, type FenceOptions } from '../../runtime/fence.ts';
import type { Runtime } from '../../runtime/runtime.ts';
import { Leftovers } from '../paperlb/leftovers.ts';
import type { Query, UpdaterClient } from './client.ts';
import { type Shared, SharedState } from './shared-state.ts';
import { digestOf, type Facts, FactsSchema, type NextCall, Updater } from './updater.ts';

/** How an updater's listeners differ from what this store last applied there. */
export interface Drift {
  added: ListenerId[];
  removed: ListenerId[];
}

export interface WholeStateOptions extends FenceOptions {
  cluster(): PutRequest['cluster'];
  /** The configs as they are sent. Undefined while a password is being read. */
  withPasswords(configs: DesiredState['configs']): Shared['configs'] | undefined;
  onDrift(drift: Drift): void;
  /** It announces addresses that it did not in its last report. */
  onAnnounced(addresses: readonly string[]): void;
}

/** A cluster's whole state, in which a reservation is a listener with no targets. */
interface State extends Shared {
  listeners: Listener[];
}

/** A kitelb updater: it is read with GET, and told one cluster's whole state with a compare-and-swap PUT. */
export class WholeStateUpdater extends Updater {
  readonly kind = 'kitelb';
  readonly #options: WholeStateOptions;
  readonly #fence: Fence;
  readonly #shared: SharedState;
  readonly #leftovers: Leftovers;
  #desired: DesiredState | undefined;
  #next: NextCall | undefined;
  #digest: string | undefined;
  /** As it last reported them. */
  #announced: ReadonlySet<string>;

  constructor(runtime: Runtime, instanceId: string, options: WholeStateOptions) {
    super(runtime, instanceId, []);
    this.#options = options;
    this.#fence = new Fence(runtime.store, `${this.prefix}/fence`, options);
    this.#shared = new SharedState(runtime.store, this.prefix);
    this.#leftovers = new Leftovers(runtime.store, this.prefix);
    this.#announced = announcedIn(this.facts.value);
  }

  /** What is known already, so that a GET need not repeat it. */
  get query(): Query {
    return { revision: this.#fence.revision, digest: this.#digest };
  }

  override get listeners(): ReadonlyMap<string, Applied> {
    return this.#leftovers.beside(this.applied.rows);
  }

  override get empty(): boolean {
    return super.empty && !this.#fence.unsure;
  }

  get settled(): boolean {
    return this.#desired !== undefined;
  }

  assume(listeners: readonly ListenerId[]): void {
    for (const listener of listeners) this.#leftovers.add(listener);
  }

  want(desired: DesiredState | undefined): void {
    this.#desired = desired;
    this.#next = undefined;
  }

  nextCall(): NextCall {
    if (typeof this.#next !== 'number' || this.#next <= this.runtime.clock.now()) this.#next = this.#compare();
    return this.#next;
  }

  /** Takes in a GET's answer, and returns whether it held anything new. */
  absorb(report: UpdaterReport, cluster: ClusterReport): boolean {
    if (!this.#fence.observe(cluster)) return true;
    const factsChanged = this.#noteFacts(report, cluster);
    if (!cluster.state) return factsChanged;

    const before = this.applied.rows;
    const live = new Map(listenersIn(cluster.state).map((listener) => [listenerKey(listener), listener]));
    const added = [...live].flatMap(([key, listener]) => (before.has(key) ? [] : listener));
    const removed = [...before].flatMap(([key, row]) => (row.state === 'unsure' || live.has(key) ? [] : row.listener));
    const rows = new Map([...before].filter(([, row]) => row.state === 'unsure'));
    for (const [key, listener] of live) {
      const wasSent = before.has(key) && before.get(key)?.state !== 'found';
      rows.set(key, { state: wasSent ? 'live' : 'found', listener });
      this.#leftovers.takenOver(listener);
    }
    this.applied.replace(rows);
    this.#shared.replace(cluster.state);
    // The plan was made without knowing what this shows.
    this.want(undefined);
    if (added.length + removed.length > 0) this.#options.onDrift({ added, removed });
    return true;
  }

  /**
   * In layer 2 one host has an address at a time, so another's later word on it stands until this one answers again.
   * Returns whether it had any of them.
   */
  yieldAddresses(addresses: readonly string[]): boolean {
    const { addresses: reports = {}, bgpSessions = [] } = this.facts.value;
    const lost = bgpSessions.length > 0 ? [] : addresses.filter((address) => reports[address]?.state === 'Announced');
    if (lost.length === 0) return false;
    const standby = Object.fromEntries(lost.map((address) => [address, { state: 'Standby' as const }]));
    this.facts.update({ addresses: { ...reports, ...standby } });
    return true;
  }

  #noteFacts(report: UpdaterReport, cluster: ClusterReport): boolean {
    const facts = v.parse(FactsSchema, { ...report, ...cluster });
    const changed = !sameJson(facts, this.facts.value);
    if (changed) this.facts.set(facts);
    this.#digest = report.digest;
    const before = this.#announced;
    this.#announced = announcedIn(facts);
    const gained = [...this.#announced].filter((address) => !before.has(address));
    if (gained.length > 0) this.#options.onAnnounced(gained);
    return changed;
  }

  #compare(): NextCall {
    if (!this.#desired || this.#fence.revision === undefined) return NEVER;
    const removal = this.#leftovers.nextRemoval(this.#desired);
    if (removal) return removal;
    const state = this.#stateFor(this.#desired);
    if (!state) return NEVER;

    const put: NextCall = (client) => this.#put(client, state);
    const { holder, unsure } = this.#fence;
    if (unsure || holder === 'another' || (holder === 'nobody' && state.listeners.length > 0)) return put;
    if (!this.#shared.hasConfigs(state)) return put;

    const hasSets = this.#shared.matcher(state);
    const retries: number[] = [];
    for (const listener of state.listeners) {
      const row = this.applied.get(listenerKey(listener));
      if (row && row.state !== 'unsure' && hasSets(listener) && sameJson(row.listener, listener)) continue;
      const retryAtMs = row ? undefined : this.retryAtMs(listener, () => digestOf(listener));
      if (retryAtMs === undefined || retryAtMs <= this.runtime.clock.now()) return put;
      retries.push(retryAtMs);
    }
    const nothingExtra = this.applied.rows.size === state.listeners.length - retries.length;
    return nothingExtra ? earliest(retries) : put;
  }

  #stateFor(desired: DesiredState): State | undefined {
    const { nodeSets, rangeSets, retained } = desired;
    const configs = this.#options.withPasswords(desired.configs);
    if (!configs) return undefined;
    const listeners = listenersIn(desired);
    const state = { listeners, nodeSets: { ...nodeSets }, rangeSets: { ...rangeSets }, configs };
    const planned = new Set(retained.length > 0 ? listeners.flatMap((one) => [one.name, listenerKey(one)]) : []);
    for (const row of retained) {
      if (row.state === 'unsure' || planned.has(row.listener.name) || planned.has(listenerKey(row.listener))) continue;
      listeners.push(this.#shared.retain(row.listener, state));
    }
    return state;
  }

  async #put(client: UpdaterClient, state: State): Promise<void> {
    // A listener that is only being retained stays evidence of a claim, for when its config is back.
    const found = new Set(
      this.#desired?.retained.filter((row) => row.state === 'found').map((row) => listenerKey(row.listener)),
    );
    this.want(undefined);
    for (const listener of state.listeners) this.noteUnsure(listener);
    await this.#fence.write(async (precondition) => {
      const report = await client.put({ cluster: this.#options.cluster(), ...precondition, ...onTheWire(state) });
      const { instanceId, cluster } = report;
      if (instanceId !== this.id || !cluster) throw new Error('another updater answered the PUT');
      this.#noteFacts(report, cluster);
      this.#noteOutcome(state, cluster, found);
      return cluster.revision;
    });
    // A plan made while the PUT was under way did not know its outcome.
    this.want(undefined);
  }

  #noteOutcome(state: State, { refused }: ClusterReport, found: ReadonlySet<string>): void {
    const rejections = new Map(refused.map((rejection) => [rejection.name, rejection]));
    const rows = new Map<string, Applied>();
    for (const listener of state.listeners) {
      const [key, rejection] = [listenerKey(listener), rejections.get(listener.name)];
      this.#leftovers.takenOver(listener);
      if (rejection) {
        this.noteRejection(listener, digestOf(listener), rejection);
      } else {
        this.clearRejection(listener);
        rows.set(key, { state: found.has(key) ? 'found' : 'live', listener });
      }
    }
    this.applied.replace(rows);
    this.#shared.replace(state);
  }
}

function announcedIn({ addresses = {} }: Facts): Set<string> {
  return new Set(Object.keys(addresses).filter((address) => addresses[address]?.state === 'Announced'));
}

function listenersIn({ listeners, reservations = [] }: Pick<ClusterState, 'listeners' | 'reservations'>): Listener[] {
  return [...listeners, ...reservations.map((reservation) => ({ ...reservation, targets: [] }))];
}

/** Leaves out the fields that are empty, as all are that an older updater does not know. */
function onTheWire({ listeners, nodeSets, rangeSets, configs }: State): ClusterState {
  const reservations = listeners.filter(({ targets }) => targets.length === 0).map(listenerIdOf);
  return {
    listeners: listeners.filter(({ targets }) => targets.length > 0),
    nodeSets,
    ...(reservations.length > 0 && { reservations }),
    ...(Object.keys(rangeSets).length > 0 && { rangeSets }),
    ...(Object.keys(configs).length > 0 && { configs }),
  };
}
