import { CONFIGS, type Kind, LOAD_BALANCERS, SERVICES, SUBNETS } from '../core/kinds.ts';
import { type LoadBalancer, ownerUidOf } from '../core/objects/load-balancer.ts';
import { keyOf } from '../core/objects/metadata.ts';
import type { Plan } from '../core/plan/index.ts';
import { loadBalancerRemoval } from '../core/status/load-balancer.ts';
import { serviceWrite } from '../core/status/service.ts';
import { configWrite, subnetWrite } from '../core/status/settings.ts';
import type { Write } from '../core/status/write.ts';
import type { Urgency } from '../runtime/debouncer.ts';
import type { KubeClient } from '../runtime/kube.ts';
import type { Mirror } from '../runtime/mirror.ts';
import type { Runtime } from '../runtime/runtime.ts';
import { WriteQueue } from '../runtime/write-queue.ts';

/** A Service and its LoadBalancer object are one job, so that their writes keep their order. */
function jobFor(kind: Kind, key: string): string {
  return kind === SERVICES || kind === LOAD_BALANCERS ? key : `${kind.kind} ${key}`;
}

/** Writes the plan's conclusions to the cluster: LoadBalancer objects, statuses, finalizers and Events. */
export class StatusWriter {
  readonly #runtime: Runtime;
  readonly #mirror: Mirror;
  readonly #queue: WriteQueue;
  #plan: Plan | undefined;
  #orphans = new Map<string, LoadBalancer>();
  #settingJobs = new Map<string, (now: string) => Write | undefined>();
  /** The jobs whose objects have changed since the plan. After an urgent change, the plan no longer speaks for one. */
  readonly #changed = new Map<string, Urgency>();
  #awaiting: ReadonlySet<string> = new Set();

  constructor(runtime: Runtime, kube: KubeClient, mirror: Mirror) {
    this.#runtime = runtime;
    this.#mirror = mirror;
    this.#queue = new WriteQueue(runtime, kube, mirror, (job) => this.#nextWrite(job));
  }

  get health(): WriteQueue['health'] {
    return this.#queue.health;
  }

  /** `awaiting` has the Services whose outcomes an updater is about to change. Their statuses wait for the next plan. */
  write(plan: Plan, awaiting: ReadonlySet<string>): void {
    const decidedAfresh = [...plan.outcomes].flatMap(([key, outcome]) =>
      outcome !== this.#plan?.outcomes.get(key) || this.#awaiting.has(key) ? key : [],
    );
    this.#plan = plan;
    this.#awaiting = awaiting;
    this.#orphans = new Map(plan.orphans.map((orphan) => [keyOf(orphan.metadata), orphan]));
    this.#takeSettings(plan);
    this.#queue.review([...decidedAfresh, ...this.#changed.keys(), ...this.#orphans.keys()]);
    this.#changed.clear();
  }

  /** Brings the statuses of all configs and subnets up to date. One that was edited does not wait for this. */
  reviewSettings(): void {
    this.#queue.review(this.#settingJobs.keys());
  }

  noteChange(kind: Kind, key: string, urgency: Urgency): void {
    const job = jobFor(kind, key);
    if (this.#changed.get(job) !== 'urgent') this.#changed.set(job, urgency);
  }

  /** Writes nothing more until the next plan. */
  suspend(): void {
    this.#plan = undefined;
  }

  hurry(): void {
    this.#queue.hurry();
  }

  step(): number {
    return this.#queue.step();
  }

  #nextWrite(job: string): Write | undefined {
    if (!this.#plan || this.#changed.get(job) === 'urgent') return undefined;
    const now = this.#runtime.clock.timestamp();
    const settingJob = this.#settingJobs.get(job);
    if (settingJob) return settingJob(now);

    const object = this.#mirror.get(LOAD_BALANCERS, job);
    const orphan = this.#orphans.get(job);
    const removal =
      object && orphan && ownerUidOf(object) === ownerUidOf(orphan) ? loadBalancerRemoval(object) : undefined;
    const service = this.#mirror.get(SERVICES, job);
    const outcome = this.#plan.outcomes.get(job);
    if (removal || !outcome || service?.metadata.uid !== outcome.uid) return removal;
    const write = serviceWrite(service, object, outcome, now);
    // A new Service's finalizer and LoadBalancer object are written while its updater works, which saves a round trip.
    const goesAhead = !object && write?.verb !== 'patchStatus' && service.status.conditions.length === 0;
    return this.#awaiting.has(job) && !goesAhead ? undefined : write;
  }

  #takeSettings({ catalog, configs }: Plan): void {
    this.#settingJobs = new Map();
    for (const report of configs) {
      const key = keyOf({ namespace: CONFIGS.onlyIn, name: report.name });
      this.#settingJobs.set(jobFor(CONFIGS, key), (now) => {
        const config = this.#mirror.get(CONFIGS, key);
        return config && configWrite(config, report, now);
      });
    }
    for (const key of this.#mirror.all(SUBNETS).map(({ metadata }) => keyOf(metadata))) {
      this.#settingJobs.set(jobFor(SUBNETS, key), (now) => {
        const subnet = this.#mirror.get(SUBNETS, key);
        return subnet && subnetWrite(subnet, catalog, now);
      });
    }
  }
}
