/** The figures that need a real API server and real nginx. The floor runs first, and then the contender. */

import { readFileSync } from 'node:fs';
import { Miniflare } from 'miniflare';
import { createAuthority, issueCertificate } from '../../src/cli/secrets/certificates.ts';
import { start } from '../support/processes.ts';
import { Arena } from './arena.ts';
import { againstFloor, type Figure, median, percentile } from './figure.ts';
import { startFloor } from './floor.ts';
import { BURST_SIZE, countNoise, probeAdmission, timeBurst, timeCreates, timeNodeFailures } from './work.ts';

const WARM_UP = 15;
const AWAKE = { count: 31, pauseMs: 150 };
/** Past the 35 s for which watches stay open, and the 10 s after which workerd drops an idle object. */
const ASLEEP = { count: 5, pauseMs: 52_000 };

export interface LiveOptions {
  /** A shell command that runs another controller, with KUBECONFIG set. */
  controller?: string | undefined;
  /** Leaves out the two measurements that are mostly waiting. */
  quick?: boolean | undefined;
}

export async function* benchLive({ controller, quick }: LiveOptions): AsyncGenerator<Figure> {
  const empty = await startEmptyWorker();
  const floor = await measureFloor(empty);
  const arena = await Arena.open({ webhooks: controller === undefined });
  const { kitelb } = arena;
  const env = { ...process.env, KUBECONFIG: arena.cluster.kubeconfig };
  const other = controller === undefined ? undefined : start('/bin/sh', ['-c', `exec ${controller}`], { env });
  try {
    // With the usual resync, one sleep in two would be cut short.
    if (!other) await kitelb.start('--resync', '3600');
    const awakeMs = await medianCreate(arena);
    yield againstFloor('Service create sent → updater called, median', awakeMs, floor.awakeMs, 2.5);
    if (!quick) {
      const asleepMs = median(await timeCreates(arena, ASLEEP.count, ASLEEP.pauseMs));
      yield againstFloor('The same after 52 s of quiet, when the controller is asleep', asleepMs, floor.awakeMs, 5);
    }

    const validate = `${kitelb.url}/admission/${kitelb.tokens.admission}/validate`;
    const stop = other
      ? undefined
      : probeAdmission([empty.url, validate], `${empty.ca}\n${readFileSync(kitelb.caFile)}`);
    const burstMs = await timeBurst(arena);
    const [emptyMs, admissionMs] = stop?.().map((samples) => percentile(samples, 0.99)) ?? [];
    yield againstFloor('1,000 new Services → all have an address', burstMs, floor.burstMs, 1.5);
    if (admissionMs && emptyMs)
      yield againstFloor('Admission during that burst, 99th percentile', admissionMs, emptyMs, 2);

    yield* nodeFigures(await timeNodeFailures(arena, quick ? 3 : 5));
    if (quick) return;
    if (!other) await kitelb.restart();
    const noise = Object.entries(await countNoise(arena));
    const measured = noise.map(([name, count]) => `${count} ${name}`).join(', ');
    yield { work: '70 s of node heartbeats', measured, goal: 'none', met: noise.every(([, count]) => count === 0) };
  } finally {
    await other?.stop();
    await arena.close();
    await empty.stop();
  }
}

function* nodeFigures({ floorMs, quietMs, busyMs, backlog, work }: Awaited<ReturnType<typeof timeNodeFailures>>) {
  yield againstFloor('Node NotReady → traffic fixed, 1,000 Services and 100 nodes', quietMs, floorMs, 3);
  const queued = againstFloor('The same behind a backlog of writes, beside the line above', busyMs, quietMs, 1.5);
  const measured = `${queued.measured} behind ${backlog.toLocaleString('en')}`;
  yield { ...queued, measured, met: queued.met && backlog >= BURST_SIZE };
  yield {
    work: 'Updater calls and reloads for either, each time',
    measured: work,
    goal: '1 and 1',
    met: work === '1 and 1',
  };
}

async function medianCreate(arena: Arena): Promise<number> {
  await timeCreates(arena, WARM_UP, AWAKE.pauseMs);
  return median(await timeCreates(arena, AWAKE.count, AWAKE.pauseMs));
}

async function measureFloor(empty: { url: string; ca: string }) {
  const arena = await Arena.open({ webhooks: false });
  const stopFloor = await startFloor(arena.cluster, arena.config, arena.nodes);
  try {
    const awakeMs = await medianCreate(arena);
    // The probes load the machine, so the floor bears them too.
    const stopProbing = probeAdmission([empty.url, empty.url], empty.ca);
    const burstMs = await timeBurst(arena);
    stopProbing();
    await arena.untilQuiet();
    return { awakeMs, burstMs };
  } finally {
    stopFloor();
    await arena.close();
  }
}

async function startEmptyWorker() {
  const authority = await createAuthority();
  const { cert, key } = await issueCertificate(authority, ['127.0.0.1']);
  const script =
    'export default { fetch: async (request) => Response.json({ uid: (await request.json()).request.uid }) }';
  const miniflare = new Miniflare({
    modules: true,
    script,
    cf: false,
    host: '127.0.0.1',
    port: 0,
    httpsCert: cert,
    httpsKey: key,
  });
  return { url: (await miniflare.ready).href, ca: authority.cert, stop: () => miniflare.dispose() };
}
