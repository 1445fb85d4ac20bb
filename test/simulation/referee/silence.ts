/** Rule 9: a settled system writes nothing, also across a restart. Every write counts but for repeats and their news. */

import type { Json } from '../../support/kube-api.ts';
import type { Host, LiveListener } from '../hosts.ts';
import type { Call } from '../network.ts';
import { RESYNC_MS } from '../process.ts';
import type { World } from '../world.ts';

/** How often the last word on a name is repeated to a plain updater, after a call whose fate is unknown. */
const REPEATS_MAX = 6;
/** PaperLB's updater may miss a call that follows another within this time, so one POST is then repeated. */
const RELOAD_MS = 2000;
/** The shortest wait between two tries of a port that another program holds. */
const RETRY_MS_MIN = 10_000;

const NEWS_MS = 200;

const summaryOf = (listeners: LiveListener[]): string =>
  listeners
    .map(({ name, port, targets, restricted }) => JSON.stringify([name, port, targets, restricted]))
    .sort()
    .join();

export class Silence {
  /** By listener name. */
  readonly #repeatsOwed = new Map<string, number>();
  /** By listener name. */
  readonly #retriedAtMs = new Map<string, number>();
  /** Each listener that a host has refused, with the reason. */
  readonly #refused = new Set<string>();
  /** The writes to the cluster that told of a refusal which no host had made before. */
  #newsWrites = 0;
  /** The last calls that reached the plain updater, the latest first. */
  #calls: Call[] = [];
  /** The last write that went out to it, whether or not it arrived. */
  #sent: Call | undefined;
  /** The crashes in the middle of a run of such writes. The next one may have been noted, and not sent. */
  #unsent = 0;

  constructor(private readonly world: World) {
    world.network.onUnanswered = ({ body }) => this.#repeatsOwed.set(body.backendName, REPEATS_MAX);
    world.network.subscribers.add((call) => {
      if (!call.body.backendName) return;
      this.#sent = call;
      call.signal.addEventListener('abort', () => world.network.onUnanswered(call));
    });
    world.hosts.a.subscribers.add(() => this.#noteRefusals(world.hosts.a));
    world.hosts.paper.subscribers.add((call) => {
      this.#calls = [call, ...this.#calls.slice(0, 2)];
    });
  }

  /** The answer to a call that was just made may not have been stored. */
  noteCrash(): void {
    if (!this.#sent?.caller.alive) return;
    this.#repeatsOwed.set(this.#sent.body.backendName, REPEATS_MAX);
    if (this.world.clock.now() - this.#sent.sentAtMs < NEWS_MS) this.#unsent++;
  }

  async require(): Promise<void> {
    const { api, clock, everyHost, process } = this.world;
    const writes = api.writes - this.#newsWrites;
    for (const host of everyHost) host.subscribers.add((call, before) => this.#check(host, call, before));
    this.world.note('silence is due');
    process.crash({ flushed: true });
    await clock.advance(RESYNC_MS + 5000);
    if (api.writes - this.#newsWrites > writes) throw new Error('rule 9: a settled controller wrote to the cluster');
  }

  #noteRefusals({ refused }: Host): void {
    const { api, clock } = this.world;
    const [{ size }, { writes }] = [this.#refused, api];
    for (const refusal of refused) this.#refused.add(JSON.stringify(refusal));
    if (this.#refused.size === size) return;
    clock.after(NEWS_MS, () => {
      this.#newsWrites += api.writes - writes;
    });
  }

  #check(host: Host, { method, body }: Call, before: LiveListener[]): void {
    const changesNothing = summaryOf(before) === summaryOf(host.listeners);
    if (changesNothing && (host.plain ? this.#isOwedRepeat(body) : this.#isRetry(host, body))) return;
    throw new Error(`rule 9: a settled controller sent ${host.name} a ${method}`);
  }

  #isOwedRepeat({ backendName }: Json): boolean {
    const [repeat, second = 0, first = Number.NEGATIVE_INFINITY] = this.#calls.map(({ sentAtMs }) => sentAtMs);
    // Calls take up to 20 ms.
    if (second - first < RELOAD_MS + 20 && (repeat ?? 0) - second >= RELOAD_MS) return true;
    const owed = this.#repeatsOwed.get(backendName) ?? (this.#unsent-- > 0 ? REPEATS_MAX : 0);
    this.#repeatsOwed.set(backendName, owed - 1);
    return owed > 0;
  }

  /** Rule 8 never gives up on a port that another program holds, or a listener that was POSTed. */
  #isRetry({ foreignPort, listeners: live }: Host, { listeners = [], reservations = [] }: Json): boolean {
    const nowMs = this.world.clock.now();
    const taken = [foreignPort, ...live.filter(({ uid }) => !uid).map(({ port }) => port)];
    const asked: Json[] = [...listeners, ...reservations].filter(({ port }) => taken.includes(port));
    const due = asked.filter(({ name }) => nowMs - (this.#retriedAtMs.get(name) ?? 0) >= RETRY_MS_MIN);
    for (const { name } of due) this.#retriedAtMs.set(name, nowMs);
    return due.length > 0;
  }
}
