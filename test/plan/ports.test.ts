import { beforeEach, describe, expect, it } from 'vitest';
import { HOST, Planner, range, tcp, udp } from './planner.ts';

let world: Planner;
beforeEach(() => {
  world = new Planner();
  world.addConfig('main', { default: true });
});

describe('the ports of a Service', () => {
  it.each(['Range', 'Service'])('keep the address while a changed port waits, under %s', (portPolicy) => {
    world.host.driver = 'plain';
    world.editConfig('main', { portPolicy });
    world.addService('web', { ports: [tcp(8000)] });

    world.host.error = 'connection refused';
    world.editService('web', { ports: [tcp(8001)] });
    expect(world.health('web')).toContain('UpdaterUnreachable');
    expect(world.ingress('web')).toMatchObject([{ ip: HOST }]);
    expect(world.reached(8000)).toEqual(['a:38000']);

    world.host.error = undefined;
    world.settle();
    const port = portPolicy === 'Range' ? 8000 : 8001;
    expect(world.health('web')).toBe('Ready');
    expect(world.ports('web')).toEqual([`${port}/TCP`]);
    expect(world.reached(port)).toEqual(['a:38001']);
  });

  it('are given all or none, and as soon as there is room', () => {
    world.editConfig('main', range(8000, 8001));
    world.addService('first');
    world.addService('greedy', { ports: [tcp(80), tcp(443)] });
    expect(world.health('greedy')).toMatch(/^Pending PoolExhausted: .*main.*widen spec.portRange/);
    expect(world.ports('greedy')).toEqual([]);

    world.addService('modest');
    expect(world.ports('modest')).toEqual(['8001/TCP']);
    world.removeService('first');
    world.removeService('modest');
    expect(world.ports('greedy')).toEqual(['8000/TCP', '8001/TCP']);
  });

  it('keep serving when one more does not fit', () => {
    world.editConfig('main', range(8000, 8000));
    world.addService('growing');
    world.editService('growing', { ports: [tcp(443), tcp(80)] });
    expect(world.health('growing')).toMatch(/^Degraded PoolExhausted/);
    expect(world.reached(8000)).toEqual(['a:30080']);
  });

  it('are never held twice, even under two configs on one host', () => {
    for (const name of ['twin-0', 'twin-1', 'twin-2', 'twin-3']) {
      world.addService(name, {}, { 'config-name': `twin-${Number(name.at(-1)) % 2}` });
    }
    world.addConfig('twin-0', range(9000, 9003));
    world.addConfig('twin-1', range(9000, 9003));
    expect([0, 1, 2, 3].flatMap((n) => world.ports(`twin-${n}`)).sort()).toEqual(
      [9000, 9001, 9002, 9003].map((port) => `${port}/TCP`),
    );
  });

  it('cannot be SCTP through a proxy, which an Event and a condition say', () => {
    world.addService('signalling', { ports: [tcp(80), { ...tcp(3868), protocol: 'SCTP' }] });
    expect(world.health('signalling')).toMatch(/^Pending UnsupportedProtocol: port 3868\/SCTP/);
    expect(world.condition('signalling', 'LoadBalancerPortsError')).toMatchObject({ status: 'True' });
    expect(world.events('signalling')).toEqual([expect.stringContaining('3868/SCTP')]);
    expect(world.ports('signalling')).toEqual([]);

    world.editService('signalling', { ports: [tcp(80)] });
    expect(world.health('signalling')).toBe('Ready');
    expect(world.condition('signalling', 'LoadBalancerPortsError')).toBeUndefined();
  });

  it('can be SCTP with the nftables driver', () => {
    world.host.driver = 'nftables';
    world.addService('signalling', { ports: [tcp(80), { ...tcp(3868), protocol: 'SCTP' }] });
    world.loseStore();
    expect(world.ports('signalling')).toEqual(['8000/TCP', '8001/SCTP']);
    expect(world.health('signalling')).toBe('Ready');
  });

  it('need a NodePort, which may be picked by hand', () => {
    world.addService('by-hand', { ports: [{ port: 80 }] });
    expect(world.health('by-hand')).toMatch(/^Pending NoNodePort: .*allocateLoadBalancerNodePorts/);
    world.editService('by-hand', { ports: [{ port: 80, nodePort: 31_234 }] });
    expect(world.reached(8000)).toEqual(['a:31234']);
  });

  it('are called Ready only where they listen', () => {
    world.host.driver = 'haproxy';
    world.addService('dns', { ports: [tcp(53)] });
    world.editService('dns', { ports: [tcp(53), udp(53)] });
    expect(world.condition('dns')).toMatchObject({ status: 'True', message: `listening on ${HOST}:8000/TCP` });
    expect(world.health('dns')).toMatch(/^Degraded Unsupported: port 53\/UDP needs UDP/);

    world.host.driver = 'nginx';
    world.settle();
    world.host.driver = 'haproxy';
    world.settle();
    expect(world.ports('dns')).toEqual(['8000/TCP', '8000/UDP']);
    expect(world.condition('dns')?.message).toBe(`listening on ${HOST}:8000/TCP`);
  });
});

describe('a port that is asked for', () => {
  it('comes back to a Service that is made again', () => {
    for (const _life of ['first', 'second']) {
      world.addService('pinned', { ports: [tcp(80), tcp(443)] }, { ports: 'tcp-443 = 8009, 80=8008' });
      expect(world.ports('pinned')).toEqual(['8008/TCP', '8009/TCP']);
      expect(world.reached(8009)).toEqual(['a:30443']);
      world.removeService('pinned');
      expect(world.service('pinned')).toBeUndefined();
    }
  });

  it('is never taken from its holder, not even by an older Service', () => {
    world.addService('older');
    world.addService('holder', { ports: [tcp(443)] });
    world.editService('older', {}, { ports: '8001' });
    expect(world.health('older')).toMatch(/^Degraded PortInUse: .*held by the Service default\/holder/);
    expect([world.reached(8000), world.reached(8001)]).toEqual([['a:30080'], ['a:30443']]);

    world.removeService('holder');
    expect(world.ports('older')).toEqual(['8001/TCP']);
    expect(world.reached(8000)).toEqual([]);
  });

  it('goes to the one that asks, though an older Service waits for any', () => {
    world.addService('older', {}, { 'config-name': 'late' });
    world.addService('newer', {}, { 'config-name': 'late', ports: '9000' });
    world.addConfig('late', range(9000, 9001));
    expect([world.ports('older'), world.ports('newer')]).toEqual([['9001/TCP'], ['9000/TCP']]);
  });

  it('can be traded between two ports of one Service', () => {
    world.addService('traded', { ports: [tcp(80), tcp(443)] });
    world.editService('traded', {}, { ports: '80=8001, 443=8000' });
    expect(world.ports('traded')).toEqual(['8001/TCP', '8000/TCP']);
    expect(world.listeners('traded').find(({ port }) => port === 8000)?.owner.servicePort).toBe(443);
    expect(world.reached(8000)).toEqual(['a:30443']);
    expect(world.health('traded')).toBe('Ready');
  });

  it('must lie in the range', () => {
    world.addService('outside', {}, { ports: '8010' });
    expect(world.health('outside')).toMatch(/^Pending PortOutOfRange: .*8000 to 8009/);
  });
});

describe('a port that another program holds', () => {
  it('is tried again alone, and the rest follow once it is free', () => {
    world.host.occupied.add(8005);
    world.addService('dns', { ports: [tcp(53), tcp(80)] }, { ports: '53=8005' });
    expect(world.health('dns')).toMatch(/^Pending PortInUse: .*in use on the balancer host/);

    world.host.retryIsDue = true;
    expect(world.plan().desired.get(world.host.url)?.listeners).toMatchObject([{ port: 8005 }]);
    world.host.occupied.clear();
    world.settle();
    expect(world.ports('dns')).toEqual(['8005/TCP', '8000/TCP']);
  });

  it.each([[[]], [[8100, 8101]]])('is tried alone also by a Service that it was never refused to (%j)', (before) => {
    world.addConfig('old', range(8100, 8101));
    world.addConfig('tight', range(8200, 8201));
    world.host.occupied.add(8201);
    world.addService('refused', {}, { 'config-name': 'tight', ports: '8201' });
    if (before.length > 0) world.addService('dns', { ports: [tcp(80), udp(53)] }, { 'config-name': 'old' });
    world.addService('dns', { ports: [tcp(80), udp(53)] }, { 'config-name': 'tight' });
    world.editService('refused', {}, { ports: '9' });

    world.host.retryIsDue = true;
    const sent = world.plan().desired.get(world.host.url)?.listeners;
    expect(sent?.map(({ port }) => port).sort()).toEqual([...before, 8201]);
  });

  it('is named in the same words to those who wait, whoever is trying it', () => {
    world.host.occupied.add(8005);
    world.addService('first', {}, { ports: '8005' });
    world.addService('second', {}, { ports: '8005' });
    const problems = world.settle().outcomes.get('default/second')?.problems;
    expect(problems).toMatchObject([{ reason: 'PortInUse' }]);

    world.host.retryIsDue = true;
    const retrying = world.plan().outcomes;
    expect(retrying.get('default/first')?.listeners).toMatchObject([{ state: 'Waiting' }]);
    expect(retrying.get('default/second')?.problems).toEqual(problems);
  });
});
