/** One seed's story: rounds of edits under faults, each followed by healing, and silence at the end. */

import { Faults } from './faults.ts';
import { RELEASED_CAPABILITIES } from './kitelb-host.ts';
import { RESYNC_MS } from './process.ts';
import { requireOneWriter } from './referee/leadership.ts';
import { requirePromptness } from './referee/promptness.ts';
import { Referee } from './referee/referee.ts';
import { Audit } from './referee/settled.ts';
import { Silence } from './referee/silence.ts';
import { type Feature, featuresOf, type Overrides } from './scenario.ts';
import { SERVICE_NAMES } from './users/tenants.ts';
import { Users } from './users/users.ts';
import { World } from './world.ts';

const EDITS_PER_ROUND = 16;
/** Longer than any call or webhook stays under way, and than a write waits to be stored. */
const IN_FLIGHT_MS = 31_000;
const BACKOFF_MS_MAX = 5 * 60_000;
const SETTLE_MS_MAX = 2 * (BACKOFF_MS_MAX + RESYNC_MS);
/** Longer than the controller holds back a write for an answer that is due. */
const QUIET_MS = 4000;
const UNANNOUNCED: Feature[] = ['webhooks', 'restore', 'lostDisk'];
const REPLICAS = [2, 2, 2, 3];
const CALLS_PER_RUN = [0, 0, 50, 7];

export class SimulationError extends Error {
  constructor(
    readonly trace: string[],
    cause: Error,
  ) {
    super(cause.message, { cause });
  }
}

export async function simulate(seed: number, overrides: Overrides = {}): Promise<World> {
  const features = featuresOf(seed, overrides);
  const resident = features.has('resident');
  const world = new World({
    seed,
    detached: features.has('detached'),
    resident,
    replicas: features.has('standby') ? REPLICAS[seed % REPLICAS.length] : 0,
    callsPerRunMax: resident ? 0 : CALLS_PER_RUN[seed % CALLS_PER_RUN.length],
  });
  world.note(`this seed has: ${[...features].join(' ')}`);
  try {
    await new Story(world, features).play();
    return world;
  } catch (error) {
    world.noteOutcomes();
    throw new SimulationError(world.trace, error as Error);
  }
}

class Story {
  readonly #faults: Faults;
  readonly #referee: Referee;
  readonly #silence: Silence;
  readonly #users: Users;
  /** A plain updater cannot be read, so what it loses unseen is otherwise repaired only by the slow refresh. */
  #needsResync = false;

  constructor(
    private readonly world: World,
    private readonly features: ReadonlySet<Feature>,
  ) {
    this.#faults = new Faults(world, features);
    this.#referee = new Referee(world);
    this.#silence = new Silence(world);
    this.#users = new Users(world, features);
    const { losses } = this.#referee.excuses;
    this.#faults.onLoss = (what) => {
      if (what === 'store') losses.noteStoreLost();
      else losses.review();
      this.#needsResync ||= what === 'paper';
    };
    this.#faults.onCrash = () => this.#silence.noteCrash();
    world.onNewStore = () => losses.noteStoreLost();
    requireOneWriter(world);
    world.hosts.paper.subscribers.add(({ caller }) => {
      this.#needsResync ||= caller.storeId !== world.process.storeId;
    });
    world.clock.afterStep = () => {
      const [error] = world.process.errors;
      if (world.leaderIsMisled && error?.includes('Displaced')) this.#takeOver();
      else if (error) throw new Error(`the controller failed: ${error}`);
      this.#faults.afterStep();
    };
  }

  async play(): Promise<void> {
    this.#equipHosts();
    await this.#users.setUp();
    this.#referee.settled();
    this.#referee.excuses.losses.noteFirstStart();
    await this.#suffer();
    await this.#settle();
    await requirePromptness(this.world, this.#faults, this.features);
    await this.#suffer();
    await this.#settle();
    await this.#silence.require();
  }

  /** As the message of a halted controller tells its operator to. */
  #takeOver(): void {
    this.world.note('the operator runs "kitelb resync --takeover"');
    this.world.leaderIsMisled = false;
    this.world.process.errors.length = 0;
    this.world.process.crash({ wiped: true });
    this.#referee.excuses.losses.noteStoreLost();
  }

  #equipHosts(): void {
    const { chance, hosts, lan, process } = this.world;
    const { features } = this;
    process.evictsAsleep = features.has('evictions');
    if (features.has('foreignPort')) hosts.a.foreignPort = chance.between(8100, 8106);
    if (features.has('stranger')) lan.strangers.add(`192.0.2.${chance.between(201, 203)}`);
    for (const host of features.has('announced') ? [hosts.a] : [hosts.a, hosts.b, hosts.c]) {
      if (!features.has('releasedUpdaters') || chance.percent(30)) continue;
      host.capabilities = RELEASED_CAPABILITIES;
      this.world.note(`${host.name} runs the first release`);
    }
  }

  async #suffer(): Promise<void> {
    const { chance, clock } = this.world;
    this.#faults.begin();
    for (let count = 0; count < EDITS_PER_ROUND; count++) {
      this.#faults.roll(SERVICE_NAMES);
      this.world.triggerAdmission();
      // Admission proves no write: one may be stored late, or never.
      if (!this.#faults.strikes('lateWrites', 30)) await this.#users.edit();
      else if (chance.percent(60)) clock.after(chance.between(1, 30_000), () => this.#users.edit());
      await clock.advance(chance.between(0, chance.pick([20, 200, 3000, 8000])));
    }
  }

  async #settle(): Promise<void> {
    const { world } = this;
    const { clock } = world;
    this.#faults.heal();
    world.note('everything heals');
    await clock.advance(Math.max(IN_FLIGHT_MS, this.#faults.lastsUntilMs - clock.now()));
    const audit = new Audit(world, this.#referee.excuses);
    const deadlineMs = clock.now() + SETTLE_MS_MAX;
    // A controller that sleeps learns of a lost disk, or of an edit whose webhook call was lost, only at a resync.
    const { features } = this;
    const mayBeUnaware = !features.has('resident') && UNANNOUNCED.some((fault) => features.has(fault));
    for (let waitMs = 2 * QUIET_MS + (mayBeUnaware ? RESYNC_MS : 0); ; waitMs = 20_000) {
      if (this.#needsResync) world.process.refresh();
      this.#needsResync = false;
      await clock.advance(waitMs - QUIET_MS);
      const { writes } = world;
      await clock.advance(QUIET_MS);
      const complaints = [...audit.complaints()].join('; ');
      if (!complaints && world.writes === writes) break;
      if (clock.now() > deadlineMs) throw new Error(`it never settles: ${complaints || 'it keeps writing'}`);
    }
    world.note('all is settled');
    this.#referee.settled();
  }
}
