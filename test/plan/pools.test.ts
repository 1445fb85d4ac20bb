import { beforeEach, describe, expect, it } from 'vitest';
import { Planner, range, tcp, udp } from './planner.ts';

let world: Planner;
beforeEach(() => {
  world = new Planner();
});

const at = (last: number) => `192.0.2.${last}`;
const addPool = (name: string, addresses: string[], spec = {}) =>
  world.addConfig(name, { default: true, addresses, portPolicy: 'Service', ...spec });
const showing = (...addresses: string[]) => ({ loadBalancer: { ingress: addresses.map((ip) => ({ ip })) } });

describe('a pool', () => {
  it("shares an address while the Services' own ports do not clash", () => {
    const addresses = [at(20), `${at(10)} - ${at(11)}`];
    addPool('pool', addresses);
    const cases = [
      { name: 'web-1', ports: [tcp(80)], host: at(10) },
      { name: 'mail', ports: [tcp(25)], host: at(10) },
      { name: 'quic', ports: [udp(80)], host: at(10) },
      { name: 'web-2', ports: [tcp(80)], host: at(11) },
      { name: 'both', ports: [tcp(25), tcp(80)], host: at(20) },
    ];
    for (const { name, ports, host } of cases) {
      world.addService(name, { ports });
      expect(world.sockets(name)).toEqual(ports.map(({ port, protocol }) => `${host}:${port}/${protocol}`));
      expect(world.listeners(name)).toMatchObject(
        ports.map(({ nodePort }) => ({ bind: host, targets: [{ port: nodePort }] })),
      );
    }

    world.addService('web-3');
    expect(world.health('web-3')).toMatch(/^Pending PoolExhausted: .*add to spec.addresses/);
    world.editConfig('pool', { addresses: [`${at(4)}/31`, ...addresses] });
    expect(world.sockets('web-3')).toEqual([`${at(4)}:80/TCP`]);
    expect(world.addresses('web-1')).toEqual([at(10)]);
  });

  it('fills the range on one address before it uses the next', () => {
    addPool('ranged', [`${at(8)}/30`], { portPolicy: 'Range', ...range(8000, 8001) });
    const names = ['a', 'b', 'c'];
    for (const name of names) world.addService(name);
    expect(names.flatMap((name) => world.sockets(name))).toEqual([
      `${at(8)}:8000/TCP`,
      `${at(8)}:8001/TCP`,
      `${at(9)}:8000/TCP`,
    ]);
  });

  it('gives the address that is asked for, and never takes it from its holder', () => {
    addPool('asked', [`${at(0)}/24`]);
    world.addService('by-field', { loadBalancerIP: at(77) });
    expect(world.addresses('by-field')).toEqual([at(77)]);

    world.addService('by-annotation', {}, { addresses: ` ${at(77)} ` });
    world.addService('stray', { loadBalancerIP: '203.0.113.1' });
    expect(world.health('by-annotation')).toMatch(/^Pending PortInUse: .*default\/by-field/);
    expect(world.health('stray')).toMatch(/^Pending AddressUnavailable: .*203.0.113.1.*config asked/);

    world.removeService('by-field');
    expect(world.addresses('by-annotation')).toEqual([at(77)]);
    world.editService('by-annotation', {}, { addresses: at(78) });
    expect(world.addresses('by-annotation')).toEqual([at(78)]);
    expect(world.listeners('by-annotation')).toMatchObject([{ bind: at(78) }]);
  });

  it('may be far too large to list', () => {
    addPool('vast', ['2001:db8::/32', at(1)], { portPolicy: 'Range', ...range(8000, 8009) });
    world.addService('vast');
    expect(world.reached(8000)).toEqual(['a:30080']);
    expect(world.config('vast')?.status).toMatchObject({ portsUsed: 1, portsTotal: `${(2n ** 96n + 1n) * 10n}` });
  });

  it('with one family serves a Service that prefers two, and not one that requires them', () => {
    addPool('single', [at(1)]);
    const ipFamilies = ['IPv4', 'IPv6'];
    world.addService('prefers', { ipFamilies, ipFamilyPolicy: 'PreferDualStack' });
    world.addService('requires', { ipFamilies, ipFamilyPolicy: 'RequireDualStack' });
    expect(world.addresses('prefers')).toEqual([at(1)]);
    expect(world.health('requires')).toMatch(/^Pending AddressUnavailable: .*an IPv6 address/);
  });

  it('says so, and is not Ready, when the host does not have the address', () => {
    world.host.reports = { awaitedAddresses: [at(1)] };
    addPool('unrouted', [at(1)]);
    world.addService('web');
    expect(world.health('web')).toMatch(/^Degraded AddressNotOnHost: .*192\.0\.2\.1/);
    expect(world.condition('web')).toMatchObject({ status: 'False', reason: 'AddressNotOnHost' });
    expect(world.addresses('web')).toEqual([at(1)]);
  });

  it('can leave out .0 and .255', () => {
    addPool('pool', ['192.0.2.254-192.0.3.1'], { avoidBuggyIPs: true });
    for (const name of ['a', 'b', 'c']) world.addService(name);
    expect(['a', 'b', 'c'].flatMap((name) => world.addresses(name))).toEqual([at(254), '192.0.3.1']);
  });

  it.each([
    { change: 'adds', ports: [tcp(25), tcp(80)] },
    { change: 'changes to', ports: [tcp(80)] },
  ])("names the neighbour, and keeps the address, of a Service that $change its neighbour's port", ({ ports }) => {
    addPool('pool', [`${at(10)}/31`]);
    world.addService('web');
    world.addService('mail', { ports: [tcp(25)] });
    world.editService('mail', { ports });
    expect(world.health('mail')).toMatch(/PortInUse: .*default\/web.*another address .*lb.paperlb.com\/addresses/);
    expect(world.addresses('mail')).toEqual([at(10)]);

    world.editService('mail', {}, { addresses: at(11) });
    expect([world.health('mail'), world.addresses('mail')]).toEqual(['Ready', [at(11)]]);
  });
});

describe('among several pools', () => {
  it('the next default that serves the namespace is used when one is full, and nobody moves back', () => {
    addPool('first', [at(10)]);
    addPool('elsewhere', [at(20)], { namespaces: ['other'] });
    addPool('second', [at(30)]);
    for (const name of ['a', 'b', 'c']) world.addService(name);
    expect([world.addresses('a'), world.addresses('b')]).toEqual([[at(10)], [at(30)]]);
    expect(world.health('c')).toMatch(/^Pending PoolExhausted: config first/);

    world.removeService('c');
    world.removeService('a');
    expect(world.addresses('b')).toEqual([at(30)]);
  });

  it('one without autoAssign serves only those who ask for it or for one of its addresses', () => {
    addPool('reserved', [`${at(10)}/31`], { autoAssign: false });
    addPool('open', [at(20)]);
    world.addService('any');
    world.addService('one-too-many');
    world.addService('by-address', {}, { 'metallb.universe.tf/loadBalancerIPs': at(11) });
    world.addService('by-pool', {}, { 'metallb.io/address-pool': 'reserved' });
    const shown = ['any', 'one-too-many', 'by-address', 'by-pool'].map((name) => world.addresses(name));
    expect(shown).toEqual([[at(20)], [], [at(11)], [at(10)]]);
  });

  it('a Service follows the address that it asks for into another config, if that allows its namespace', () => {
    addPool('open', [at(10)]);
    addPool('other', [at(20)], { default: false });
    addPool('private', [at(30)], { default: false, namespaces: ['ops'] });
    world.addService('web');
    world.editService('web', { loadBalancerIP: at(20) });
    expect(world.explain('web')).toMatchObject({ phase: 'Ready', config: 'other', listeners: [{ host: at(20) }] });

    world.editService('web', { loadBalancerIP: at(30) });
    expect(world.health('web')).toMatch(/^Degraded AddressUnavailable/);
    expect(world.addresses('web')).toEqual([at(20)]);
  });

  it('no default stands in for a pool that does not exist, but a Service that is served stays', () => {
    addPool('public', [`${at(10)}/31`]);
    world.addService('old');
    world.editService('old', {}, { 'metallb.io/address-pool': 'internal' });
    world.addService('new', {}, { 'metallb.io/address-pool': 'internal' });
    expect(world.health('new')).toMatch(/^Pending ConfigNotFound: .*internal/);
    expect(world.health('old')).toMatch(/^Degraded AnnotationIgnored: .*internal/);
    expect([world.addresses('old'), world.addresses('new')]).toEqual([[at(10)], []]);
  });

  it('requests that can all be met are met, whatever their order', () => {
    const requests = {
      any: {},
      asks: { addresses: at(10) },
      names: { 'config-name': 'first' },
    };
    for (const order of ['any asks names', 'names any asks', 'asks any names', 'any names asks']) {
      world = new Planner();
      const names = order.split(' ') as (keyof typeof requests)[];
      world.policy.classOnly = true;
      addPool('first', [`${at(10)}/31`]);
      addPool('second', [at(20)]);
      for (const name of names) world.addService(name, {}, requests[name]);
      world.policy.classOnly = false;
      world.settle();
      expect(Object.keys(requests).flatMap((name) => world.addresses(name))).toEqual([at(20), at(10), at(11)]);
    }
  });
});

it('a Service that is pinned in one family leaves the address that another asks for in the other', () => {
  const both = { ipFamilies: ['IPv4', 'IPv6'], ipFamilyPolicy: 'RequireDualStack' };
  world.addService('older', both, { addresses: '2001:db8::2' });
  world.addService('newer', { ...both, loadBalancerIP: at(10) });
  addPool('pool', [`${at(10)}-${at(11)}`, '2001:db8::1-2001:db8::2']);
  expect(world.addresses('older')).toEqual([at(11), '2001:db8::2']);
  expect(world.addresses('newer')).toEqual([at(10), '2001:db8::1']);
});

describe('an address that a Service shows from its last controller', () => {
  it("is kept, and nobody is given one that another class's Service shows", () => {
    world.addService('any', { ports: [tcp(25)] });
    world.addService('old', {}, {}, showing(at(225)));
    world.addService('foreign', { loadBalancerClass: 'other' }, {}, showing(at(220)));
    world.addService('envious', { ports: [tcp(22)], loadBalancerIP: at(220) });
    addPool('pool', [`${at(220)}-${at(229)}`]);

    expect([world.addresses('old'), world.addresses('any')]).toEqual([[at(225)], [at(221)]]);
    expect(world.health('envious')).toMatch(/^Pending AddressInUse: the Service default\/foreign shows/);
    expect(world.events('old')).toEqual([`EnsuredLoadBalancer: listening on ${at(225)}:80/TCP`]);
    expect(world.ingress('foreign')).toEqual([{ ip: at(220) }]);
  });

  it("is not given out from among a Service's externalIPs, nor taken from one that has it", () => {
    addPool('pool', [`${at(220)}-${at(229)}`]);
    world.addService('first');
    world.addService('by-hand', { type: 'ClusterIP', externalIPs: [at(220), at(221)] });
    world.addService('second', { externalIPs: [at(222)] });

    expect([world.addresses('first'), world.addresses('second')]).toEqual([[at(220)], [at(222)]]);
    expect([...world.settle().outcomes.keys()]).toEqual(['default/first', 'default/second']);
  });

  it('leads to its pool, though that is no default, in any spelling', () => {
    addPool('open', [at(10), '2001:db8:1::1']);
    world.addService('old', { ipFamilies: ['IPv4', 'IPv6'] }, {}, showing(at(21), '2001:DB8:0::5'));
    addPool('reserved', [`${at(20)}/31`, '2001:db8::/120'], { default: false, autoAssign: false });
    expect(world.addresses('old')).toEqual([at(21), '2001:db8::5']);
    expect(world.health('old')).toBe('Ready');
  });

  it('stays in the status, and with the Service, while that cannot be served', () => {
    world.host.driver = 'haproxy';
    world.addService('dns', { ports: [udp(53)] }, {}, showing(at(10)));
    addPool('pool', [`${at(10)}/31`], { addressSharing: 'ByKey' });
    world.addService('web');
    expect(world.health('dns')).toMatch(/^Pending Unsupported/);
    expect([world.ingress('dns'), world.addresses('web')]).toEqual([[{ ip: at(10) }], [at(11)]]);
  });

  it('changes, with an Event, when the Service is handed over to a pool that lacks it', () => {
    addPool('pool', [at(10)]);
    world.addService('old', {}, {}, showing('203.0.113.5'));
    expect(world.health('old')).toBeUndefined();
    world.editService('old', {}, { 'config-name': 'pool' });
    expect(world.events('old')).toContain(`AddressChanged: the Service now shows ${at(10)}; it showed 203.0.113.5`);
  });
});
