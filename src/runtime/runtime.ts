import { type Counters, zeroCounters } from '../core/report.ts';
import { type Log, messageOf } from '../protocol/log.ts';
import { NEVER } from './clock.ts';
import { ConcurrencyLimit, HOSTED_CONNECTIONS_MAX } from './concurrency-limit.ts';
import type { Dependencies } from './reconciler.ts';
import { splitStore } from './split-store.ts';
import { SteadyClock } from './steady-clock.ts';
import type { Store } from './store.ts';
import { type Connection, type Fetch, Upstream } from './upstream.ts';

/** What the parts of a controller share. */
export interface Runtime {
  store: Store;
  clock: SteadyClock;
  log: Log;
  counters: Counters;
  resident: boolean;
  connectionsMax: number;
  /** Runs a task in the background. The loop stays awake for it, and takes another step when it ends. */
  spawn(task: () => Promise<void>): void;
  /** Asks for another step. */
  wake(): void;
  connect(connection: Connection): Upstream;
}

/** Well inside what one alarm may take, in time and in KV calls. */
const RUN_MS_MAX = 4 * 60_000;
/** A wait shorter than this is cheaper spent awake than as another alarm. */
const LINGER_MS = 2000;

/** Turns a step function into runs, each of which fits in one invocation of a Worker. */
export class Loop {
  readonly runtime: Runtime;
  readonly #limit: ConcurrencyLimit;
  #dueMs: number;
  #tasks = 0;
  #woken = false;
  #stopped = false;
  #endSleep: (() => void) | undefined;

  constructor(dependencies: Dependencies) {
    const {
      store,
      log,
      callsPerRunMax,
      connectionsMax = HOSTED_CONNECTIONS_MAX,
      resident = false,
      counters = zeroCounters(),
    } = dependencies;
    const wake = (): void => {
      this.#woken = true;
      this.#endSleep?.();
    };
    const spawn = (task: () => Promise<void>): void => {
      this.#tasks++;
      task()
        .catch((error: unknown) => log('error', 'a background task failed', { error: messageOf(error) }))
        .finally(() => {
          this.#tasks--;
          wake();
        });
    };
    this.#limit = new ConcurrencyLimit(callsPerRunMax || NEVER, wake, connectionsMax);
    const guardedStore = splitStore({
      put: (key, value) => void (this.#stopped || store.put(key, value)),
      delete: (key) => void (this.#stopped || store.delete(key)),
      list: (prefix) => store.list(prefix),
    });
    const clock = new SteadyClock(dependencies.clock, guardedStore);
    const connect = ({ fetch, headers }: Connection): Upstream => {
      const guardedFetch: Fetch = async (...call) => {
        if (this.#stopped) throw new Error('the controller has stopped');
        return fetch(...call);
      };
      return new Upstream({ fetch: guardedFetch, headers }, this.#limit, clock);
    };
    this.runtime = { store: guardedStore, clock, log, counters, resident, connectionsMax, spawn, wake, connect };
    this.#dueMs = clock.now();
  }

  get overdueMs(): number {
    return Math.max(0, this.runtime.clock.now() - this.#dueMs);
  }

  /** Makes way for a successor on the same store: tasks that are under way can neither call out nor write any more. */
  stop(): void {
    this.#stopped = true;
    this.#limit.close();
    this.runtime.wake();
  }

  /**
   * Steps until nothing is under way or due soon, and returns when to run again. `step` starts whatever is due and
   * returns when it next needs a turn. A run that is out of time or calls returns "now", and its tasks carry on.
   */
  async run(step: () => number): Promise<number> {
    const { clock } = this.runtime;
    const endMs = clock.now() + RUN_MS_MAX;
    this.#limit.refill();
    while (!this.#stopped) {
      this.#woken = false;
      const dueMs = step();
      const nowMs = clock.now();
      this.#dueMs = Math.max(dueMs, nowMs);
      if (this.#limit.starved || nowMs >= endMs) return clock.toWall(nowMs);
      if (this.#woken) continue;
      if (this.#tasks === 0 && dueMs - nowMs > LINGER_MS) return clock.toWall(dueMs);
      await new Promise<void>((resolve) => {
        const cancel = clock.after(Math.max(0, Math.min(dueMs, endMs) - nowMs), resolve);
        this.#endSleep = (): void => {
          cancel();
          resolve();
        };
      });
    }
    return NEVER;
  }
}
