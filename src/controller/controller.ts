import type { Observation } from '../core/audit.ts';
import { type Claim, ClaimSchema, storedClaim } from '../core/claim.ts';
import { explain } from '../core/explain.ts';
import { feedsOf } from '../core/feeds.ts';
import { BALANCER_KINDS, ENDPOINT_SLICES, type Kind, SERVICES } from '../core/kinds.ts';
import { serviceKeyOf } from '../core/objects/endpoint-slice.ts';
import { type KubeObject, keyOf } from '../core/objects/metadata.ts';
import { listenersPostedTo, needsEndpoints, ownerOf, type Plan, type Policy, plan } from '../core/plan/index.ts';
import { publishedConfigs, publishedPorts } from '../core/published.ts';
import type { Explanation, Problem, Status, TrafficReport } from '../core/report.ts';
import { VERSION } from '../protocol/version.ts';
import { earliest, NEVER, timestamp } from '../runtime/clock.ts';
import { Debouncer, type Urgency } from '../runtime/debouncer.ts';
import { Informers, type Trigger } from '../runtime/informers.ts';
import { Journal } from '../runtime/journal.ts';
import type { MirrorChange } from '../runtime/mirror.ts';
import type { Dependencies, Reconciler } from '../runtime/reconciler.ts';
import { Loop } from '../runtime/runtime.ts';
import { Table } from '../runtime/store.ts';
import { SLOW_MS } from '../runtime/sync-client.ts';
import { Upstream } from '../runtime/upstream.ts';
import { servicesAwaiting } from './awaiting.ts';
import { outdatedClaims } from './old-store.ts';
import { Publisher, type SnapshotStore } from './publisher.ts';
import { type ExportedSnapshot, SNAPSHOT_FORMAT, SNAPSHOT_KIND } from './snapshot.ts';
import { blankStatus, reportServices } from './status.ts';
import { StatusWriter } from './status-writer.ts';
import { readTraffic } from './traffic.ts';
import { Fleet } from './updaters/fleet.ts';
import type { Drift } from './updaters/whole-state.ts';
import { urgencyOf } from './urgency.ts';

export interface ControllerOptions extends Dependencies {
  snapshots: SnapshotStore;
  classOnly: boolean;
  /** Further values of `loadBalancerClass` to serve. */
  extraClasses?: readonly string[] | undefined;
}

/** The balancer's controller: observe, plan, program the updaters, and only then write the statuses. */
export class Controller implements Reconciler {
  readonly #options: ControllerOptions;
  readonly #policy: Policy;
  readonly #loop: Loop;
  readonly #informers: Informers;
  readonly #debouncer: Debouncer;
  readonly #claims: Table<Claim>;
  readonly #fleet: Fleet;
  readonly #statusWriter: StatusWriter | undefined;
  readonly #publisher: Publisher;
  readonly #journal: Journal;
  /** What updaters have shown since the last plan. */
  readonly #drifts: Drift[] = [];
  #plan: Plan | undefined;
  #firstPlanByMs: number | undefined;

  /** Throws `StoreUnreadableError`, having changed nothing, if the store is damaged or from a newer release. */
  constructor(options: ControllerOptions) {
    const { clusterName, classOnly, extraClasses, kube, resyncMs } = options;
    this.#options = options;
    this.#policy = { clusterName, classOnly, ...(extraClasses && { extraClasses }), detached: kube === undefined };
    this.#loop = new Loop(options);
    const { runtime } = this.#loop;
    this.#debouncer = new Debouncer(runtime.clock);
    this.#claims = new Table(runtime.store, 'claim', ClaimSchema, storedClaim);
    this.#journal = new Journal(runtime.store);

    const informers = new Informers(runtime, {
      kinds: BALANCER_KINDS,
      kube,
      clusterName,
      resyncMs,
      onChange: (change) => this.#noteChange(change),
      onResync: () => {
        this.#fleet.resync();
        this.#askForPlan('routine');
      },
      isNeeded: (kind, object) => this.#isNeeded(kind, object),
    });
    this.#informers = informers;
    this.#fleet = new Fleet(runtime, {
      upstream: runtime.connect(options.updaters),
      kube: informers.kube,
      cluster: () => ({ id: informers.clusterId ?? '', name: clusterName }),
      controllerId: () => informers.controllerId,
      isAwake: () => informers.triggered,
      postedTo: (url, kind) => listenersPostedTo(informers.mirror, url, kind),
      onChange: () => this.#askForPlan('urgent'),
      onDrift: (drift) => {
        this.#drifts.push(drift);
        informers.distrustStore();
      },
      onDisplaced: (url) => {
        informers.halt(
          'Displaced',
          `another controller has taken over the updater at ${new URL(url).host} from this one`,
        );
        this.#publisher.touch();
      },
    });
    this.#statusWriter = informers.kube && new StatusWriter(runtime, informers.kube, informers.mirror);
    this.#publisher = new Publisher(runtime, options.snapshots, {
      configs: () => this.#plan && publishedConfigs(informers.mirror, this.#plan),
      ports: () => this.#plan && publishedPorts(this.#plan),
      status: () => this.status(),
    });
  }

  get halted(): Problem | undefined {
    return this.#informers.halted;
  }

  get overdueMs(): number {
    return this.#loop.overdueMs;
  }

  run(): Promise<number> {
    return this.#loop.run(() => this.#step());
  }

  trigger(source: Trigger, observations: readonly Observation[] = []): void {
    this.#informers.trigger(source, observations);
    // Even an event that changes no copy may be the first word of a Service whose listener was being retained.
    if (observations.length > 0) this.#askForPlan('routine');
  }

  refresh(): void {
    this.#informers.refresh();
    this.#fleet.refresh();
    this.#statusWriter?.hurry();
  }

  stop(): void {
    this.#loop.stop();
  }

  status(): Status {
    const { clusterId, synced, halted, lastResyncAt, health } = this.#informers;
    const current = this.#currentPlan();
    const blank = blankStatus(this.#options);
    const { changes } = this.#journal;
    return {
      ...blank,
      cluster: { id: clusterId, name: this.#policy.clusterName },
      policy: { classOnly: this.#policy.classOnly, extraClasses: [...(this.#policy.extraClasses ?? [])] },
      synced,
      halted,
      lastResyncAt,
      bookkeeping: this.#statusWriter?.health ?? { pending: 0 },
      ...(current && reportServices(current, this.#informers.mirror)),
      configs: current?.configs ?? [],
      updaters: this.#fleet.health(),
      feeds: feedsOf({ feeds: health, changes, time: blank.time }),
      changes,
      counters: { ...this.#loop.runtime.counters },
    };
  }

  explain(key: string): Explanation | undefined {
    const current = this.#currentPlan();
    const explanation = current && explain(key, this.#informers.mirror, current, this.#policy);
    if (!explanation) return undefined;
    const spec = current.catalog.config(explanation.config ?? '')?.spec;
    const hosts = explanation.listeners.length === 0 && spec ? current.catalog.hostsOf(spec) : explanation.listeners;
    const concerned = (url: string): boolean => hosts.some(({ updaterURL }) => updaterURL === url);
    return { ...explanation, updaters: this.#fleet.health().filter(({ urls }) => urls.some(concerned)) };
  }

  /** Asks every updater now. It stores nothing, and sets no alarm. */
  async traffic(): Promise<TrafficReport> {
    const { updaters, clock } = this.#options;
    const upstream = new Upstream(updaters, undefined, clock);
    const traffic = await readTraffic(this.#fleet.links, upstream, this.#informers.clusterId ?? '');
    return { time: new Date(clock.now()).toISOString(), ...traffic };
  }

  snapshot(): ExportedSnapshot {
    const { mirror } = this.#informers;
    return {
      kind: SNAPSHOT_KIND,
      format: SNAPSHOT_FORMAT,
      version: VERSION,
      time: timestamp(this.#options.clock.now()),
      policy: this.#policy,
      objects: BALANCER_KINDS.flatMap((kind) =>
        mirror.all(kind).map((object) => ({ apiVersion: kind.apiVersion, kind: kind.kind, ...object })),
      ),
      claims: [...this.#claims.rows.values()].map(storedClaim),
      updaters: this.#fleet.health().map(({ urls, kind, capabilities }) => ({ urls, kind, capabilities })),
      journal: this.#journal.entries,
    };
  }

  #step(): number {
    const informersDueMs = this.#informers.step();
    if (!this.#informers.synced || this.#informers.halted) {
      this.#statusWriter?.suspend();
      this.#debouncer.ask('routine');
      return Math.min(informersDueMs, this.#publisher.step());
    }
    const nowMs = this.#loop.runtime.clock.now();
    // The store may be older than the updaters, so the first plan waits a moment for the reads that are due.
    this.#firstPlanByMs ??= nowMs + SLOW_MS;
    if (!this.#plan && nowMs < this.#firstPlanByMs) {
      this.#fleet.step();
      if (this.#fleet.links.some(({ sync }) => sync.answerDue)) return this.#firstPlanByMs;
    }
    if (this.#debouncer.dueMs <= nowMs) this.#reconcile();
    return earliest([
      informersDueMs,
      this.#fleet.step(),
      // Each object backs off by itself, so it takes this to spare an API server that is down a retry for every one.
      this.#informers.cutOff ? NEVER : (this.#statusWriter?.step() ?? NEVER),
      this.#publisher.step(),
      this.#debouncer.dueMs,
    ]);
  }

  /**
   * One pass: plan, store the claims, program the updaters, write the statuses. It waits for nobody. Each answer from
   * an updater asks for another pass, which finds the claims accepted and lets their statuses out.
   */
  #reconcile(): void {
    const outdated = outdatedClaims(this.#drifts.splice(0), this.#informers.mirror, this.#claims.rows);
    for (const uid of outdated) this.#claims.delete(uid);
    const { clock, counters } = this.#loop.runtime;
    const startMs = clock.now();
    const next = this.#makePlan();
    const planMs = clock.now() - startMs;
    counters.plans++;
    counters.planSeconds += planMs / 1000;

    const { version } = this.#claims;
    this.#plan = next;
    this.#claims.replace(next.claims);
    const claimsChanged = this.#claims.version !== version;
    this.#fleet.apply(next);
    const awaiting = servicesAwaiting(next, (url) => this.#fleet.isAnswerDue(url));
    this.#statusWriter?.write(next, awaiting);
    // A config's counts follow the claims, and would take the API server's time from the Services that wait for it.
    if (!claimsChanged) this.#statusWriter?.reviewSettings();
    this.#publisher.touch();

    this.#debouncer.planned(next.outcomes.size, planMs);
    // A port that this plan has freed is given out by the next.
    if (claimsChanged) this.#debouncer.ask('routine');
  }

  #makePlan(): Plan {
    const { mirror } = this.#informers;
    const [claims, updaters] = [this.#claims.rows, this.#fleet.views()];
    return plan({ cluster: mirror, claims, updaters, policy: this.#policy, previous: this.#plan });
  }

  /** A reader that finds the controller asleep gets a plan of its own, and sets nothing in motion. */
  #currentPlan(): Plan | undefined {
    return this.#plan ?? (this.#informers.synced ? this.#makePlan() : undefined);
  }

  /** A Service that is written back without its label takes the label off its slices, until kitelb has put it on again. */
  #isNeeded(kind: Kind, { metadata }: KubeObject): boolean {
    const { mirror } = this.#informers;
    const slice = kind === ENDPOINT_SLICES ? mirror.get(ENDPOINT_SLICES, keyOf(metadata)) : undefined;
    const service = slice && mirror.get(SERVICES, serviceKeyOf(slice));
    const claim = service && this.#claims.get(service.metadata.uid);
    return service !== undefined && claim !== undefined && needsEndpoints(ownerOf(service), claim.targeting);
  }

  #askForPlan(urgency: Urgency): void {
    this.#debouncer.ask(urgency);
    this.#loop.runtime.wake();
  }

  #noteChange(change: MirrorChange): void {
    const urgency = urgencyOf(change, this.#plan);
    this.#askForPlan(urgency);
    this.#statusWriter?.noteChange(change.kind, change.key, urgency);
    if (urgency === 'routine') return;
    // The first lists are no news, and would only fill the journal.
    const listing = !this.#policy.detached && !this.#informers.synced && !this.#plan;
    if (!listing) this.#journal.add(change, this.#loop.runtime.clock.timestamp());
  }
}
