import { describe, expect, it } from 'vitest';
import { CONFIGS, ENDPOINT_SLICES, NODES, SERVICES } from '../../src/core/kinds.ts';
import { node, service } from '../simulation/objects.ts';
import { KUBE_HOST } from '../simulation/process.ts';
import type { World } from '../simulation/world.ts';
import {
  addService,
  edit,
  intercept,
  isList,
  portsOf,
  recordCalls,
  setReady,
  settledWorld,
  statusOf,
  targetCounts,
} from './world.ts';

const MINUTE_MS = 60_000;
const HOSTS = [
  { host: 'a Durable Object', resident: false },
  { host: 'a resident process', resident: true },
];

const feedOf = (world: World, resource: string) => statusOf(world).feeds.find(({ name }) => name === resource);

describe.each(HOSTS)('in $host', ({ resident }) => {
  it('the watch goes on while the routine list fails', async () => {
    const world = await settledWorld(1, { resident });
    world.network.mishapFor = (call) => (isList(call, 'nodes') ? 500 : undefined);
    await world.clock.advance(32 * MINUTE_MS);
    expect(feedOf(world, 'nodes').error).toContain('got 500');

    await edit(world, () => setReady(world, 'node-1', 'False'));
    expect(targetCounts(world)).toEqual([1]);

    world.network.mishapFor = () => undefined;
    await world.clock.advance(2 * MINUTE_MS);
    expect(feedOf(world, 'nodes').error).toBeUndefined();
  });

  it.each([
    {
      while: 'it is stopped',
      isAway: (world: World) => world.process.crash({ flushed: true, stoppedMs: 2 * MINUTE_MS }),
    },
    { while: 'it cannot reach the API server', isAway: (world: World) => refuseCalls(world, 2 * MINUTE_MS) },
  ])(
    'no port is given out twice after etcd is restored, and passes its old version, while $while',
    async ({ isAway }) => {
      const world = await settledWorld(1, { resident });
      const backup = world.api.backUp();
      await edit(world, () => world.api.delete(SERVICES, 'default/old-0'));
      await world.clock.advance(MINUTE_MS);

      const { version } = world.api;
      isAway(world);
      world.api.restore(backup);
      for (let beat = 0; world.api.version <= version; beat++) setReady(world, 'node-2', beat % 2 ? 'True' : 'False');
      await world.clock.advance(3 * MINUTE_MS);
      await addService(world, 'next', 31_000);

      expect([portsOf(world, 'old-0'), portsOf(world, 'next')]).toEqual([[8000], [8001]]);
      expect(world.hosts.a.listeners.map(({ name }) => name)).toEqual(['default_old-0', 'default_next']);
    },
  );

  it('the last resync is the last that worked, and the cause is named, while the API server is down', async () => {
    const world = await settledWorld(1, { resident });
    const { lastResyncAt } = statusOf(world);
    refuseCalls(world, 5 * MINUTE_MS);
    await world.clock.advance(4 * MINUTE_MS);
    expect(lastResyncAt).toBeDefined();
    expect(statusOf(world).lastResyncAt).toBe(lastResyncAt);
    expect(feedOf(world, 'services')).toMatchObject({
      reason: 'Unreachable',
      error: 'cannot connect: connection refused',
    });

    world.hosts.a.loseDisk();
    await world.clock.advance(3 * MINUTE_MS);
    expect(statusOf(world).lastResyncAt > lastResyncAt).toBe(true);
    expect(statusOf(world).feeds.filter(({ error }) => error)).toEqual([]);
    expect(world.hosts.a.listeners).toHaveLength(1);
  });

  it('work goes on, and times are those of the wall clock, after it is set back an hour', async () => {
    const world = await settledWorld(1, { resident });
    world.process.clockErrorMs = -60 * MINUTE_MS;
    await addService(world, 'web', 31_000);
    expect(portsOf(world, 'web')).toEqual([8001]);

    world.hosts.a.loseDisk();
    await world.clock.advance(2 * MINUTE_MS);
    const { time, lastResyncAt } = statusOf(world);
    expect(world.hosts.a.listeners).toHaveLength(2);
    expect(Date.parse(time) - Date.parse(lastResyncAt)).toBeGreaterThan(0);
    expect(Date.parse(time) - Date.parse(lastResyncAt)).toBeLessThanOrEqual(MINUTE_MS);
  });
});

function refuseCalls({ network, clock }: World, durationMs: number): void {
  const untilMs = clock.now() + durationMs;
  network.mishapFor = ({ url }) => (url.hostname === KUBE_HOST && clock.now() < untilMs ? 'refused' : undefined);
}

it('a resident process lists at every start, and a Durable Object that was only evicted does not', async () => {
  const lists = [];
  for (const resident of [true, false]) {
    const world = await settledWorld(1, { resident });
    const calls = recordCalls(world);
    world.process.crash({ flushed: true });
    await world.clock.advance(2 * MINUTE_MS);
    lists.push(calls.filter((call) => isList(call, 'services')).length);
  }
  expect(lists).toEqual([1, 0]);
});

it('a Durable Object that has slept through a restore lists again once a write shows it', async () => {
  const world = await settledWorld(1);
  const backup = world.api.backUp();
  await edit(world, () => world.api.patch(SERVICES, 'default/old-0', { spec: { sessionAffinity: 'ClientIP' } }));
  await world.clock.advance(MINUTE_MS);
  const { version } = world.api;
  world.api.restore(backup);
  while (world.api.version <= version) world.api.patch(NODES, 'node-2', { status: { beat: world.api.version } });

  await edit(
    world,
    () => world.api.patch(CONFIGS, 'paperlb-system/main', { spec: { portRange: { low: 8500 } } }),
    5000,
  );
  expect(portsOf(world, 'old-0')).toEqual([8500]);
  expect(world.hosts.a.accepted.listeners[0].affinitySeconds).toBeUndefined();
});

it('a slow routine list undoes nothing that the watch has brought meanwhile', async () => {
  const world = await settledWorld(2, { resident: true });
  let listed = false;
  intercept(world, KUBE_HOST, (call, api) => {
    if (!isList(call, 'services')) return undefined;
    const reply = api.handle(call);
    listed = true;
    world.api.delete(SERVICES, 'default/old-0');
    world.api.create(SERVICES, service('web', 31_000));
    return { status: 200, later: (answer) => world.clock.after(5000, () => answer(reply)) };
  });
  while (!listed) await world.clock.advance(2000);
  await world.clock.advance(2000);
  const { writes } = world;
  await world.clock.advance(MINUTE_MS);
  expect(world.hosts.a.listeners.map(({ name }) => name)).toEqual(['default_old-1', 'default_web']);
  expect(world.writes).toBe(writes);
});

it.each([401, 403, 530])('a %i whose body is no Status is blamed on something in front', async (status) => {
  const world = await settledWorld(0);
  intercept(world, KUBE_HOST, () => ({ status, body: '<html>Access denied</html>' }));
  await world.clock.advance(MINUTE_MS);
  const { reason, error } = feedOf(world, 'services');
  expect(reason).toBe('Proxy');
  expect(error).toContain(`got ${status} from something in front of the API server`);
  expect(error).not.toMatch(/RBAC|kitelb install/);
});

describe('the slices of a Local Service', () => {
  async function localWorld(): Promise<World> {
    const world = await settledWorld(0, { resident: true });
    world.slices.setPods('default/web', [{ node: 1, state: 'ready' }]);
    await addService(world, 'web', 31_000, { externalTrafficPolicy: 'Local', selector: { app: 'web' } });
    expect(targetCounts(world)).toEqual([1]);
    return world;
  }
  const mirrored = (world: World) =>
    world.process.controller.snapshot().objects.filter(({ kind }) => kind === ENDPOINT_SLICES.kind);

  it('are followed by name while they lack the label, through a list and a restart', async () => {
    const world = await localWorld();
    const { writes } = world.hosts.a;
    world.network.mishapFor = ({ method }) => (method === 'PATCH' ? 503 : undefined);
    await edit(world, () => world.api.patch(SERVICES, 'default/web', { metadata: { labels: null } }));
    world.process.crash({ flushed: true });
    await world.clock.advance(5000);
    expect(world.hosts.a.writes).toBe(writes);

    world.slices.setPods(
      'default/web',
      [1, 2].map((node) => ({ node, state: 'ready' })),
    );
    await world.clock.advance(31_000);
    expect(targetCounts(world)).toEqual([2]);

    world.network.mishapFor = () => undefined;
    await world.clock.advance(31_000);
    const calls = recordCalls(world);
    await world.clock.advance(MINUTE_MS);
    expect(calls.filter(({ url }) => url.pathname.includes('/endpointslices/'))).toEqual([]);
  });

  it('are followed again when a restore has brought them back without the label', async () => {
    const world = await settledWorld(0, { resident: true });
    const place = (...nodes: number[]) =>
      world.slices.setPods(
        'default/web',
        nodes.map((node) => ({ node, state: 'ready' })),
      );
    place(1);
    await addService(world, 'web', 31_000, { selector: { app: 'web' } });
    const backup = world.api.backUp();
    const goLocal = () => world.api.patch(SERVICES, 'default/web', { spec: { externalTrafficPolicy: 'Local' } });
    for (const number of [3, 4, 5, 6, 7, 8, 9]) world.api.create(NODES, node(number));
    await edit(world, goLocal);
    expect(targetCounts(world)).toEqual([1]);

    world.process.crash({ flushed: true });
    world.api.restore(backup);
    goLocal();
    place(1, 2);
    await world.clock.advance(MINUTE_MS);
    expect(targetCounts(world)).toEqual([2]);
  });

  it('go at once when they are really deleted', async () => {
    const world = await localWorld();
    const [{ metadata }] = mirrored(world);
    await edit(world, () => world.api.delete(ENDPOINT_SLICES, `default/${metadata.name}`));
    expect(world.api.events).toContainEqual(expect.objectContaining({ reason: 'UnAvailableLoadBalancer' }));
    expect(mirrored(world)).not.toContainEqual(expect.objectContaining({ metadata }));
  });

  it('are forgotten when the policy changes to Cluster', async () => {
    const world = await localWorld();
    await edit(world, () => world.api.patch(SERVICES, 'default/web', { spec: { externalTrafficPolicy: 'Cluster' } }));
    expect(mirrored(world)).toEqual([]);
    expect(targetCounts(world)).toEqual([2]);
  });
});
