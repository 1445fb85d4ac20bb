import { beforeEach, describe, expect, it } from 'vitest';
import { CONFIGS, LOAD_BALANCERS, SERVICES } from '../../src/core/kinds.ts';
import { listenersPostedTo } from '../../src/core/plan/index.ts';
import { listenerKey } from '../../src/core/updater-view.ts';
import type { FakeHost } from './fake-host.ts';
import { HOST, Planner, range, tcp } from './planner.ts';

let world: Planner;
let lb2: FakeHost;
beforeEach(() => {
  world = new Planner();
  lb2 = world.addHost('lb2');
});
const onBoth = () => ({ hosts: [world.host, lb2].map(({ url }) => ({ httpUpdaterURL: url })) });

describe('a move', () => {
  it('is called off when its cause goes before an updater has accepted it', () => {
    world.addConfig('main', { default: true });
    world.addService('web');
    world.host.error = 'no answer';
    world.editService('web', {}, { ports: '80=8005' });
    world.editService('web', {}, { ports: null });
    world.host.error = undefined;
    world.settle();
    expect(world.ports('web')).toEqual(['8000/TCP']);
  });

  it("keeps the port in a config that spells the host's URL otherwise, though a new host has no room for it", () => {
    world.hosts.set('http://alias.example/api/v1/lb', world.host);
    world.addConfig('alias', { httpUpdaterURL: 'http://alias.example/api/v1/lb' });
    world.addConfig('both', onBoth());
    world.addConfig('second', { host: '192.0.2.2', httpUpdaterURL: lb2.url });
    world.addService('web', {}, { 'config-name': 'alias' });
    world.addService('neighbour', {}, { 'config-name': 'second' });
    world.editService('web', {}, { 'config-name': 'both' });
    expect(world.ports('web')).toEqual(['8000/TCP']);
  });

  it('of two Services from a host that still announces their addresses does not deadlock', () => {
    const pool = { addresses: ['192.0.2.10', '192.0.2.11'], portPolicy: 'Service', announce: { layer2: {} } };
    world.addConfig('pool', { default: true, ...pool, ...onBoth() });
    world.host.role = 'Standby';
    world.addService('stays', { loadBalancerIP: '192.0.2.11', ports: [tcp(443)] });
    world.addService('moves', { loadBalancerIP: '192.0.2.10' });
    world.put(CONFIGS, { metadata: world.config('pool')?.metadata, spec: { hosts: onBoth().hosts.slice(0, 1) } });
    world.editService('moves', { loadBalancerIP: '192.0.2.11' });
    expect(lb2.state.configs?.pool?.announce).toBeUndefined();
  });
});

it('a config that breaks leaves a published port on a host that has yet to confirm it', () => {
  world.addConfig('pair', { default: true, ...onBoth() });
  lb2.error = 'no answer';
  world.addService('web');
  world.editConfig('pair', range(9000, 8000));
  expect(world.settle().desired.get(lb2.url)?.listeners).toMatchObject([{ port: 8000 }]);
});

describe('after the store is lost', () => {
  it('the status decides between two hosts that have different ports', () => {
    world.addConfig('pair', { default: true, ...onBoth() });
    world.addService('web');
    world.host.error = 'no answer';
    world.editService('web', {}, { ports: '80=8005' });
    world.editService('web', {}, { ports: null });
    expect(world.ports('web')).toEqual(['8005/TCP']);

    world.host.error = undefined;
    world.loseStore();
    expect(world.ports('web')).toEqual(['8005/TCP']);
  });

  it('a host that is read late keeps its listener, although the Service cannot have what it asks for', () => {
    world.addConfig('pair', { default: true, ...onBoth() });
    world.addService('web');
    world.editService('web', {}, { ports: '80=9' });
    world.delete(LOAD_BALANCERS, 'default/web');
    world.hosts.delete(lb2.url);
    world.loseStore();
    lb2.forget();
    world.hosts.set(lb2.url, lb2);
    world.settle();
    expect(lb2.names).toEqual(['default_web']);
  });

  it('a Service whose config is missing keeps a port that its former config no longer offers', () => {
    world.addConfig('main', { default: true });
    world.addService('web');
    world.editService('web', {}, { 'config-name': 'missing' });
    world.editConfig('main', { host: '192.0.2.2', httpUpdaterURL: lb2.url });
    world.hosts.delete(world.host.url);
    world.loseStore();
    expect(world.sockets('web')).toEqual([`${HOST}:8000/TCP`]);
    expect(world.mirror.get(LOAD_BALANCERS, 'default/web')).toBeDefined();
  });

  it('a Service keeps its status while the updater of its new config is being read', () => {
    world.addConfig('main', { default: true });
    world.addConfig('twin');
    world.addService('web');
    world.editConfig('main', range(9000, 8000));
    world.hosts.delete(world.host.url);
    world.claims = new Map();
    world.editService('web', {}, { 'config-name': 'twin' });
    expect(world.sockets('web')).toEqual([`${HOST}:8000/TCP`]);
  });
});

it("a Service that a restore brings back without its config stops showing another's port", () => {
  world.addConfig('main', { default: true });
  world.addService('web');
  const { metadata, spec, status } = world.service('web') ?? {};
  const annotations = { 'lb.paperlb.com/config-name': 'missing' };
  world.put(SERVICES, { metadata: { ...metadata, name: 'revived', uid: 'revived', annotations }, spec, status });
  world.settle();
  expect([world.ports('web'), world.ports('revived')]).toEqual([['8000/TCP'], []]);
});

it('a listener that only a LoadBalancer object tells of blocks its port on no other address of the host', () => {
  world.addConfig('lost', { addresses: ['192.0.2.10'], portPolicy: 'Service' });
  world.addConfig('pool', { addresses: ['192.0.2.20'], portPolicy: 'Service' });
  world.addService('web', {}, { 'config-name': 'lost' });
  world.delete(CONFIGS, 'paperlb-system/lost');
  const posted = listenersPostedTo(world.mirror, world.host.url, 'kitelb');
  world.host.reports = {
    applied: new Map(posted.map((listener) => [listenerKey(listener), { state: 'unsure', listener }])),
  };
  world.loseStore();
  world.addService('other', {}, { 'config-name': 'pool' });
  expect(world.claims.get(world.service('other')?.metadata.uid)?.allocations).toMatchObject([
    { address: '192.0.2.20', port: 80 },
  ]);
  expect(world.sockets('web')).toEqual(['192.0.2.10:80/TCP']);
});
