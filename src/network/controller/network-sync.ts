import * as v from 'valibot';
import { UpdaterError } from '../../controller/updaters/client.ts';
import { sameJson } from '../../core/collections.ts';
import { describeIssues } from '../../protocol/issues.ts';
import { NEVER } from '../../runtime/clock.ts';
import { Fence } from '../../runtime/fence.ts';
import { BACKOFF } from '../../runtime/retry.ts';
import type { Runtime } from '../../runtime/runtime.ts';
import { Cell, Table } from '../../runtime/store.ts';
import { type CallOptions, type NextWrite, SyncClient, SyncStateSchema } from '../../runtime/sync-client.ts';
import type { Call, Upstream } from '../../runtime/upstream.ts';
import { type Claim, ClaimSchema, claimKey, claimsIn, type Part, PartSchema, partKey } from '../protocol/parts.ts';
import { ISOLATION, NETWORK_PROTOCOL, type NetworkReport, NetworkReportSchema, type Update } from '../protocol/wire.ts';

const TIMEOUT_MS = 45_000;

/** What is kept of the updater's last report. */
const FactsSchema = v.object({ version: v.optional(v.string()), capabilities: v.optional(v.array(v.string())) });

export interface NetworkSyncOptions {
  upstream: Upstream;
  sender(): Pick<Update, 'cluster' | 'controller'>;
  /** What is live has changed, or the updater's health. */
  onChange(): void;
  /** OVN has taken new parts and nothing else. Their claims counted as live already, so the plan stands. */
  onAdded(claims: readonly Claim[]): void;
  /** OVN holds claims that were never sent from this store. */
  onStrangers(): void;
  onDisplaced(): void;
}

/** Keeps the network updater in step with the plan, by sending the parts that differ from what it last accepted. */
export class NetworkSync {
  readonly #options: NetworkSyncOptions;
  readonly #sync: SyncClient;
  readonly #fence: Fence;
  readonly #facts: Cell<v.InferOutput<typeof FactsSchema>>;
  readonly #applied: Table<Part>;
  /** Claims that are not among the applied parts and may be in OVN: on their way there, or found there. */
  readonly #unsettled: Table<Claim>;
  #url = '';
  #wanted: ReadonlyMap<string, Part> | undefined;
  /** Set where only these parts of the wanted ones can differ from what is applied. */
  #added: Part[] | undefined;
  /** Whether the plan has been compared with what is applied, and nothing was left to send. */
  #settled = false;
  /** Whether the call that has just ended only added parts. */
  #planStands = false;

  constructor(runtime: Runtime, options: NetworkSyncOptions) {
    const { store } = runtime;
    this.#options = options;
    this.#fence = new Fence(store, 'programmer', {
      controllerId: () => options.sender().controller,
      onDisplaced: options.onDisplaced,
    });
    this.#facts = new Cell(store, 'facts', FactsSchema, {});
    this.#applied = new Table(store, 'applied', PartSchema);
    this.#unsettled = new Table(store, 'unsettled', ClaimSchema);
    this.#sync = new SyncClient(runtime, {
      name: 'network',
      state: new Cell(store, 'sync', SyncStateSchema, {}),
      backoff: BACKOFF.urgent,
      read: (call) => this.#read(call),
      nextWrite: () => this.#nextWrite(),
      settled: () => this.#settled,
      onChange: () => this.#noteCall(),
    });
    this.#sync.resync();
  }

  get health(): { version?: string | undefined; error?: string | undefined } {
    return { version: this.#facts.value.version, error: this.#sync.failure?.error };
  }

  /** Until the updater has answered once, a plan might hand out what OVN holds for somebody else. */
  get informed(): boolean {
    return this.#fence.revision !== undefined;
  }

  get canIsolate(): boolean {
    return this.#facts.value.capabilities?.includes(ISOLATION) ?? false;
  }

  get applied(): ReadonlyMap<string, Part> {
    return this.#applied.rows;
  }

  get live(): Claim[] {
    return [...claimsIn(this.applied.values()), ...this.#unsettled.rows.values()];
  }

  want(url: string, parts: ReadonlyMap<string, Part> | undefined): void {
    const moved = url !== (this.#url || url);
    if (moved) this.refresh();
    this.#url = url;
    this.#wanted = moved ? undefined : parts;
    this.#added = undefined;
  }

  /** The plan that was last wanted has gained these parts, and is otherwise the same. */
  wantAlso(parts: ReadonlyMap<string, Part>, added: readonly Part[]): void {
    if (!this.#wanted) [this.#wanted, this.#added] = [parts, []];
    this.#added?.push(...added);
  }

  resync(): void {
    this.#sync.resync();
  }

  refresh(): void {
    this.#sync.resync();
    this.#sync.hurry();
  }

  step(): number {
    return this.#url === '' ? NEVER : this.#sync.step();
  }

  async #read(call: CallOptions): Promise<boolean> {
    const query = new URL(this.#url);
    query.searchParams.set('revision', this.#fence.revision ?? '');
    const { revision, version, owner, patchable, capabilities, claims } = await this.#call({
      ...call,
      method: 'GET',
      url: query.href,
    });
    if (owner && owner.cluster !== this.#options.sender().cluster) {
      throw new Error(`its OVN serves another cluster (${owner.cluster}); give each cluster its own`);
    }
    if (!this.#fence.observe({ revision, ...owner })) return false;
    if (claims || !patchable) this.#fence.distrust();
    this.#facts.update({ version, capabilities });

    const known = new Set(claims ? this.live.map(claimKey) : []);
    const strangers = claims?.filter((claim) => !known.has(claimKey(claim))) ?? [];
    for (const claim of strangers) this.#unsettled.set(claimKey(claim), claim);
    if (strangers.length > 0) this.#options.onStrangers();
    return true;
  }

  #nextWrite(): NextWrite {
    const wanted = this.#wanted;
    if (!wanted) return NEVER;
    // Whether the updater holds exactly the applied parts. If not, the update is a whole one.
    const inStep = !this.#fence.unsure && this.#fence.holder === 'this';
    const added = inStep ? this.#added : undefined;
    const changed = (added ?? [...wanted.values()]).filter((part) => !sameJson(this.applied.get(partKey(part)), part));
    const removed = added ? [] : [...this.applied.keys()].filter((key) => !wanted.has(key));
    this.#settled = inStep && changed.length + removed.length === 0;
    if (this.#settled) this.#wanted = undefined;
    const whole = inStep && wanted.size > 0 ? undefined : [...wanted.values()];
    return this.#settled ? NEVER : (call) => this.#send(call, changed, removed, whole);
  }

  async #send(call: CallOptions, changed: Part[], removed: string[], whole: Part[] | undefined): Promise<void> {
    this.#wanted = undefined;
    const onlyAdds = !whole && removed.length === 0 && !changed.some((part) => this.applied.has(partKey(part)));
    // Stored before the call: should its answer be lost, these claims stay taken and a whole update follows.
    for (const claim of claimsIn(changed)) this.#unsettled.set(claimKey(claim), claim);
    await this.#fence.write(async (precondition) => {
      const json = {
        ...this.#options.sender(),
        ...precondition,
        parts: whole ?? changed,
        removed: whole ? [] : removed,
      };
      const { revision } = await this.#call({ ...call, method: whole ? 'PUT' : 'PATCH', url: this.#url, json });
      for (const key of removed) this.#applied.delete(key);
      for (const part of changed) this.#applied.set(partKey(part), part);
      this.#unsettled.deleteWhere(() => true);
      return revision;
    });
    this.#planStands = onlyAdds;
    if (onlyAdds) this.#options.onAdded(claimsIn(changed));
  }

  /** A plan made before or during a call did not know its outcome. */
  #noteCall(): void {
    if (!this.#planStands) {
      this.#wanted = undefined;
      this.#settled = false;
      this.#options.onChange();
    }
    this.#planStands = false;
  }

  async #call(call: Omit<Call, 'timeoutMs'> & { json?: Update }): Promise<NetworkReport> {
    const answer = await this.#options.upstream.call({ ...call, timeoutMs: TIMEOUT_MS });
    if (!answer.ok) throw new UpdaterError(call.method, answer);
    const report = v.safeParse(NetworkReportSchema, answer.body);
    if (report.success) return report.output;
    const detail = describeIssues(report.issues);
    throw new Error(
      `its answer is not ${NETWORK_PROTOCOL} (${detail}); spec.updaterURL must name "kitelb network updater"`,
    );
  }
}
