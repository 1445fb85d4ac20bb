import { beforeEach, describe, expect, it } from 'vitest';
import type { FakeHost } from './fake-host.ts';
import { Planner, tcp, udp } from './planner.ts';

const [FIRST, SECOND] = ['192.0.2.10', '192.0.2.11'];
const CONFLICT = { state: 'Conflict', message: 'another machine, 02:00:00:00:00:07, answers for it' } as const;
const layer2 = { layer2: {} };

let world: Planner;
let [lb1, lb2] = [] as unknown as [FakeHost, FakeHost];
const hostsList = (...hosts: FakeHost[]) => ({ hosts: hosts.map(({ url }) => ({ httpUpdaterURL: url })) });
const roles = (first: FakeHost['role'], second: FakeHost['role']) => {
  [lb1.role, lb2.role] = [first, second];
  world.settle();
};

beforeEach(() => {
  world = new Planner({ driver: 'nftables' });
  [lb1, lb2] = [world.host, world.addHost('lb2')];
  lb1.reports = { hostAddresses: ['192.0.2.1'] };
  lb2.reports = { hostAddresses: ['192.0.2.2'] };
  lb2.role = 'Standby';
  const pool = { addresses: [FIRST, SECOND], addressSharing: 'ByKey', announce: layer2 };
  world.addConfig('pool', { default: true, ...pool, ...hostsList(lb1, lb2) });
});

describe('an announced address', () => {
  it('is sent with the addresses of the other hosts', () => {
    expect(lb1.state.configs).toEqual({ pool: { announce: layer2, peers: [['192.0.2.2']] } });
    expect(lb2.state.configs).toEqual({ pool: { announce: layer2, peers: [['192.0.2.1']] } });
  });

  it('is shown only once its probe has passed', () => {
    roles('Probing', 'Probing');
    world.addService('web');
    world.loseStore();
    expect(world.health('web')).toMatch(/^Pending Provisioning/);
    expect([world.addresses('web'), lb1.names]).toEqual([[], ['default_web']]);

    roles('Announced', 'Standby');
    expect(world.condition('web')).toMatchObject({
      status: 'True',
      message: `listening on ${FIRST}:80/TCP; announced by lb1`,
    });
    expect(world.explain('web')?.listeners).toMatchObject([{ heldBy: ['lb1'] }, { heldBy: ['lb1'] }]);
  });

  it('is held for a Service with no targets, and freed with it', () => {
    world.addService('web', { externalTrafficPolicy: 'Local' });
    expect(world.addresses('web')).toEqual([FIRST]);
    for (const host of [lb1, lb2]) expect(host.state).toMatchObject({ listeners: [], reservations: [{ bind: FIRST }] });
    world.removeService('web');
    expect(lb1.state.reservations).toEqual([]);
  });

  it('makes an Event when it moves, and is not Ready between two hosts', () => {
    world.addService('web');
    roles('Standby', 'Announced');
    expect(world.events('web').at(-1)).toBe('AddressMoved: now announced by lb2; was announced by lb1');

    roles('Standby', 'Standby');
    expect(world.condition('web')).toMatchObject({ status: 'False', reason: 'AddressNotAnnounced' });
    expect(world.addresses('web')).toEqual([FIRST]);
    roles('Announced', 'Standby');
    expect(world.events('web').at(-1)).toBe('AddressMoved: now announced by lb1');
  });

  it('stays with a host whose updater restarts, until another says that it has it', () => {
    world.addService('web');
    lb1.error = 'connection refused';
    world.settle();
    expect(world.condition('web')).toMatchObject({ status: 'True', message: expect.stringMatching(/by lb1$/) });
    roles('Announced', 'Announced');
    expect(world.condition('web')?.message).toMatch(/by lb2$/);
  });

  it('is Ready by what its holder reaches, whatever a standby does', () => {
    const reach = { default_web: { reachable: 0, total: 1 } };
    lb2.reports = { reach };
    world.addService('web');
    expect(world.health('web')).toBe('Ready');
    roles('Standby', 'Announced');
    expect(world.condition('web')).toMatchObject({ status: 'False', reason: 'TargetsUnreachable' });
  });

  it('makes no Event when one more host announces it, and tells hosts of one name apart', () => {
    for (const host of [lb1, lb2]) host.reports = { hostname: 'ubuntu' };
    world.addService('web');
    roles('Announced', 'Announced');
    expect(world.condition('web')?.message).toMatch(/by lb1.example, lb2.example$/);
    expect(world.events('web')).toEqual([expect.stringMatching(/^EnsuredLoadBalancer/)]);
  });

  it('says what a host lacks', () => {
    for (const host of [lb1, lb2])
      host.addresses[FIRST] = { state: 'Failed', message: 'install the package keepalived' };
    world.addService('web');
    expect(world.health('web')).toMatch(
      /^Pending AnnounceFailed: lb1 cannot announce .*install the package keepalived/,
    );
  });

  it('is not sent to a released updater, which is named', () => {
    lb2.driver = 'released';
    world.addService('web');
    expect(lb2.state.configs).toBeUndefined();
    expect(world.health('web')).toMatch(/^Degraded AnnounceFailed: the updater at lb2.example cannot announce/);
  });

  it('outlives its config, until the Service goes', () => {
    world.addService('web');
    world.removeConfig('pool');
    expect(lb1.state.configs).toEqual({ pool: { announce: layer2, peers: [['192.0.2.2']] } });
    expect(world.condition('web')).toMatchObject({ status: 'True' });
    world.removeService('web');
    expect([lb1.state.configs, lb1.names]).toEqual([undefined, []]);
  });

  it("stays announced while its Service leaves for another config, whose host's own address is not", () => {
    world.addService('web');
    const lb3 = world.addHost('lb3');
    lb3.error = 'connection refused';
    world.addConfig('plain', { httpUpdaterURL: lb3.url });
    world.editService('web', {}, { 'config-name': 'plain' });
    expect(Object.keys(lb1.view.addresses ?? {})).toEqual([FIRST]);
    lb3.error = undefined;
    world.settle();
    expect([lb1.view.addresses, lb3.view.addresses, world.health('web')]).toEqual([{}, {}, 'Ready']);
  });
});

describe('an address for which another machine answers', () => {
  beforeEach(() => {
    for (const host of [lb1, lb2]) host.addresses[FIRST] = CONFLICT;
  });
  const free = () => {
    for (const host of [lb1, lb2]) delete host.addresses[FIRST];
    world.settle();
  };

  it('is passed over by Services that take any, together with their partners', () => {
    free();
    roles('Probing', 'Probing');
    world.addService('dns-tcp', { ports: [tcp(53)] }, { 'sharing-key': 'dns' });
    world.addService('dns-udp', { ports: [udp(53)] }, { 'sharing-key': 'dns' });
    for (const host of [lb1, lb2]) host.addresses[FIRST] = CONFLICT;
    roles('Announced', 'Standby');
    expect([world.addresses('dns-tcp'), world.addresses('dns-udp')]).toEqual([[SECOND], [SECOND]]);

    world.addService('late');
    expect(world.health('late')).toMatch(/^Pending PoolExhausted: .*02:00:00:00:00:07/);
  });

  it('is let go by a Service that was moving there, which serves on where it was', () => {
    free();
    world.addConfig('plain');
    world.addService('web', {}, { 'config-name': 'plain' });
    world.addService('neighbour', { loadBalancerIP: SECOND });
    roles('Probing', 'Probing');
    world.editService('web', {}, { 'config-name': 'pool' });
    for (const host of [lb1, lb2]) host.addresses[FIRST] = CONFLICT;
    roles('Announced', 'Standby');

    expect(world.health('web')).toMatch(/^Degraded PoolExhausted/);
    expect([lb1, lb2].map((host) => world.listeners('web', host).map(({ port }) => port))).toEqual([[8000], []]);
  });

  it('is waited for by one that asked for it, which names the machine', () => {
    world.addService('web', { loadBalancerIP: FIRST });
    expect(world.health('web')).toMatch(/^Pending AddressInUse: .*02:00:00:00:00:07/);
    expect(world.addresses('web')).toEqual([]);
    free();
    expect([world.health('web'), world.addresses('web')]).toEqual(['Ready', [FIRST]]);
  });

  it('is left in the status as MetalLB wrote it, and kept when MetalLB clears that', () => {
    const ingress = [{ ip: FIRST, ipMode: 'VIP' }];
    world.addService('web', {}, {}, { loadBalancer: { ingress } });
    expect(world.ingress('web')).toEqual(ingress);
    expect(world.health('web')).toMatch(/^Pending AddressInUse/);

    world.editService('web', {}, {}, { loadBalancer: { ingress: [] } });
    expect(world.listeners('web')).toMatchObject([{ bind: FIRST }]);
    free();
    expect(world.sockets('web')).toEqual([`${FIRST}:80/TCP`]);
  });
});

describe('a host that is taken out of the config', () => {
  it('hands its addresses over before its listeners go', () => {
    world.addService('web');
    world.editConfig('pool', hostsList(lb2));
    expect(lb1.state.configs?.pool?.announce).toBeUndefined();
    expect(lb1.names).toEqual(['default_web']);

    roles('Announced', 'Announced');
    expect([lb1.names, lb1.state.configs]).toEqual([[], undefined]);
    expect(lb2.state.configs).toEqual({ pool: { announce: layer2, peers: [] } });
    expect(world.health('web')).toBe('Ready');
  });

  it('blocks no deletion and no address when it is dead', () => {
    world.addService('web');
    lb1.error = 'no route to host';
    lb1.reports = { abandoned: true };
    lb2.role = 'Announced';
    world.editConfig('pool', hostsList(lb2));
    expect(world.health('web')).toBe('Ready');

    world.removeService('web');
    world.addService('heir');
    expect([world.service('web'), world.addresses('heir')]).toEqual([undefined, [FIRST]]);
  });
});

describe('a BGP session', () => {
  it('shows on the config while it is down', () => {
    const bgp = { localASN: 64_501, peers: [{ address: '192.0.2.254', asn: 64_500 }] };
    const session = { config: 'pool', peer: '192.0.2.254' };
    const degraded = () => world.config('pool')?.status.conditions.find(({ type }) => type === 'Degraded');
    lb2.reports.bgpSessions = [{ ...session, established: false, message: 'Connection refused' }];
    world.editConfig('pool', { announce: { layer2: null, bgp } });
    const message = 'the BGP session of lb2 with 192.0.2.254 is down: Connection refused';
    expect(degraded()).toMatchObject({ status: 'True', reason: 'BgpSessionDown', message });

    lb2.reports.bgpSessions = [{ ...session, established: true }];
    world.settle();
    expect(degraded()).toMatchObject({ status: 'False' });
  });
});
