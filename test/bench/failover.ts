/** Failovers with Direct forwarding, through the real controller and kube-proxy. The host is cut off silently. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Status } from '../../src/core/report.ts';
import { waitFor } from '../../src/updater/drivers/programs.ts';
import { BgpRouter, HOST_ASN, ROUTER_ASN } from '../lab/announce/routers.ts';
import { Stage } from '../lab/announce/stage.ts';
import { inLab } from '../lab/rig/bench.ts';
import { canRunLabCluster } from '../lab/rig/cluster.ts';
import type { Machine } from '../lab/rig/machine.ts';
import { until } from '../support/until.ts';
import { duration, type Figure, median } from './figure.ts';

const TRIALS = 3;
const CONNECTIONS = 40;
const ADDRESSES = 250;
/** For a wait that is being timed. */
const CLOSELY = { intervalMs: 10 };
const BACKLOG_MS = 30_000;
/** Longer than any failover that meets its goal. */
const OUTAGE_MS = 2500;
/** For a host that has come back to find its place. */
const SETTLE_MS = 3000;
const [ON_LINK, ROUTED, MOVED] = ['192.0.2.200', '203.0.113.10', '192.0.2.210'];
/** A /23 that the router reaches on the LAN, since the LAN's own /24 has no room. */
const WIDE = '198.19.0.0/23';
const wide = (index: number): string => `198.19.${index >> 8}.${index & 255}`;

export const benchFailover = (): AsyncGenerator<Figure> => inLab('failover', figures);

async function* figures(): AsyncGenerator<Figure> {
  if (!canRunLabCluster('keepalived', 'bird', 'birdc')) return;
  const stage = await Stage.start();
  yield* layer2(stage);
  yield await takeover(stage);
  yield* bgp(stage);
  yield* manyAddresses(stage);
}

async function* layer2(stage: Stage): AsyncGenerator<Figure> {
  await stage.addConfig('lan', { addresses: [ON_LINK, MOVED], announce: { layer2: {} } });
  await serve(stage, 'lan', ON_LINK);
  yield* failovers(stage, 'Layer 2', ON_LINK, 1000);
}

/** A node has the address, as it does under MetalLB, and then falls silent. */
async function takeover(stage: Stage): Promise<Figure> {
  const [node] = stage.nodes as [Machine];
  await node.sh(`ip address add ${MOVED}/32 dev eth0`);
  await stage.addService('moved', { loadBalancerIP: MOVED });
  await until(async () => (await stage.events('moved')).some((event) => event.includes('MAC')));
  const began = performance.now();
  await node.sh(`ip address del ${MOVED}/32 dev eth0`);
  await until(() => stage.holderOf(MOVED), CLOSELY);
  return timed("Another machine's last answer for an address → a host has it", [performance.now() - began], 2000);
}

async function* bgp(stage: Stage): AsyncGenerator<Figure> {
  const machines = stage.hosts.map(({ machine }) => machine);
  const router = await new BgpRouter(stage.lan.router, machines, { session: 'bfd on;' }).start();
  const peers = [{ address: router.machine.ipv4, asn: ROUTER_ASN, bfd: true }];
  await stage.addConfig('routed', { addresses: [ROUTED], announce: { bgp: { localASN: HOST_ASN, peers } } });
  await serve(stage, 'routed', ROUTED);
  const hasBothRoutes = async (): Promise<boolean> => (await router.nextHops(ROUTED)).length === 2;
  // With two routes, half of the connections never fail. Those from one source address all take one route.
  await router.machine.sh('sysctl -qw net.ipv4.fib_multipath_hash_policy=0');
  yield* failovers(stage, 'BGP with BFD', ROUTED, 1500, async () => {
    await until(hasBothRoutes);
    const route = await router.machine.sh(`ip route get ${ROUTED} from ${stage.lan.outside.ipv4} iif eth1`);
    return machines.find(({ ipv4 }) => route.includes(`via ${ipv4} `));
  });
}

async function* manyAddresses(stage: Stage): AsyncGenerator<Figure> {
  await stage.lan.router.sh(`ip route add ${WIDE} dev eth0`);
  await stage.addConfig('wide', { addresses: [WIDE], announce: { layer2: { interface: 'eth0' } } });
  const spec = (index: number) => ({ loadBalancerIP: wide(index), allocateLoadBalancerNodePorts: false });
  for (let index = 1; index <= ADDRESSES; index++) await stage.addService(`wide${index}`, spec(index));
  const status = async (): Promise<Status> => sleep(1000).then(() => stage.kitelb.status());
  await until(async () => {
    const ready = (await status()).services.filter(({ config, phase }) => config === 'wide' && phase === 'Ready');
    return ready.length === ADDRESSES;
  });
  // A backlog of status writes that outlasts this must not delay traffic either.
  await waitFor(BACKLOG_MS, async () => (await status()).bookkeeping.pending === 0 || undefined);

  const times: number[] = [];
  for (let index = ADDRESSES + 1; index <= ADDRESSES + TRIALS; index++) {
    await sleep(SETTLE_MS);
    times.push(await serve(stage, `wide${index}`, wide(index)));
  }
  yield timed(`With ${ADDRESSES} addresses announced: a new Service → its first answer`, times, 2000);
  // keepalived goes through its addresses as text, in order, so this one is the last to move.
  yield* failovers(stage, `Layer 2 with ${ADDRESSES} addresses`, wide(99), 1500);
}

/** Returns the time from the Service's creation until a client behind the router has an answer. */
async function serve(stage: Stage, name: string, address: string): Promise<number> {
  const began = performance.now();
  await stage.addService(name, { loadBalancerIP: address });
  await until(async () => {
    return typeof (await stage.lan.outside.call(address, 80, { timeoutMs: 50 })) !== 'string';
  }, CLOSELY);
  return performance.now() - began;
}

async function* failovers(
  stage: Stage,
  label: string,
  address: string,
  goalMs: number,
  carrier = async (): Promise<Machine | undefined> => (await stage.holderOf(address))?.machine,
): AsyncGenerator<Figure> {
  const { lan } = stage;
  const gaps: number[] = [];
  let lost = 0;
  for (let trial = 0; trial < TRIALS; trial++) {
    await sleep(SETTLE_MS);
    const victim = await until(carrier);
    const held = await lan.outside.hold(address, 80, CONNECTIONS);
    const dialling = await lan.outside.dial(address, 80);
    await lan.cutOff(victim);
    await sleep(OUTAGE_MS);
    await lan.reconnect(victim);
    await sleep(OUTAGE_MS);
    const { longestGapMs, failures } = await dialling.stop();
    if (failures === 0) throw new Error(`${victim.name} carried none of the traffic to ${address}`);
    gaps.push(longestGapMs);
    lost += (await held.check()).lost;
    await held.release();
  }
  yield timed(`${label}: new connections fail for`, gaps, goalMs);
  const measured = `${lost} of ${TRIALS * CONNECTIONS}`;
  yield { work: `${label}: open connections lost`, measured, goal: '0', met: lost === 0 };
}

/** The goal holds for the slowest trial. */
function timed(work: string, samples: readonly number[], goalMs: number): Figure {
  const slowest = Math.max(...samples);
  const measured =
    samples.length > 1 ? `${duration(median(samples))} (slowest ${duration(slowest)})` : duration(slowest);
  return { work, measured, goal: duration(goalMs), met: slowest <= goalMs };
}
