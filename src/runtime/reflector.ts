import * as v from 'valibot';
import { compareVersions, type KubeObject, keyOf } from '../core/objects/metadata.ts';
import { type FeedHealth, OptionalApiFailureSchema } from '../core/report.ts';
import { NEVER } from './clock.ts';
import { describeFailure, hasStatus, type WatchEvent } from './kube.ts';
import type { KindStore } from './mirror.ts';
import { BACKOFF, backOff, hurried, RetrySchema } from './retry.ts';
import { Cell } from './store.ts';
import { Unwatched, type UnwatchedContext } from './unwatched.ts';
import { StatusError } from './upstream.ts';

const FailureSchema = v.optional(v.object({ error: v.string(), reason: OptionalApiFailureSchema, retry: RetrySchema }));

const StateSchema = v.object({
  /** Where the watch resumes. Absent while the mirror cannot be trusted until a list has finished. */
  cursor: v.optional(v.string()),
  /** Set while etcd may have been restored unseen. The mirror is the best that is known, and no watch resumes on it. */
  gapAtMs: v.optional(v.number()),
  listedAtMs: v.number(),
  seenAtMs: v.optional(v.number()),
  list: FailureSchema,
  watch: FailureSchema,
});

type Verb = 'list' | 'watch';
const VERBS: readonly Verb[] = ['list', 'watch'];

/** A watch can go silent for good after an etcd restore, and nothing else would show it. */
const RELIST_EVERY_MS = 30 * 60_000;
const WATCH_MS_MIN = 500;
/** How long past its own timeout a watch may stay open before it counts as dead. */
const WATCH_GRACE_MS = 10_000;

export interface ReflectorContext extends UnwatchedContext {
  /** A longer time without a word from the API server is a gap. */
  silenceMsMax: number;
  /** Throws unless the API server is the one that the store was filled from. */
  confirmCluster(afresh: boolean): Promise<void>;
  /** A list has closed the gap that was noticed at this time. */
  onGapClosed(gapAtMs: number): void;
}

/** Keeps one kind's copies current: it lists when it must, and watches for as long as it is asked to. */
export class Reflector {
  readonly #store: KindStore<KubeObject>;
  readonly #context: ReflectorContext;
  readonly #state: Cell<v.InferOutput<typeof StateSchema>>;
  readonly #unwatched: Unwatched;
  readonly #tasks = new Map<Verb, AbortController>();
  /** Ahead of the stored cursor while a watch is open. Events that a crash makes it see twice change nothing. */
  #cursor: string | undefined;
  #openWatch: AbortController | undefined;

  constructor(store: KindStore<KubeObject>, context: ReflectorContext) {
    this.#store = store;
    this.#context = context;
    this.#state = new Cell(context.store, `feed/${store.kind.resource}`, StateSchema, { listedAtMs: 0 });
    this.#unwatched = new Unwatched(store, context);
    this.#cursor = this.#state.value.cursor;
    // A Durable Object starts anew for most alarms, so there only the time that has passed tells of a gap.
    if (context.resident) this.#state.remember({ gapAtMs: context.clock.now(), list: undefined, watch: undefined });
  }

  /** After a gap, work waits for the first try at a list. If that fails, it goes on from what is known. */
  get synced(): boolean {
    return this.#cursor !== undefined && (this.#state.value.gapAtMs === undefined || this.cutOff);
  }

  get listedAtMs(): number {
    return this.#state.value.listedAtMs;
  }

  /** Whether it can neither watch nor list. */
  get cutOff(): boolean {
    const { gapAtMs, list } = this.#state.value;
    return gapAtMs !== undefined && list !== undefined;
  }

  get health(): FeedHealth {
    const { seenAtMs, list, watch } = this.#state.value;
    const watching = this.#openWatch !== undefined && this.#openWatch === this.#tasks.get('watch');
    const { error, reason } = list ?? (watching ? undefined : watch) ?? {};
    const { clock } = this.#context;
    const lastSeenAt = clock.optionalTimestamp(watching ? clock.now() : seenAtMs);
    return { name: this.#store.kind.resource, lastSeenAt, error, reason };
  }

  /** Starts the list or the watch that is due, and returns when it next needs a turn. */
  step(watchUntilMs: number): number {
    const nowMs = this.#context.clock.now();
    const wanted = watchUntilMs - nowMs >= WATCH_MS_MIN;
    const silentMs = nowMs - (this.#state.value.seenAtMs ?? nowMs);
    if (wanted && !this.#tasks.has('watch') && silentMs > this.#context.silenceMsMax) this.#noteGap();

    const cursor = this.#state.value.gapAtMs === undefined ? this.#cursor : undefined;
    const listDue = !this.synced || (wanted && (cursor === undefined || nowMs - this.listedAtMs > RELIST_EVERY_MS));
    return Math.min(
      listDue ? this.#start('list', (task) => this.#list(cursor, task)) : NEVER,
      wanted && cursor !== undefined ? this.#start('watch', (task) => this.#watch(cursor, watchUntilMs, task)) : NEVER,
      cursor === undefined ? NEVER : this.#unwatched.step(),
    );
  }

  /** A trigger shows that the API server is up, so a long wait for it is cut short. */
  hurry(): void {
    const atMs = this.#context.clock.now() + WATCH_MS_MIN;
    for (const verb of VERBS) {
      const failure = this.#state.value[verb];
      if (failure) this.#state.update({ [verb]: { ...failure, retry: hurried(failure.retry, atMs) } });
    }
  }

  /** Joins another kind's gap, so that no plan mixes objects from before a restore with objects from after it. */
  listUnlessListedSince(gapAtMs: number): void {
    if (this.listedAtMs >= gapAtMs) return;
    this.#cancel('watch');
    if (this.cutOff || this.#state.value.gapAtMs === undefined) this.#cancel('list');
    this.#state.update({ gapAtMs, list: undefined });
  }

  /** Distrusts the copies until they have been listed again. */
  reset(): void {
    this.stop();
    this.#cursor = undefined;
    this.#state.update({ cursor: undefined });
  }

  stop(): void {
    for (const verb of VERBS) this.#cancel(verb);
  }

  /** Whether the API server is behind what the mirror has seen, as it is after an etcd restore. */
  async wentBackwards(): Promise<boolean> {
    const seen = this.#cursor;
    return compareVersions(await this.#context.kube.currentVersion(this.#store.kind), seen ?? '') < 0;
  }

  #noteGap(): void {
    this.#state.update({ gapAtMs: this.#state.value.gapAtMs ?? this.#context.clock.now() });
  }

  #cancel(verb: Verb): void {
    this.#tasks.get(verb)?.abort();
    this.#tasks.delete(verb);
  }

  #start(verb: Verb, run: (task: AbortController) => Promise<void>): number {
    if (this.#tasks.has(verb)) return NEVER;
    const retryAtMs = this.#state.value[verb]?.retry.atMs ?? 0;
    if (retryAtMs > this.#context.clock.now()) return retryAtMs;
    const task = new AbortController();
    this.#tasks.set(verb, task);
    this.#context.spawn(async () => {
      try {
        await run(task);
      } catch (error) {
        if (this.#tasks.get(verb) === task) this.#fail(verb, error);
      } finally {
        if (this.#tasks.get(verb) === task) this.#cancel(verb);
      }
    });
    return NEVER;
  }

  /** `trustedUpTo` is set for a routine list, beside which the watch goes on. */
  async #list(trustedUpTo: string | undefined, { signal }: AbortController): Promise<void> {
    await this.#context.confirmCluster(true);
    const objects = new Map<string, KubeObject>();
    let version = '';
    for await (const page of this.#context.kube.list(this.#store.kind)) {
      signal.throwIfAborted();
      this.#store.collect(page.items, objects);
      version = page.metadata.resourceVersion;
    }
    this.#cancel('watch');
    for (const key of objects.keys()) this.#unwatched.release(key);
    const sameHistory = trustedUpTo !== undefined && compareVersions(version, trustedUpTo) >= 0;
    for (const copy of this.#store.all()) {
      const key = keyOf(copy.metadata);
      if (objects.has(key) || !this.#unwatched.retain(key)) continue;
      // Its version may be from a history that a restore has undone, and would then hide every later change.
      objects.set(key, sameHistory ? copy : { ...copy, metadata: { ...copy.metadata, resourceVersion: '0' } });
    }
    this.#store.replace(objects, sameHistory ? version : undefined);

    const nowMs = this.#context.clock.now();
    const { gapAtMs, watch } = this.#state.value;
    this.#cursor = version;
    this.#state.set({ cursor: version, listedAtMs: nowMs, seenAtMs: nowMs, watch });
    if (gapAtMs !== undefined) this.#context.onGapClosed(gapAtMs);
  }

  async #watch(cursor: string, untilMs: number, task: AbortController): Promise<void> {
    const { clock, kube } = this.#context;
    const openedAtMs = clock.now();
    const seconds = Math.max(1, Math.round((untilMs - openedAtMs) / 1000));
    const cancel = clock.after(seconds * 1000 + WATCH_GRACE_MS, () => {
      if (task.signal.aborted) return;
      this.#fail('watch', new Error('the watch went silent'));
      this.#cancel('watch');
    });
    // It opens while the cluster is being confirmed, which saves a waking controller a round trip.
    const confirmed = this.#context.confirmCluster(false);
    const follow = async (): Promise<void> => {
      for await (const events of kube.watch(this.#store.kind, cursor, seconds, task)) {
        await confirmed;
        task.signal.throwIfAborted();
        this.#openWatch = task;
        for (const event of events) this.#take(event);
      }
    };
    await Promise.all([confirmed, follow()]).finally(cancel);
    task.signal.throwIfAborted();
    const openMs = clock.now() - openedAtMs;
    if (openMs < WATCH_MS_MIN) throw new Error('the watch ended at once; a proxy may be buffering it');
    this.#state.update({ cursor: this.#cursor, seenAtMs: clock.now(), watch: undefined });
  }

  #take({ type, object }: WatchEvent): void {
    const { name = '', namespace, resourceVersion } = object.metadata;
    const key = keyOf({ name, namespace });
    this.#cursor = resourceVersion;
    if (type === 'BOOKMARK' || (type === 'DELETED' && this.#unwatched.retain(key))) return;
    this.#unwatched.release(key);
    this.#store.observe(type === 'DELETED' ? 'drop' : 'put', object);
  }

  #fail(verb: Verb, cause: unknown): void {
    const { clock, log, counters } = this.#context;
    // History that has expired is routine, and is answered with a list at once.
    if (verb === 'watch' && hasStatus(cause, 410)) {
      this.reset();
      return;
    }
    const before = this.#state.value[verb];
    const failure = { ...describeFailure(cause), retry: backOff(before?.retry, clock.now(), BACKOFF.failure, cause) };
    if (failure.error !== (before ?? this.health).error)
      log('warn', 'a feed fails', { feed: this.#store.kind.resource, error: failure.error });
    counters.errors++;
    // An API server that turns the watch down has not been away, and a list would only add to its load.
    const turnedDown = cause instanceof StatusError && cause.status < 500;
    if (verb === 'watch' && !turnedDown) this.#noteGap();
    this.#state.update({ cursor: this.#cursor, [verb]: failure });
  }
}
