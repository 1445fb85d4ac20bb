/** Balancer hosts without sockets, as the referee sees them, and PaperLB's own updater. */

import type { Rejection, Target } from '../../src/protocol/whole-state.ts';
import type { Json } from '../support/kube-api.ts';
import type { Call, Peer, Reply } from './network.ts';
import type { Socket } from './reading.ts';

export interface LiveListener extends Socket {
  name: string;
  /** `namespace/name`. What is POSTed has no UID, and tells the Service's port only by its NodePort. */
  service: string;
  uid?: string | undefined;
  servicePort?: number | undefined;
  config?: string | undefined;
  bind?: string | undefined;
  targets: Target[];
  restricted: boolean;
  /** The POST that made it. */
  post?: Call | undefined;
}

export abstract class Host implements Peer {
  abstract readonly plain: boolean;
  writes = 0;
  /** Ports that are held, with no targets. */
  reservations: LiveListener[] = [];
  /** Each write replaces the list, so anyone may keep one. */
  listeners: LiveListener[] = [];
  refused: Rejection[] = [];
  /** A port that another program holds. */
  foreignPort: number | undefined;
  /** By URL, the store of the last controller that got through to it there. */
  readonly knownToStore = new Map<string, number>();
  /** Called after each write, whether or not it was taken. */
  readonly subscribers = new Set<(call: Call, before: LiveListener[]) => void>();

  constructor(
    readonly name: string,
    readonly address: string,
  ) {}

  abstract can(capability: string): boolean;
  /** As PaperLB's operator left it, before the story begins. */
  abstract post(body: Json): void;
  protected abstract answer(call: Call): Reply;

  loseDisk(): void {
    this.listeners = [];
    this.reservations = [];
    this.refused = [];
  }

  handle(call: Call): Reply {
    const before = this.listeners;
    const reply = this.answer(call);
    const url = call.url.origin + call.url.pathname;
    this.knownToStore.set(url, Math.max(this.knownToStore.get(url) ?? 0, call.caller.storeId));
    if (call.method === 'GET') return reply;
    this.writes++;
    for (const subscriber of this.subscribers) subscriber(call, before);
    return reply;
  }

  protected posted({ backendName, lbPort, lbProtocol, upstreamServers }: Json, post?: Call): LiveListener {
    const service = backendName.split('_').slice(0, 2).join('/');
    const socket = { address: this.address, port: lbPort, protocol: lbProtocol };
    return { name: backendName, service, ...socket, targets: upstreamServers, restricted: false, post };
  }
}

/** A file for each name, and no questions asked. */
export class PlainHost extends Host {
  readonly plain = true;

  can(): boolean {
    return false;
  }

  post(body: Json): void {
    this.listeners = [...this.listeners, this.posted(body)];
  }

  protected answer(call: Call): Reply {
    const { method, body } = call;
    if (method !== 'POST' && method !== 'DELETE') return { status: 405, body: {} };
    const others = this.listeners.filter(({ name }) => name !== body.backendName);
    this.listeners = method === 'POST' ? [...others, this.posted(body, call)] : others;
    return { status: 200, body: {} };
  }
}
