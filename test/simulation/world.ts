/** A cluster, its balancer hosts, the webhooks between them and the real controller, all on one virtual clock. */

import { mutateService } from '../../src/core/admission/mutate.ts';
import type { PublishedSnapshot } from '../../src/core/admission/review.ts';
import { readAuditEvent } from '../../src/core/audit.ts';
import { apiGroupOf, BALANCER_KINDS, SERVICES } from '../../src/core/kinds.ts';
import type { Json } from '../support/kube-api.ts';
import { ApiServer } from './api-server.ts';
import { Chance } from './chance.ts';
import type { Commit } from './etcd.ts';
import { type Host, PlainHost } from './hosts.ts';
import { KitelbHost } from './kitelb-host.ts';
import { Lan } from './lan.ts';
import { Network } from './network.ts';
import { ControllerProcess, KUBE_HOST } from './process.ts';
import { Replica } from './replica.ts';
import { SliceController } from './slice-controller.ts';
import { VirtualClock } from './virtual-clock.ts';

export const ADDRESSES = { a: '192.0.2.1', b: '192.0.2.2', c: '192.0.2.3', paper: '192.0.2.4' };

export function urlOf(host: string): string {
  return `http://${host}.example/api/v1/lb`;
}

export interface WorldOptions {
  seed?: number;
  detached?: boolean;
  resident?: boolean;
  /** How many resident processes elect a leader. With none, one controller works alone. */
  replicas?: number;
  callsPerRunMax?: number;
  /** Small by default, so that most lists take several pages. */
  pageSize?: number;
  traced?: boolean;
}

export class World {
  readonly clock = new VirtualClock();
  readonly api: ApiServer;
  readonly lan = new Lan(this.clock);
  readonly slices: SliceController;
  readonly hosts = {
    a: new KitelbHost('a', ADDRESSES.a, this.clock, this.lan),
    b: new KitelbHost('b', ADDRESSES.b, this.clock, this.lan),
    c: new KitelbHost('c', ADDRESSES.c, this.clock, this.lan),
    paper: new PlainHost('paper', ADDRESSES.paper),
  };
  readonly chance: Chance;
  readonly network: Network;
  readonly replicas: Replica[];
  /** The only controller, or the one that last won the Lease. */
  process: ControllerProcess;
  /** Called when a leader starts without its predecessor's store. */
  onNewStore = (): void => {};
  /** A restored Lease named a former leader, which was restarted and so could not know that its store is old. */
  leaderIsMisled = false;
  readonly detached: boolean;
  readonly trace: string[] = [];
  /** Every record that was published, oldest first. */
  readonly kv: { key: string; atMs: number; text: string }[] = [];
  kvStaleMs = 0;
  /** Whether the API server gets no answer from the mutating webhook. */
  mutationFails = (): boolean => false;
  kvFails = (): boolean => false;
  /** When each copy of a webhook call arrives. None means that it is lost. */
  webhookDelays = (): number[] => [1];

  constructor(options: WorldOptions = {}) {
    const {
      seed = 0,
      detached = false,
      resident = false,
      replicas = 0,
      callsPerRunMax = 0,
      pageSize = 5,
      traced = true,
    } = options;
    this.detached = detached;
    this.api = new ApiServer(this.clock, pageSize);
    this.chance = new Chance(seed);
    this.network = new Network(this.clock, this.chance);
    if (traced) this.network.trace = (line) => this.note(line);
    this.network.peers.set(KUBE_HOST, this.api).set('alias-of-a.example', this.hosts.a);
    for (const host of this.everyHost) this.network.peers.set(`${host.name}.example`, host);
    const put = async (key: string, text: string): Promise<void> => {
      if (this.kvFails()) throw new Error('KV PUT failed: 429');
      this.kv.push({ key, text, atMs: this.clock.now() });
    };
    const hosting = { name: '', snapshots: { put }, detached, resident, callsPerRunMax };
    this.replicas = Array.from({ length: replicas }, (_, at) => {
      const replica = new Replica(this.clock, this.network, { ...hosting, name: `serve-${at + 1} ` });
      replica.onTerm = (keptStore) => this.#beginTerm(replica, keptStore);
      // A restore can hand the Lease back to a leader that was paused, and never knew that it had lost it.
      replica.onRenewal = () => {
        if (replica === this.process) return;
        replica.hasFollowed = false;
        this.#beginTerm(replica, true);
      };
      return replica;
    });
    this.process = this.replicas[0] ?? new ControllerProcess(this.clock, this.network, hosting);
    this.slices = new SliceController(this);
    this.api.subscribers.add((commit) => this.#announce(commit));
  }

  get processes(): ControllerProcess[] {
    return this.replicas.length > 0 ? this.replicas : [this.process];
  }

  get everyHost(): Host[] {
    return Object.values(this.hosts);
  }

  /** The controller's writes to the cluster and to the updaters. */
  get writes(): number {
    return this.everyHost.reduce((sum, host) => sum + host.writes, this.api.writes);
  }

  note(line: string): void {
    this.trace.push(`${((this.clock.now() - this.clock.startMs) / 1000).toFixed(3).padStart(9)}  ${line}`);
  }

  /** The metadata that the mutating webhook leaves a Service with, going by KV as stale as it is. */
  async mutate(service: Json, oldObject?: Json): Promise<Json> {
    if (this.process.isAway || this.mutationFails()) return service.metadata;
    const published: PublishedSnapshot = {
      policy: { clusterName: 'blue', classOnly: false, detached: this.detached },
      read: async (wanted) => {
        const record = this.kv.findLast(({ key, atMs }) => key === wanted && atMs <= this.clock.now() - this.kvStaleMs);
        return record && JSON.parse(record.text).value;
      },
    };
    const resource = { group: '', resource: SERVICES.resource };
    const operation = oldObject ? ('UPDATE' as const) : ('CREATE' as const);
    const request = { uid: '', operation, resource, dryRun: false, object: service, oldObject };
    const { patch = [] } = await mutateService(request, published);
    return { ...service.metadata, ...Object.fromEntries(patch.map(({ path, value }) => [path.split('/')[2], value])) };
  }

  /** For the end of a trace: what the controller makes of each Service. */
  noteOutcomes(): void {
    for (const { service, phase, listeners, problems } of this.process.controller.status().services) {
      const states = listeners.slice(0, 12).map(({ host, port, state }) => `${host}:${port} ${state}`);
      this.note(`the controller has ${service} as ${phase} [${states}] ${problems.map(({ message }) => message)}`);
    }
  }

  triggerAdmission(): void {
    for (const delayMs of this.webhookDelays()) this.clock.after(delayMs, () => this.process.trigger('admission'));
  }

  #beginTerm(leader: Replica, keptStore: boolean): void {
    const { storeId, usage } = this.process;
    const inherits = usage.alarms === 0 || (keptStore && leader === this.process);
    this.leaderIsMisled =
      keptStore && this.api.wasRestored && !leader.hasFollowed && (!inherits || this.leaderIsMisled);
    this.process = leader;
    // A deposed leader rightly stops when an updater tells it of its successor.
    if (!this.leaderIsMisled) leader.errors.length = 0;
    leader.storeId = inherits ? storeId : storeId + 1;
    if (!inherits) this.onNewStore();
  }

  #announce({ kind, type, object, by }: Commit): void {
    if (!this.detached || by === 'controller') return;
    const { name, namespace } = object.metadata;
    const event = {
      verb: { ADDED: 'create', MODIFIED: 'patch', DELETED: 'delete' }[type],
      objectRef: { resource: kind.resource, apiGroup: apiGroupOf(kind), name, namespace },
      responseObject: object,
    };
    const { observations } = readAuditEvent(event, BALANCER_KINDS);
    for (const delayMs of this.webhookDelays())
      this.clock.after(delayMs, () => this.process.trigger('audit', observations));
  }
}
