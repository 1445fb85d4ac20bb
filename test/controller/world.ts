/** The real controller in the simulated cluster, on the virtual clock, where no machine's speed can change the answer. */

import { CONFIGS, NODES, SERVICES } from '../../src/core/kinds.ts';
import type { Status } from '../../src/core/report.ts';
import type { Call, Peer, Reply } from '../simulation/network.ts';
import { node, service, setting } from '../simulation/objects.ts';
import { conditionOf, socketsShown } from '../simulation/reading.ts';
import { ADDRESSES, urlOf, World, type WorldOptions } from '../simulation/world.ts';
import type { Json } from '../support/kube-api.ts';

export const portRange = { low: 8000, high: 9000 };

/** A default config on host `a`, two nodes, and Services named `old-0`, `old-1` and so on. */
export async function settledWorld(services: number, options: WorldOptions = {}): Promise<World> {
  const world = new World({ pageSize: 250, traced: false, ...options });
  const spec = { default: true, host: ADDRESSES.a, httpUpdaterURL: urlOf('a'), portRange };
  world.api.create(CONFIGS, setting('main', spec));
  for (const number of [1, 2]) world.api.create(NODES, node(number));
  for (let number = 0; number < services; number++)
    world.api.create(SERVICES, service(`old-${number}`, 30_000 + number));
  await world.clock.advance(10_000);
  return world;
}

/** Makes a change after its admission call, and gives the controller a moment. */
export async function edit(world: World, change: () => unknown, waitMs = 500): Promise<void> {
  world.triggerAdmission();
  change();
  await world.clock.advance(waitMs);
}

export function addService(world: World, ...parts: Parameters<typeof service>): Promise<void> {
  return edit(world, () => world.api.create(SERVICES, service(...parts)));
}

export function setReady({ api }: World, name: string, status: 'True' | 'False'): void {
  api.patch(NODES, name, { status: { conditions: [{ type: 'Ready', status }] } });
}

/** Stands in front of a peer. Where `answer` returns nothing, the peer gets the call. */
export function intercept(world: World, host: string, answer: (call: Call, peer: Peer) => Reply | undefined): void {
  const peer = world.network.peers.get(host);
  world.network.peers.set(host, { handle: (call) => answer(call, peer) ?? peer.handle(call) });
}

/** Every call that is sent from now on. */
export function recordCalls(world: World): Call[] {
  const calls: Call[] = [];
  world.network.subscribers.add((call) => calls.push(call));
  return calls;
}

export function isList({ method, url }: Call, resource: string): boolean {
  return method === 'GET' && url.pathname.endsWith(`/${resource}`) && Number(url.searchParams.get('limit')) > 1;
}

export function statusOf(world: World): Status {
  return world.process.controller.status();
}

export function portsOf({ api }: World, name: string): number[] {
  return socketsShown(api.get(SERVICES, `default/${name}`)).map(({ port }) => port);
}

export function conditionOn({ api }: World, name: string, type: 'Ready' | 'Degraded'): Json {
  return conditionOf(api.get(SERVICES, `default/${name}`), `LoadBalancer${type}`);
}

export function targetCounts({ hosts }: World): number[] {
  return [...new Set(hosts.a.listeners.map(({ targets }) => targets.length))];
}
