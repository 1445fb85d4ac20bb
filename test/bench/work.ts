/** The pieces of work that are timed. Each runs in the same way whoever the contender is. */

import { Agent } from 'node:https';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { unique } from '../../src/core/collections.ts';
import { LOAD_BALANCERS } from '../../src/core/kinds.ts';
import { call } from '../support/http.ts';
import { until } from '../support/until.ts';
import { type Arena, NODE_COUNT, WAIT_MS_MAX } from './arena.ts';
import { median } from './figure.ts';
import { timeNginx } from './updater.ts';
import { watch } from './watch.ts';

const CREATORS = 6;
export const BURST_SIZE = 1000;

/** From sending a create to the updater's being called, for one Service at a time. */
export async function timeCreates(arena: Arena, count: number, pauseMs: number): Promise<number[]> {
  const samples: number[] = [];
  while (samples.length < count) {
    await sleep(pauseMs);
    // After a long pause this client has no connection, and its handshake is no part of anyone's work.
    await arena.cluster.request('GET', 'version');
    const name = `single-${arena.publishedAtMs.size}`;
    const next = arena.updaterWrites.length;
    const sentAtMs = performance.now();
    await arena.createService(name);
    await until(() => arena.publishedAtMs.has(name), { intervalMs: 20 });
    samples.push((arena.updaterWrites[next]?.calledAtMs ?? Number.NaN) - sentAtMs);
  }
  return samples;
}

/** From the first create until every Service shows an address. */
export async function timeBurst(arena: Arena): Promise<number> {
  const total = arena.publishedAtMs.size + BURST_SIZE;
  const names = Array.from({ length: BURST_SIZE }, (_, index) => `burst-${index}`).values();
  const startMs = performance.now();
  const create = async (): Promise<void> => {
    for (const name of names) await arena.createService(name);
  };
  await Promise.all(Array.from({ length: CREATORS }, create));
  await until(() => arena.publishedAtMs.size === total, { timeoutMs: WAIT_MS_MAX });
  return Math.max(...arena.publishedAtMs.values()) - startMs;
}

/** Sends a dry-run review to each URL twenty times a second, until the function that it returns is called. */
export function probeAdmission(urls: string[], ca: string): () => number[][] {
  const agent = new Agent({ ca, keepAlive: true, timeout: 2000 });
  const object = { metadata: { name: 'probe' }, spec: { type: 'LoadBalancer', ports: [{ port: 80 }] } };
  const request = {
    uid: 'probe',
    operation: 'CREATE',
    resource: { resource: 'services' },
    namespace: 'default',
    dryRun: true,
    object,
  };
  const samples = urls.map((): number[] => []);
  const timer = setInterval(() => {
    urls.forEach(async (url, index) => {
      const sentAtMs = performance.now();
      const { ok, status } = await call(url, { agent, body: { request } });
      if (!ok) throw new Error(`an admission probe got ${status}`);
      samples[index]?.push(performance.now() - sentAtMs);
    });
  }, 50);
  return () => {
    clearInterval(timer);
    return samples;
  };
}

/** The first node of each round fails in a quiet cluster. The second fails while the first is being written up. */
export async function timeNodeFailures(arena: Arena, rounds: number) {
  const { updaterWrites: writes, updater } = arena;
  let written = 0;
  const stopWatching = await watch(arena.cluster, LOAD_BALANCERS, () => written++);
  const fail = async (node: number) => {
    const [first, reloads, sentAtMs] = [writes.length, await updater.reloads(), performance.now()];
    // The first node is among the targets that each object lists, so both its spec and its status are due.
    const backlog = 2 * arena.publishedAtMs.size - written;
    await arena.setReady(node, false);
    // A controller that calls once for each Service is done when it has paused.
    await until(() => writes.length > first && performance.now() - (writes.at(-1)?.answeredAtMs ?? Number.NaN) > 200, {
      intervalMs: 5,
    });
    const ms = (writes.at(-1)?.answeredAtMs ?? Number.NaN) - sentAtMs;
    const reached = await arena.nodesReached();
    const healthy = arena.nodes.slice(node + 1);
    if (reached.size !== healthy.length || !healthy.every((address) => reached.has(address))) {
      throw new Error(
        `traffic was not fixed: it should reach the nodes after node-${node}, and reaches ${[...reached]}`,
      );
    }
    return { ms, backlog, work: `${writes.length - first} and ${(await updater.reloads()) - reloads}` };
  };
  const results = [];
  for (let round = 0; round < rounds; round++) {
    await arena.untilQuiet();
    const { testMs, reloadMs } = await timeNginx(join(updater.stateDir, 'nginx'));
    await sleep(1000);
    written = 0;
    const nodes = [0, 1] as const;
    results.push({ floorMs: testMs + reloadMs, quiet: await fail(nodes[0]), busy: await fail(nodes[1]) });
    await Promise.all(nodes.map((node) => arena.setReady(node, true)));
  }
  stopWatching();
  return {
    floorMs: median(results.map(({ floorMs }) => floorMs)),
    quietMs: median(results.map(({ quiet }) => quiet.ms)),
    busyMs: median(results.map(({ busy }) => busy.ms)),
    backlog: Math.min(...results.map(({ busy }) => busy.backlog)),
    /** Each count of updater calls and reloads that was seen. */
    work: unique(results.flatMap(({ quiet, busy }) => [quiet.work, busy.work])).join('; '),
  };
}

/** What happens over more than one resync, while every node sends a heartbeat every ten seconds. */
export async function countNoise(arena: Arena): Promise<Record<string, number>> {
  const read = async (): Promise<Record<string, number>> => {
    const { admissionCalls, apiWrites } = await arena.counters();
    return {
      'admission calls': admissionCalls,
      'API writes': apiWrites,
      'updater writes': arena.updaterWrites.length,
      reloads: await arena.updater.reloads(),
    };
  };
  await arena.untilQuiet();
  const before = await read();
  for (let beat = 0; beat < 7 * NODE_COUNT; beat++) {
    await Promise.all([arena.setReady(beat % NODE_COUNT, true), sleep(10_000 / NODE_COUNT)]);
  }
  return Object.fromEntries(Object.entries(await read()).map(([name, count]) => [name, count - (before[name] ?? 0)]));
}
