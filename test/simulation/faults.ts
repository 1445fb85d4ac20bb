/** What goes wrong, and when. */

import type { Backup } from './etcd.ts';
import type { Call, Mishap } from './network.ts';
import { KUBE_HOST, RESYNC_MS } from './process.ts';
import type { Feature } from './scenario.ts';
import type { World } from './world.ts';

const HOUR_MS = 3_600_000;
/** How long a trigger keeps a Durable Object's watches open. */
const QUIET_SPELL_MS = 35_000;

const OUSTINGS = ['loses power', 'stops cleanly', 'is paused', 'is cut off'] as const;
type Ousting = (typeof OUSTINGS)[number];

export class Faults {
  /** Called when the controller's store, or a host's disk, has just been lost. */
  onLoss = (_what: string): void => {};
  /** Called just before the controller ends, with answers that it may not have read or stored. */
  onCrash = (): void => {};
  /** A restore, and what befalls a leader, outlast the healing. */
  lastsUntilMs = 0;
  #restoredUntilMs = 0;
  #stepsToOusting = Number.POSITIVE_INFINITY;
  #active = false;
  #stepsToCrash = Number.POSITIVE_INFINITY;
  #backup: Backup | undefined;
  readonly #outages = new Map<string, { untilMs: number; mishap: Mishap }>();
  /** By Service name, what befalls every write to it or to its LoadBalancer object. */
  readonly #failingObjects = new Map<string, Mishap>();

  constructor(
    private readonly world: World,
    private readonly features: ReadonlySet<Feature>,
  ) {
    const { network, chance } = world;
    network.mishapFor = (call) => this.#mishapFor(call);
    world.kvFails = () => this.strikes('staleKv', 30);
    world.mutationFails = () => this.strikes('webhooks', 50);
    world.webhookDelays = () => {
      if (!this.strikes('webhooks', 60)) return [1];
      // Detached, a lost event stays lost, as the docs say.
      return Array.from({ length: chance.between(world.detached ? 1 : 0, 3) }, () => chance.between(1, 20_000));
    };
  }

  strikes(fault: Feature, percent: number): boolean {
    return this.#active && this.features.has(fault) && this.world.chance.percent(percent);
  }

  begin(): void {
    const { world, features } = this;
    this.#active = true;
    this.#backup ??= world.api.backUp();
    world.kvStaleMs = features.has('staleKv') ? 60_000 : 0;
    world.network.watchLagMs = features.has('watchLag') ? 1500 : 5;
    world.slices.lagMs = features.has('sliceLag') ? 8000 : 50;
  }

  heal(): void {
    this.#active = false;
    this.#outages.clear();
    this.#failingObjects.clear();
    this.#stepsToCrash = Number.POSITIVE_INFINITY;
    this.#stepsToOusting = Number.POSITIVE_INFINITY;
    this.world.network.watchLagMs = 5;
    this.world.slices.lagMs = 50;
  }

  /** Between two edits. */
  roll(serviceNames: readonly string[]): void {
    const { api, chance, everyHost } = this.world;
    if (this.strikes('compaction', 15)) api.compact();
    if (this.strikes('apiOutage', 6)) this.takeDown(KUBE_HOST, chance.between(1000, 90_000));
    if (this.strikes('updaterOutage', 12))
      this.takeDown(`${chance.pick(everyHost).name}.example`, chance.between(1000, 90_000));
    if (this.strikes('objectFaults', 10)) this.failWritesTo(chance.pick(serviceNames));
    // A Durable Object has only its clock to tell it how long it was away.
    const mayStep = this.features.has('resident') || this.world.clock.now() > this.#restoredUntilMs;
    if (this.strikes('clockSteps', 8) && mayStep) this.stepClock();
    if (this.strikes('restore', 15)) this.#backup = api.backUp();
    if (this.strikes('restore', 6) && this.#backup) this.#restore(this.#backup);
    if (this.strikes('crash', 25) || this.strikes('wipedStore', 10)) this.#stepsToCrash = chance.between(1, 40);
    if (this.strikes('standby', 15)) this.#stepsToOusting = chance.between(1, 60);
    if (this.strikes('lostDisk', 6)) {
      const host = chance.pick(everyHost);
      this.world.note(`${host.name} loses its disk`);
      host.loseDisk();
      this.onLoss(host.name);
    }
  }

  /** Counting steps, and not time, puts a crash at any of the controller's awaits. */
  afterStep(): void {
    const { chance } = this.world;
    if (--this.#stepsToOusting === 0) this.oust(chance.pick(OUSTINGS), chance.between(3000, 30_000));
    if (--this.#stepsToCrash > 0) return;
    this.#stepsToCrash = Number.POSITIVE_INFINITY;
    const wiped = this.strikes('wipedStore', 50);
    this.world.note(wiped ? 'the controller is replaced by one with an empty store' : 'the controller crashes');
    this.onCrash();
    this.world.process.crash({ wiped, flushed: chance.percent(50) });
    if (wiped) this.onLoss('store');
  }

  oust(how: Ousting, durationMs: number): void {
    const { clock, process, replicas } = this.world;
    const untilMs = clock.now() + durationMs;
    this.world.note(`the leader ${how} for ${durationMs} ms`);
    this.lastsUntilMs = Math.max(this.lastsUntilMs, untilMs);
    if (how === 'loses power' || how === 'stops cleanly') this.onCrash();
    if (how === 'loses power') process.crash({ stoppedMs: durationMs });
    if (how === 'stops cleanly') void replicas.find((replica) => replica === process)?.stop(durationMs);
    if (how === 'is paused') process.pausedUntilMs = untilMs;
    if (how === 'is cut off') process.cutOffUntilMs = untilMs;
  }

  takeDown(host: string, durationMs: number): void {
    const mishap = this.world.chance.pick<Mishap>(['refused', 'hangs', 503]);
    this.world.note(`${host} is down (${mishap})`);
    this.#outages.set(host, { untilMs: this.world.clock.now() + durationMs, mishap });
  }

  failWritesTo(name: string): void {
    const mishap = this.world.chance.pick<Mishap>([422, 429, 500, 503, 'hangs']);
    this.world.note(`every write to ${name} fails (${mishap})`);
    this.#failingObjects.set(name, mishap);
  }

  stepClock(): void {
    const stepMs = this.world.chance.pick([-HOUR_MS, -HOUR_MS, -20_000, 20_000, HOUR_MS]);
    this.world.note(`the controller's wall clock steps by ${stepMs / 1000} s`);
    this.world.process.clockErrorMs += stepMs;
  }

  /** The cluster goes on without the controller for a while, which is stopped, or cannot reach it. */
  #restore(backup: Backup): void {
    const { api, chance, clock, processes } = this.world;
    const stopped = chance.percent(50);
    // A Durable Object cannot tell a start from an eviction, and sees no outage that it sleeps through.
    const unnoticedMs = stopped ? RESYNC_MS + QUIET_SPELL_MS : api.isWatched ? 0 : RESYNC_MS;
    const durationMs = chance.between(10_000, 30_000) + (this.features.has('resident') ? 0 : unnoticedMs);
    const { version } = api;
    this.world.note(
      `etcd is restored from version ${version} to ${backup.version}; ${stopped ? 'stopped' : 'cut off'} for ${durationMs} ms`,
    );
    api.restore(backup);
    this.#restoredUntilMs = Math.max(this.#restoredUntilMs, clock.now() + durationMs);
    this.lastsUntilMs = Math.max(this.lastsUntilMs, this.#restoredUntilMs);
    if (stopped) this.onCrash();
    for (const process of stopped ? processes : []) process.crash({ flushed: true, stoppedMs: durationMs });
    // In a real cluster, Leases alone soon use the versions up.
    if (chance.percent(70)) clock.after(durationMs - 1, () => Object.assign(api, { version: api.version + version }));
  }

  #mishapFor({ method, url, body }: Call): Mishap {
    const { chance, clock } = this.world;
    if (url.hostname === KUBE_HOST && clock.now() < this.#restoredUntilMs) return 'refused';
    const outage = this.#outages.get(url.hostname.replace('alias-of-', ''));
    if (outage && outage.untilMs > clock.now()) return outage.mishap;
    if (method !== 'GET' && this.#failingObjects.size > 0) {
      const [, resource, name = body.metadata?.name] =
        /\/(services|loadbalancers)(?:\/([^/]+))?/.exec(url.pathname) ?? [];
      if (resource && this.#failingObjects.has(name)) return this.#failingObjects.get(name);
    }
    if (!this.#active) return undefined;
    if (method !== 'GET' && this.strikes('lateCalls', 8)) return chance.pick<Mishap>(['landsLate', 'slow', 'slow']);
    if (url.hostname !== KUBE_HOST) {
      return this.strikes('updaterErrors', 20) ? chance.pick<Mishap>([500, 503, 'hangs', 'answerLost']) : undefined;
    }
    const conflict = method === 'GET' ? 410 : 409;
    const laterPage = url.searchParams.has('continue');
    if (!this.strikes('apiErrors', laterPage ? 35 : 12)) return undefined;
    return chance.pick<Mishap>([conflict, 429, 500, 503, 'answerLost', 'refused']);
  }
}
