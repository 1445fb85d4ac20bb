/** What `kitelb serve` costs in a small cluster, and how soon a standby takes over. */

import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { packagePath } from '../../src/cli/package-root.ts';
import { SERVICES } from '../../src/core/kinds.ts';
import { type Cluster, startCluster } from '../support/cluster.ts';
import { type Kitelb, prepareKitelb } from '../support/kitelb.ts';
import { freePortRange } from '../support/ports.ts';
import { Stage } from '../support/stage.ts';
import { until } from '../support/until.ts';
import { againstFloor, duration, type Figure, median } from './figure.ts';
import { watch } from './watch.ts';

const SERVICE_COUNT = 50;
const WARM_UP = 15;
const PAUSE_MS = 150;
const IDLE_MS = 10_000;
const MEMORY_MIB_MAX = 130;

export async function* benchServe(): AsyncGenerator<Figure> {
  const [stage, bare] = await Promise.all([openStage(), startCluster()]);
  try {
    await stage.kitelb.start();
    await startBareWatcher(bare);
    const [timeKitelb, timeFloor] = [await createTimer(stage.cluster), await createTimer(bare)];
    const [kitelbMs, floorMs]: number[][] = [[], []];
    // In turns, so that both bear the same noise.
    while (kitelbMs.length < SERVICE_COUNT) {
      kitelbMs.push(await sleep(PAUSE_MS).then(timeKitelb));
      floorMs.push(await sleep(PAUSE_MS).then(timeFloor));
    }
    const [measured, floor] = [kitelbMs, floorMs].map((samples) => median(samples.slice(WARM_UP)));
    yield againstFloor('Service create sent → address in its status, median', measured, floor, 2.5);

    await sleep(IDLE_MS);
    const mebibytes = residentMebibytes(stage.kitelb.pid);
    yield {
      work: `Resident memory of serve, with ${SERVICE_COUNT} Services`,
      measured: `${mebibytes.toFixed(0)} MiB`,
      rank: mebibytes,
      goal: `${MEMORY_MIB_MAX} MiB`,
      met: mebibytes <= MEMORY_MIB_MAX,
    };
  } finally {
    await Promise.all([stage.dispose(), bare.stop()]);
  }
}

export async function* benchStandby(): AsyncGenerator<Figure> {
  const stage = await openStage();
  await stage.cluster.kubectl(['apply', '-f', packagePath('webhooks/standby')]);
  const [first, second] = [stage.kitelb, await stage.kitelb.peer()];
  const join = (host: Kitelb) => host.start('--url', host.url);
  const within = (work: string, ms: number, secondsMax: number): Figure => {
    return { work, measured: duration(ms), rank: ms, goal: `${secondsMax} s`, met: ms <= secondsMax * 1000 };
  };
  try {
    for (const host of [first, second]) await join(host);
    const timeCreate = await createTimer(stage.cluster);
    for (let count = 0; count < SERVICE_COUNT; count++) await timeCreate();

    const stoppedAtMs = performance.now();
    await first.stop();
    await timeCreate();
    yield within('Leader told to stop → a new Service has its address', performance.now() - stoppedAtMs, 3);

    await join(first);
    // Like a host without power, a frozen process refuses nothing and answers nothing.
    process.kill(second.pid, 'SIGSTOP');
    yield within('Leader frozen → a new Service has its address', await timeCreate(), 30);
    yield within('The next Service, while that host stays frozen', await timeCreate(), 1);
  } finally {
    await second.kill();
    await stage.dispose();
  }
}

/** The builtin driver reloads nothing, so the time is the controller's. */
async function openStage(): Promise<Stage> {
  const stage = new Stage(await prepareKitelb());
  const [updater] = await Promise.all([stage.addUpdater({ driver: 'builtin' }), stage.kitelb.install()]);
  for (const name of ['one', 'two', 'three']) await stage.addNode(name);
  const portRange = await freePortRange(2 * SERVICE_COUNT);
  await stage.addConfig('main', { default: true, httpUpdaterURL: updater.url, portRange });
  return stage;
}

/** The floor: it has no webhooks, calls no updater, and writes only the status. */
async function startBareWatcher(cluster: Cluster): Promise<void> {
  await watch(cluster, SERVICES, ({ metadata, spec, status }) => {
    if (spec.type !== 'LoadBalancer' || status.loadBalancer.ingress) return;
    void cluster.patchStatus('Service', metadata.name, { loadBalancer: { ingress: [{ ip: '127.0.0.1' }] } });
  });
}

/** The function that it returns creates one Service, and resolves to the time until that showed an address. */
async function createTimer(cluster: Cluster): Promise<() => Promise<number>> {
  const publishedAtMs = new Map<string, number>();
  await watch(cluster, SERVICES, ({ metadata: { name }, status }) => {
    if (status.loadBalancer.ingress && !publishedAtMs.has(name)) publishedAtMs.set(name, performance.now());
  });
  return async () => {
    const name = `service-${publishedAtMs.size}`;
    const sentAtMs = performance.now();
    await cluster.create({
      kind: 'Service',
      metadata: { name },
      spec: { type: 'LoadBalancer', ports: [{ port: 80 }] },
    });
    await until(() => publishedAtMs.has(name), { intervalMs: 20 });
    return publishedAtMs.get(name) - sentAtMs;
  };
}

/** Of the process and all its children. */
function residentMebibytes(pid: number): number {
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean);
  const own = Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]) / 1024;
  return children.reduce((sum, child) => sum + residentMebibytes(Number(child)), own);
}
