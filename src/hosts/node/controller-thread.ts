import { Worker } from 'node:worker_threads';
import type { PublishedKey } from '../../core/published.ts';
import { within } from '../../http/deadline.ts';
import { type Log, messageOf } from '../../protocol/log.ts';
import type { Succession } from '../../runtime/term.ts';
import type { CallController } from '../remote-controllers.ts';
import type { Variables } from '../variables.ts';
import type { KubeAccessSource } from './kube-fetch.ts';
import type { Controllers } from './leader-client.ts';
import type { PeerCredentials } from './peer-fetch.ts';
import { connectThread } from './thread-rpc.ts';

/** The build puts it beside the bundle that holds this module. */
const ENTRY_POINT = new URL('controllers.thread.js', import.meta.url);
const RESTART_DELAY_MS = 1000;
const CHECK_MS = 1000;
/** Checks in a row that went unanswered. A pause of the whole process counts as one. */
const HUNG_CHECKS = { suspected: 15, certain: 30 };
const STOP_TIMEOUT_MS = 500;
/** V8's default lets the young generation grow to 48 MiB, and keeps that memory. */
const YOUNG_GENERATION_MIB = 12;

/** What may change under a running thread. */
export interface LiveSettings {
  updaters: PeerCredentials;
  /** On the scale of `uptimeMs`. After it only reads go out. */
  writableUntilMs: number;
}

export interface ThreadSettings {
  stateDir: string;
  variables: Variables;
  /** Absent unless this process holds the Lease. */
  succession: Succession | undefined;
  restarts: number;
  live: LiveSettings;
}

export interface ThreadApi {
  call: CallController;
  update(live: LiveSettings): Promise<void>;
  /** Commits all writes, and says how the controllers are. */
  check(): Promise<{ hung: boolean; storeWorks: boolean }>;
}

export interface ParentApi {
  publish(key: PublishedKey, text: string): Promise<void>;
  kubeAccess: KubeAccessSource | undefined;
}

/** Runs the controllers in a thread, and starts it again when it ends or hangs. */
export class ControllerThread implements Controllers {
  readonly #settings: ThreadSettings;
  readonly #parent: ParentApi;
  readonly #log: Log;
  readonly #published = new Map<PublishedKey, { text: string; record?: unknown }>();
  readonly #checks = setInterval(() => this.#check(), CHECK_MS);
  #current: { worker: Worker; api: ThreadApi };
  #missedChecks = 0;
  #storeWorks = true;
  #stopped = false;

  constructor(settings: Omit<ThreadSettings, 'restarts'>, kubeAccess: KubeAccessSource | undefined, log: Log) {
    this.#settings = { ...settings, restarts: 0 };
    this.#parent = { kubeAccess, publish: async (key, text) => void this.#published.set(key, { text }) };
    this.#log = log;
    this.#current = this.#start();
  }

  readonly call: CallController = (name, method, args) => this.#current.api.call(name, method, args);

  get isResponsive(): boolean {
    return this.#missedChecks < HUNG_CHECKS.suspected;
  }

  /** Whether it can do a leader's work. */
  get isFit(): boolean {
    return this.isResponsive && this.#storeWorks;
  }

  /** The same object until the record is published again, so that what is worked out from it can be kept. */
  async readPublished(key: PublishedKey): Promise<unknown> {
    const published = this.#published.get(key);
    if (published) published.record ??= JSON.parse(published.text);
    return published?.record;
  }

  update(live: LiveSettings): void {
    this.#settings.live = live;
    // A thread that has ended misses nothing, since its successor starts with these.
    this.#current.api.update(live).catch(() => undefined);
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    clearInterval(this.#checks);
    // No call has gone out on a write that is not committed, so a thread that does not answer loses nothing of worth.
    await within(STOP_TIMEOUT_MS, this.#current.api.check()).catch(() => undefined);
    await this.#current.worker.terminate();
  }

  async #check(): Promise<void> {
    if (++this.#missedChecks % HUNG_CHECKS.certain === 0) {
      this.#log('error', 'the controller hangs, and starts again');
      await this.#current.worker.terminate();
    }
    const state = await this.#current.api.check().catch(() => undefined);
    if (!state || state.hung) return;
    this.#missedChecks = 0;
    this.#storeWorks = state.storeWorks;
  }

  #start(): { worker: Worker; api: ThreadApi } {
    const resourceLimits = { maxYoungGenerationSizeMb: YOUNG_GENERATION_MIB };
    const worker = new Worker(ENTRY_POINT, { workerData: this.#settings, resourceLimits })
      .on('error', (error) =>
        this.#log('error', 'the controller crashed, and starts again', { error: messageOf(error) }),
      )
      .once('exit', () => setTimeout(() => this.#restart(), RESTART_DELAY_MS));
    return { worker, api: connectThread(worker, this.#parent) };
  }

  #restart(): void {
    if (this.#stopped) return;
    this.#settings.restarts++;
    this.#current = this.#start();
  }
}
