/** Elects one leader among several processes, by a Kubernetes Lease. No two machines' clocks are ever compared. */

import * as v from 'valibot';
import { sameJson } from '../core/collections.ts';
import { pathOf, type Resource } from '../core/kinds.ts';
import { GROUP, SYSTEM_NAMESPACE } from '../core/names.ts';
import { messageOf } from '../protocol/log.ts';
import type { Clock } from './clock.ts';
import { hasStatus, type KubeClient, KubeError } from './kube.ts';
import type { Succession } from './term.ts';

/** A follower takes a Lease that it has seen unchanged for this long. */
export const LEASE_SECONDS = 10;
/** A leader may write for this long after it began its last good renewal. The rest is for calls to arrive. */
export const WRITE_DEADLINE_MS = 7000;
const TIMEOUT_MS = 3000;
/** A follower looks often, so that a clean stop leaves only a short gap. */
const PERIOD_MS: Record<Role['kind'], number> = { leader: 2000, follower: 500, undecided: 1000, alone: 10_000 };

const LEASES: Resource = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', resource: 'leases', namespaced: true };
const LEASE = { namespace: SYSTEM_NAMESPACE, name: 'kitelb' };
const URL_ANNOTATION = `${GROUP}/leader-url`;

const LeaseSchema = v.object({
  metadata: v.looseObject({ resourceVersion: v.string(), annotations: v.optional(v.record(v.string(), v.string())) }),
  spec: v.optional(
    v.looseObject({
      holderIdentity: v.optional(v.string()),
      acquireTime: v.optional(v.string()),
      leaseDurationSeconds: v.optional(v.number()),
      leaseTransitions: v.optional(v.number()),
    }),
    {},
  ),
});
type Lease = v.InferOutput<typeof LeaseSchema>;

export type Role =
  | { kind: 'leader'; succession: Succession }
  | { kind: 'follower'; leader: string; leaderUrl: string | undefined }
  /** The cluster grants no Lease, so this process works as the only one. */
  | { kind: 'alone' }
  /** The API server has not answered yet. */
  | { kind: 'undecided' };

export interface Election {
  role: Role;
  /** On the scale of `uptimeMs`. No write may go out after it. */
  writableUntilMs: number;
  /** Why the last round failed, if it did. */
  error: string | undefined;
}

export interface ElectorOptions {
  kube: KubeClient;
  clock: Clock;
  /** Never steps, and goes on while the process is paused or the machine is suspended. */
  uptimeMs(): number;
  /** No two live processes may share it. One that finds its own in the Lease takes over at once. */
  identity: string;
  /** Where followers reach this process while it leads. */
  url: string;
  /** Set where other processes are known to exist. It then never works alone, even if it is denied the Lease. */
  hasPeers?: boolean;
  /** While it says no, the Lease is left to run out, so that a healthier process can take it. */
  isFit(): boolean;
  /** Called after every round. */
  onRound(election: Election): void;
}

export class LeaderElector {
  readonly #options: ElectorOptions;
  #election: Election = { role: { kind: 'undecided' }, writableUntilMs: 0, error: undefined };
  /** Another holder's Lease, and since when it has been so. It is whole, since a restored etcd uses versions again. */
  #observed: { lease: Lease | undefined; atMs: number } | undefined;
  /** The `acquireTime` of the last leader that it followed. */
  #followedTerm: string | undefined;
  #round: Promise<void> | undefined;
  #cancelTimer: (() => void) | undefined;
  #stopped = false;

  constructor(options: ElectorOptions) {
    this.#options = options;
  }

  /** Resolves after the first round. It never gives up. */
  start(): Promise<void> {
    this.#round = this.#campaign().then(
      () => this.#endRound(undefined),
      (error: unknown) => this.#endRound(messageOf(error)),
    );
    return this.#round;
  }

  /** Gives the Lease up, so that a follower need not wait for it. The caller must have stopped writing. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#cancelTimer?.();
    await this.#round;
    if (this.#election.role.kind !== 'leader') return;
    const lease = await readLease(this.#options.kube);
    // The acquireTime stays: it tells the next leader whether its store is the latest.
    if (lease?.spec.holderIdentity === this.#options.identity) await this.#write(lease, { holderIdentity: '' });
  }

  #endRound(error: string | undefined): void {
    if (this.#stopped) return;
    this.#election = { ...this.#election, error };
    this.#options.onRound(this.#election);
    const periodMs = PERIOD_MS[error === undefined ? this.#election.role.kind : 'undecided'];
    this.#cancelTimer = this.#options.clock.after(periodMs, () => this.start());
  }

  async #campaign(): Promise<void> {
    try {
      const lease = await readLease(this.#options.kube);
      if (!this.#mayHold(lease)) this.#follow(lease);
      else if (this.#options.isFit()) await this.#hold(lease);
    } catch (error) {
      // Another process wrote first, and the next look shows which.
      if (hasStatus(error, 409) && !this.#stopped) return this.#campaign();
      // An API server that has just started denies everyone for a moment, which must not make two writers.
      const hasSeenLease = ['leader', 'follower'].includes(this.#election.role.kind);
      if (!isDenied(error) || hasSeenLease || this.#options.hasPeers) throw error;
      this.#become({ kind: 'alone' }, Number.POSITIVE_INFINITY);
    }
  }

  #mayHold(lease: Lease | undefined): boolean {
    // A leader whose Lease was deleted goes on writing until its deadline, so a follower waits that out too.
    const taken = lease
      ? ![undefined, '', this.#options.identity].includes(lease.spec.holderIdentity)
      : this.#election.role.kind === 'follower';
    if (!taken) return true;
    const nowMs = this.#options.uptimeMs();
    if (!this.#observed || !sameJson(this.#observed.lease, lease)) this.#observed = { lease, atMs: nowMs };
    return nowMs - this.#observed.atMs >= (lease?.spec.leaseDurationSeconds ?? LEASE_SECONDS) * 1000;
  }

  #follow(lease: Lease | undefined): void {
    if (!lease) return;
    this.#followedTerm = lease.spec.acquireTime;
    const leaderUrl = lease.metadata.annotations?.[URL_ANNOTATION];
    this.#become({ kind: 'follower', leader: lease.spec.holderIdentity ?? '', leaderUrl }, 0);
  }

  async #hold(lease: Lease | undefined): Promise<void> {
    const { clock, identity, uptimeMs } = this.#options;
    const { role } = this.#election;
    const startMs = uptimeMs();
    const now = microTime(clock.now());
    const { acquireTime: previous, leaseTransitions = 0, holderIdentity } = lease?.spec ?? {};
    const renewing = role.kind === 'leader' && role.succession.current === previous;
    // A restore of etcd can bring an old term back. No store is then the latest, and none has the new term.
    const isTermUncertain = role.kind === 'follower' && this.#followedTerm !== previous;
    const succession = renewing ? role.succession : { previous: isTermUncertain ? now : previous, current: now };
    await this.#write(lease, {
      holderIdentity: identity,
      leaseDurationSeconds: LEASE_SECONDS,
      acquireTime: succession.current,
      renewTime: now,
      leaseTransitions: leaseTransitions + Number(lease !== undefined && holderIdentity !== identity),
    });
    if (uptimeMs() >= startMs + WRITE_DEADLINE_MS) throw new Error('this process was paused while it wrote the Lease');
    this.#observed = undefined;
    this.#become({ kind: 'leader', succession }, startMs + WRITE_DEADLINE_MS);
  }

  /** The role stays the same object for as long as it is the same role. */
  #become(role: Role, writableUntilMs: number): void {
    const current = this.#election.role;
    this.#election = { role: sameJson(current, role) ? current : role, writableUntilMs, error: undefined };
  }

  /** The resourceVersion makes it a compare-and-swap. */
  async #write(lease: Lease | undefined, spec: Lease['spec']): Promise<void> {
    const annotations = { ...lease?.metadata.annotations, [URL_ANNOTATION]: this.#options.url };
    const { apiVersion, kind } = LEASES;
    const metadata = { ...LEASE, ...lease?.metadata, annotations };
    const json = { apiVersion, kind, metadata, spec: { ...lease?.spec, ...spec } };
    const path = pathOf(LEASES, lease ? LEASE : { namespace: LEASE.namespace });
    await this.#options.kube.request(lease ? 'PUT' : 'POST', path, { json, timeoutMs: TIMEOUT_MS });
  }
}

/** The rule for every call of a controller. Ask with no wait between the answer and the call. */
export function mayCall(method: string, uptimeMs: number, writableUntilMs: number): boolean {
  return method === 'GET' || uptimeMs < writableUntilMs;
}

/** Where the holder of the Lease answers, if there is one. */
export async function leaderUrl(kube: KubeClient): Promise<string | undefined> {
  const lease = await readLease(kube);
  return lease?.spec.holderIdentity ? lease.metadata.annotations?.[URL_ANNOTATION] : undefined;
}

async function readLease(kube: KubeClient): Promise<Lease | undefined> {
  try {
    return v.parse(LeaseSchema, await kube.request('GET', pathOf(LEASES, LEASE), { timeoutMs: TIMEOUT_MS }));
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}

/** A 403 is RBAC without Leases, and a 404 on a write is a cluster without kitelb's namespace. A proxy's is neither. */
function isDenied(error: unknown): boolean {
  return error instanceof KubeError && error.fromApiServer && [403, 404].includes(error.status);
}

function microTime(timeMs: number): string {
  return new Date(timeMs).toISOString().replace('Z', '000Z');
}
