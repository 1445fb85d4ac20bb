import { sameJson } from '../core/collections.ts';
import { type DesiredState, havingAccepted, type UpdaterView, unknownUpdater } from '../core/updater-view.ts';
import { type Capability, type Listener, type ListenerId, targetsOf } from '../protocol/whole-state.ts';
import type { Call, PlannedListener } from './report.ts';

interface Live extends Pick<DesiredState, 'nodeSets' | 'rangeSets'> {
  listener: Listener;
}

const EVERY_DRIVER: readonly Capability[] = [
  'udp',
  'ipv6',
  'bind',
  'sourceRanges',
  'affinity',
  'timeouts',
  'healthCheck',
  'rangeSets',
  'reservations',
  'announce',
];

/** What nginx offers, and what the nftables driver does, which is the only one that forwards directly. */
export const IMAGINED_CAPABILITIES: Record<'proxy' | 'direct', readonly Capability[]> = {
  proxy: [...EVERY_DRIVER, 'proxyProtocol'],
  direct: [...EVERY_DRIVER, 'direct', 'sctp'],
};

const NOTHING: DesiredState = { listeners: [], nodeSets: {}, retained: [] };

/** An updater that accepts everything at once, and exists only in memory. */
export class ImaginedUpdater {
  view: UpdaterView;
  /** By name. */
  #live = new Map<string, Live>();

  constructor(url: string, kind: 'kitelb' | 'plain', capabilities: readonly string[]) {
    this.view = { ...unknownUpdater(url), kind, capabilities };
  }

  get listeners(): PlannedListener[] {
    return [...this.#live.values()].map(planned);
  }

  /** The ports that it holds for Services with no targets. */
  get reservations(): PlannedListener[] {
    const held = [...this.view.applied.values()].map(({ listener }) => listener);
    return held.filter(({ name }) => !this.#live.has(name)).map(withoutTargets);
  }

  /** The calls are made up only on request, since each spells out its targets. */
  accept(desired: DesiredState = NOTHING): { socketsChanged: boolean; calls(): Call[] } {
    const { listeners, nodeSets, rangeSets, retained } = desired;
    const before = this.#live;
    const kept = retained.flatMap(({ listener }) => before.get(listener.name) ?? []);
    const all = [...kept, ...listeners.map((listener) => ({ listener, nodeSets, rangeSets }))];
    const after = new Map(all.map((live) => [live.listener.name, live]));
    this.#live = after;

    const { applied, addresses = {} } = this.view;
    this.view = havingAccepted(this.view, desired);
    const socketsChanged =
      this.view.applied.size !== applied.size ||
      [...this.view.applied.keys()].some((key) => !applied.has(key)) ||
      !sameJson(addresses, this.view.addresses);
    return { socketsChanged, calls: () => this.#callsBetween(before, after) };
  }

  #callsBetween(before: ReadonlyMap<string, Live>, after: ReadonlyMap<string, Live>): Call[] {
    const { url, kind } = this.view;
    const removed = [...before.keys()].filter((name) => !after.has(name));
    const set = [...after].flatMap(([name, live]) => (servesAlike(live, before.get(name)) ? [] : planned(live)));
    if (kind !== 'plain') return set.length + removed.length > 0 ? [{ method: 'PUT', url, set, removed }] : [];
    return [
      ...removed.map((name): Call => ({ method: 'DELETE', url, set: [], removed: [name] })),
      ...set.map((listener): Call => ({ method: 'POST', url, set: [listener], removed: [] })),
    ];
  }
}

function servesAlike(live: Live, other: Live | undefined): boolean {
  const { listener, nodeSets } = live;
  return (
    other !== undefined &&
    sameJson(listener, other.listener) &&
    sameJson(rangesOf(live), rangesOf(other)) &&
    listener.targets.every(({ nodeSet }) => sameJson(nodeSets[nodeSet], other.nodeSets[nodeSet]))
  );
}

function rangesOf({ listener: { sourceRanges, rangeSet }, rangeSets }: Live): string[] | undefined {
  return rangeSet === undefined ? sourceRanges : rangeSets?.[rangeSet];
}

function withoutTargets({ owner, name, address, port, protocol }: ListenerId): PlannedListener {
  return { service: owner.service, name, host: address, port, protocol, targets: [] };
}

function planned(live: Live): PlannedListener {
  const { owner, name, address, port, protocol, targets, rangeSet, ...rest } = live.listener;
  const settings = rangeSet === undefined ? rest : { ...rest, sourceRanges: rangesOf(live) };
  return {
    ...withoutTargets(live.listener),
    targets: targetsOf(live.listener, live.nodeSets),
    ...(Object.keys(settings).length > 0 && { settings }),
  };
}
