/** A kitelb updater of the first release or of this one, around the real updater's state machine. */

import * as v from 'valibot';
import { fingerprint } from '../../src/core/collections.ts';
import {
  CAPABILITIES,
  type Capability,
  type ClusterState,
  capabilitiesNeeded,
  type ListenerId,
  PROTOCOL,
  type PutRequest,
  PutRequestSchema,
  targetsOf,
} from '../../src/protocol/whole-state.ts';
import { applyChange, type Change } from '../../src/updater/changes.ts';
import { clusterIn, revisionOf, STATE_FORMAT, type State } from '../../src/updater/state.ts';
import type { Json } from '../support/kube-api.ts';
import { Host, type LiveListener } from './hosts.ts';
import type { Lan } from './lan.ts';
import type { Call, Reply } from './network.ts';
import type { VirtualClock } from './virtual-clock.ts';

export const RELEASED_CAPABILITIES: readonly Capability[] = CAPABILITIES.slice(0, CAPABILITIES.indexOf('sctp'));

const BODY_BYTES_MAX = 8 * 2 ** 20;
const NOTHING: ClusterState = { listeners: [], nodeSets: {} };

export class KitelbHost extends Host {
  readonly plain = false;
  capabilities: readonly Capability[] = CAPABILITIES;
  /** What the last PUT asked for, less what was refused. */
  accepted = NOTHING;
  #serial = 0;
  #state = this.#emptyState();
  #posted: LiveListener[] = [];
  readonly #polls = new Set<() => void>();

  constructor(
    name: string,
    address: string,
    private readonly clock: VirtualClock,
    private readonly lan: Lan,
  ) {
    super(name, address);
    lan.subscribers.add(() => this.#answerPolls());
  }

  can(capability: Capability): boolean {
    return this.capabilities.includes(capability);
  }

  post(body: Json): void {
    const { backendName: name, lbPort: port, lbProtocol: protocol, upstreamServers: servers } = body;
    this.#posted.push(this.posted(body));
    this.#apply({ kind: 'post', posted: { name, port, protocol, servers } });
    this.#serve(this.accepted);
  }

  override loseDisk(): void {
    this.#state = this.#emptyState();
    this.refused = [];
    this.#serve(NOTHING);
  }

  protected answer({ method, url, body, bytes }: Call): Reply {
    if (method === 'GET') return this.#get(url.searchParams);
    if (bytes > BODY_BYTES_MAX) return { status: 413, body: { err: 'the body is over the limit of 8 MiB' } };
    if (method === 'PUT') return this.#put(this.#read(body));
    if (method !== 'DELETE') throw new Error(`${this.name}, a kitelb updater, was sent a ${method}`);
    this.#apply({ kind: 'delete', name: body.backendName });
    this.#serve(this.accepted);
    return { status: 200, body: {} };
  }

  #read(body: Json): PutRequest {
    const parsed = v.safeParse(PutRequestSchema, body);
    if (!parsed.success) throw new Error(`rule 5: ${this.name} was sent ${parsed.issues[0].message}`);
    const { listeners, reservations = [], configs = {} } = parsed.output;
    const needs = listeners.flatMap(capabilitiesNeeded);
    if (listeners.some(({ targets }) => targets.some(({ weight }) => weight))) needs.push('weights');
    if (reservations.length > 0) needs.push('reservations');
    if (Object.values(configs).some(({ announce }) => announce)) needs.push('announce');
    const lacking = needs.find((capability) => !this.can(capability));
    if (lacking) throw new Error(`rule 6: ${this.name} was sent what needs ${lacking}, which it lacks`);
    const names = [...listeners, ...reservations].map(({ name }) => name);
    if (new Set(names).size < names.length) throw new Error(`${this.name} was sent two listeners of one name`);
    return parsed.output;
  }

  #put(put: PutRequest): Reply {
    const { cluster, controller: _, revision: __, ...state } = put;
    const blocked = [...put.listeners, ...(put.reservations ?? [])].filter(({ port }) => port === this.foreignPort);
    const rejections = new Map(
      blocked.map((one) => [one, { name: one.name, reason: 'PortInUse', message: `${one.port} is in use` }]),
    );
    const nextRevision = `revision-${++this.#serial}`;
    const conflict = this.#apply({ kind: 'put', put: { ...put, refused: [] }, nextRevision }, rejections);
    if (conflict) return { status: 409, body: { err: conflict } };

    const refused = clusterIn(this.#state, cluster.id)?.refused ?? [];
    const clash = refused.find(({ reason }) => reason !== 'PortInUse');
    if (clash) throw new Error(`rule 1: ${this.name} was sent two listeners for one socket: ${clash.message}`);
    this.refused = [...new Map([...rejections.values(), ...refused].map((one) => [one.name, one])).values()];
    const taken = ({ name }: ListenerId): boolean => !this.refused.some((one) => one.name === name);
    this.#serve({ ...state, listeners: put.listeners.filter(taken), reservations: put.reservations?.filter(taken) });
    return { status: 200, body: this.#report(cluster.id) };
  }

  /** Returns why the change was turned down, if it was. */
  #apply(change: Change, rejections: Json = new Map()): string | undefined {
    const outcome = applyChange(this.#state, change, rejections);
    if (outcome.kind !== 'accepted') return outcome.message;
    this.#state = outcome.state;
    return undefined;
  }

  #serve(state: ClusterState): void {
    const live = ({ name, owner, address, bind, port, protocol }: ListenerId): LiveListener => {
      const { service, uid, servicePort, config } = owner;
      return { name, service, uid, servicePort, config, address, bind, port, protocol, targets: [], restricted: false };
    };
    this.accepted = state;
    this.#posted = this.#posted.filter(({ name }) => this.#state.posted.some((kept) => kept.name === name));
    this.reservations = state.reservations?.map(live) ?? [];
    this.listeners = this.#posted.concat(
      state.listeners.map((listener) => ({
        ...live(listener),
        // A large cluster has too many to spell out unasked.
        get targets() {
          return targetsOf(listener, state.nodeSets);
        },
        restricted: (listener.sourceRanges ?? state.rangeSets?.[listener.rangeSet ?? '']) !== undefined,
      })),
    );
    const announced = [...state.listeners, ...(state.reservations ?? [])].filter(
      ({ owner }) => state.configs?.[owner.config]?.announce,
    );
    this.lan.want(this.name, new Set(announced.map(({ address }) => address)));
    this.#answerPolls();
  }

  #get(parameters: URLSearchParams): Reply {
    const id = parameters.get('cluster') ?? '';
    const reply = (): Reply => {
      const body = this.#report(id);
      if (parameters.get('revision') === body.cluster.revision) return { status: 200, body };
      const { listeners, nodeSets } = this.accepted;
      const state = parameters.get('schema') === '2' ? this.accepted : { listeners, nodeSets };
      return { status: 200, body: { ...body, cluster: { ...body.cluster, state } } };
    };
    const unchanged = (): boolean => parameters.get('digest') === this.#report(id).digest;
    if (!parameters.has('waitSeconds') || !unchanged()) return reply();
    const later = (answer: (reply: Reply) => void): void => {
      const poll = (): unknown => unchanged() || finish();
      const finish = (): unknown => this.#polls.delete(poll) && answer(reply());
      this.#polls.add(poll);
      this.clock.after(Number(parameters.get('waitSeconds')) * 1000, finish);
    };
    return { status: 200, later };
  }

  #answerPolls(): void {
    for (const poll of this.#polls) poll();
  }

  #report(id: string): Json {
    const { controller, displaced = [] } = clusterIn(this.#state, id) ?? {};
    const addresses = this.can('announce') ? this.lan.reportTo(this.name) : undefined;
    const revision = revisionOf(this.#state, id);
    return {
      protocol: PROTOCOL,
      instanceId: this.#state.instanceId,
      version: '0',
      driver: 'simulated',
      capabilities: this.capabilities,
      ...(this.can('announce') && { hostname: this.name, hostAddresses: [this.address] }),
      ...(this.can('longPoll') && { digest: fingerprint(revision + JSON.stringify(addresses)) }),
      cluster: { revision, controller, displaced, refused: this.refused, reach: {}, addresses },
    };
  }

  #emptyState(): State {
    return { format: STATE_FORMAT, instanceId: `${this.name}-${++this.#serial}`, posted: [], clusters: [] };
  }
}
