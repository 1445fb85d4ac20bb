/** What the updater tells of itself and of one cluster, and the wait for a change in that. */

import { hostname } from 'node:os';
import { type Log, messageOf } from '../protocol/log.ts';
import { VERSION } from '../protocol/version.ts';
import {
  type ClusterReport,
  type ClusterState,
  type HostWarning,
  PROTOCOL,
  type Reach,
  type Traffic,
  type UpdaterReport,
} from '../protocol/whole-state.ts';
import type { Announcers } from './announcers/announcers.ts';
import type { Balancer } from './balancer.ts';
import { digestOf } from './digest.ts';
import type { Entry } from './entries.ts';
import { forFirstRelease } from './first-release.ts';
import type { HealthMonitor } from './health/monitor.ts';
import { clusterIn, liveStateOf, revisionOf, type State } from './state.ts';
import type { Store } from './store.ts';
import { TrafficTotals } from './traffic.ts';
import type { Updater } from './updater.ts';

const HOSTS_NAMED_MAX = 32;
/** For what changes without notice, such as the host's addresses. */
const LOOK_AGAIN_MS = 2000;

export interface ReportParts {
  updater: Updater;
  store: Store;
  balancer: Balancer;
  health: HealthMonitor;
  announcers: Announcers;
  log: Log;
}

export interface Question {
  cluster?: string | undefined;
  /** The state is left out for a caller that knows the current revision. */
  revision?: string | undefined;
  schema: number;
}

export class Reporter {
  isClosed = false;
  private readonly waiting = new Set<() => void>();
  private readonly totals = new TrafficTotals();
  private reading: Promise<void> | undefined;

  constructor(private readonly parts: ReportParts) {}

  get warnings(): HostWarning[] {
    return [...this.parts.store.warnings, ...(this.parts.balancer.driver.warnings?.() ?? [])];
  }

  report({ cluster: id, revision, schema }: Question, state: State = this.parts.updater.state): UpdaterReport {
    const { balancer, announcers } = this.parts;
    const cluster = id === undefined ? undefined : this.clusterReport(state, id);
    const report: UpdaterReport = {
      protocol: PROTOCOL,
      instanceId: state.instanceId,
      version: VERSION,
      driver: balancer.driver.name,
      capabilities: [...balancer.capabilities],
      awaitedAddresses: balancer.awaitedAddresses,
      hostname: hostname(),
      hostAddresses: announcers.hostAddresses(),
      warnings: this.warnings,
      cluster,
    };
    report.digest = digestOf(report);
    if (id !== undefined && cluster !== undefined && cluster.revision !== revision) {
      const record = clusterIn(state, id);
      const live = record === undefined ? { nodeSets: {}, listeners: [] } : liveStateOf(record);
      cluster.state = schema >= 2 ? withoutPasswords(live) : forFirstRelease(live);
    }
    return report;
  }

  /** Each live listener with its totals. A driver that cannot be asked now leaves them as they were. */
  async traffic(): Promise<Map<Entry, Traffic>> {
    this.reading ??= this.readCounters().finally(() => {
      this.reading = undefined;
    });
    await this.reading;
    const { live } = this.parts.updater;
    this.totals.retainLabels(live.map(({ listener }) => listener.label));
    return new Map(
      live.flatMap((entry) => {
        const total = this.totals.of(entry.listener.label);
        return total === undefined ? [] : [[entry, total] as const];
      }),
    );
  }

  /** Resolves when a report may have changed, and after `waitMs` at the latest. */
  nextChange(waitMs: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        this.waiting.delete(wake);
        resolve();
      };
      const timer = setTimeout(wake, Math.min(waitMs, LOOK_AGAIN_MS));
      this.waiting.add(wake);
    });
  }

  /** The call that made the change is answered first. */
  changed(): void {
    for (const wake of this.waiting) setImmediate(wake);
  }

  close(): void {
    this.isClosed = true;
    this.changed();
  }

  private async readCounters(): Promise<void> {
    const { balancer, log } = this.parts;
    try {
      this.totals.read('driver', (await balancer.driver.traffic?.()) ?? new Map());
    } catch (error) {
      log('warn', 'cannot read the traffic counters', { error: messageOf(error) });
    }
  }

  private clusterReport(state: State, id: string): ClusterReport {
    const { updater, balancer, announcers } = this.parts;
    const record = clusterIn(state, id);
    const entries = updater.live.filter(({ cluster }) => cluster?.id === id);
    const hosts = new Set(Object.values(record?.nodeSets ?? {}).flat());
    const offLink = balancer.driver.offLink?.().filter((host) => hosts.has(host)) ?? [];
    return {
      revision: revisionOf(state, id),
      controller: record?.controller,
      displaced: record?.displaced ?? [],
      refused: record === undefined ? [] : [...record.refused, ...record.lost],
      reach: Object.fromEntries(entries.flatMap((entry) => this.reachOf(entry))),
      ...(offLink.length > 0 && { offLink }),
      ...announcers.reportOf(id),
    };
  }

  private reachOf(entry: Entry): [string, Reach][] {
    const total = entry.listener.targets.length;
    const down = this.parts.health.downTargets(entry).map(({ host }) => host);
    const reach = { reachable: total - down.length, total, down: down.slice(0, HOSTS_NAMED_MAX) };
    return down.length === 0 ? [] : [[entry.source.name, reach]];
  }
}

function withoutPasswords(state: ClusterState): ClusterState {
  if (state.configs === undefined) return state;
  const configs = structuredClone(state.configs);
  for (const { announce } of Object.values(configs))
    for (const peer of announce?.bgp?.peers ?? []) delete peer.password;
  return { ...state, configs };
}
