/** What one new pod costs the controller of tenant networks. */

import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { ControlPlane } from '../network/rig/control-plane.ts';
import { until } from '../support/until.ts';
import { againstFloor, type Figure } from './figure.ts';

const NODES = 50;
const CREATORS = 10;
const SAMPLES = 10;
/** Longer than the controller puts off its writes to the cluster. */
const QUIET_MS = 6000;
const MS_PER_TICK = 10;

function processorMsOf(pid: number): number {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ').slice(13).map(Number);
  return (user + system) * MS_PER_TICK;
}

export async function* benchNetwork(): AsyncGenerator<Figure> {
  const plane = await ControlPlane.start({ resyncSeconds: 3600 });
  for (let number = 0; number < NODES; number++) {
    await plane.cluster.create({ kind: 'Node', metadata: { name: `node-${number}` } });
  }
  await plane.configure();
  await plane.addNamespace('a');
  await plane.addPolicy('a/own', { podSelector: {}, ingress: [{ from: [{ podSelector: {} }] }] });

  let pods = 0;
  async function addPod(): Promise<string> {
    const key = `a/pod-${pods}`;
    await plane.addPod(key, `node-${pods++ % NODES}`, { labels: { app: 'web' } });
    return key;
  }

  async function costAmong(others: number): Promise<number> {
    const fill = async () => {
      while (pods < others) await addPod();
    };
    await Promise.all(Array.from({ length: CREATORS }, fill));
    await plane.awaitClaim('Pod', `a/pod-${pods - 1}`);
    await until(async () => (await plane.ask('status')).bookkeeping.pending === 0);
    await sleep(QUIET_MS);

    const before = processorMsOf(plane.kitelb.pid);
    for (let sample = 0; sample < SAMPLES; sample++) {
      await plane.awaitClaim('Pod', await addPod());
      await sleep(QUIET_MS);
    }
    return (processorMsOf(plane.kitelb.pid) - before) / SAMPLES;
  }

  const floorMs = await costAmong(10);
  yield againstFloor(
    'Processor time for one new pod among 5,000, beside one among 10',
    await costAmong(5000),
    floorMs,
    2,
  );
  await plane.dispose();
}
