/** The thread in which the controllers run, so that admission never waits behind a plan or a write to the disk. */

import { parentPort, workerData } from 'node:worker_threads';
import { type Problem, zeroCounters } from '../../core/report.ts';
import { jsonLog } from '../../protocol/log.ts';
import { systemClock } from '../../runtime/clock.ts';
import { mayCall } from '../../runtime/leader-election.ts';
import { beginTerm } from '../../runtime/term.ts';
import type { FetchRequest } from '../../runtime/upstream.ts';
import { type HostedController, hostBalancer, hostNetwork } from '../controllers.ts';
import type { ControllerName } from '../remote-controllers.ts';
import { invoke } from '../rpc.ts';
import { HUNG, type Platform } from '../runner.ts';
import type { ParentApi, ThreadApi, ThreadSettings } from './controller-thread.ts';
import { kubeFetch } from './kube-fetch.ts';
import { peerFetch } from './peer-fetch.ts';
import { SqliteStore, storePath } from './sqlite-store.ts';
import { connectThread } from './thread-rpc.ts';
import { uptimeMs } from './uptime.ts';

const CONNECTIONS_MAX = 64;

if (!parentPort) throw new Error('this module is the entry point of a thread');
const settings: ThreadSettings = workerData;
const { variables, succession, restarts } = settings;
const log = jsonLog(console.log);
const hosted = new Map<ControllerName, HostedController>();
let { live } = settings;
let refusedWrite = false;

const parent = connectThread<ParentApi>(parentPort, {
  call: (name, method, args) => invoke(hosted.get(name)?.api ?? {}, method, args),
  async update(latest) {
    live = latest;
    if (!refusedWrite || uptimeMs() >= live.writableUntilMs) return;
    refusedWrite = false;
    for (const name of hosted.keys()) retryNow(name);
  },
  async check() {
    const runners = [...hosted.values()].map(({ runner }) => runner);
    const problems = await Promise.all(runners.map(({ api }) => api.health()));
    return { hung: problems.includes(HUNG), storeWorks: runners.every((runner) => !runner.storeFault()) };
  },
} satisfies ThreadApi);

hosted.set('controller', hostBalancer(platformOf('controller'), variables, { put: parent.publish }));
if (variables.KITELB_NETWORK) hosted.set('network', hostNetwork(platformOf('network')));
for (const { runner } of hosted.values()) void runner.wake();

function platformOf(name: ControllerName): Platform {
  const store = new SqliteStore(storePath(settings.stateDir, name), (fault) => reportStore(name, fault));
  const url = variables.KITELB_KUBE_URL;
  let alarm: NodeJS.Timeout | undefined;

  /** Runs with no wait between it and the call that it guards. */
  function beforeSend({ method }: FetchRequest): void {
    const fault = store.commit();
    if (fault) throw new Error(fault.message);
    if (mayCall(method, uptimeMs(), live.writableUntilMs)) return;
    refusedWrite = true;
    throw new Error('this controller holds no Lease, so it writes nothing; check that it reaches the API server');
  }

  return {
    disk: {
      commit: () => store.commit(),
      prepare: () => void (succession && beginTerm(store, succession)),
      discardIfDamaged: () => store.discardIfDamaged(),
    },
    async setAlarm(atMs) {
      clearTimeout(alarm);
      alarm = setTimeout(() => hosted.get(name)?.runner.alarm(), Math.max(0, atMs - Date.now()));
    },
    dependencies: {
      store,
      clock: systemClock,
      log,
      kube:
        url && parent.kubeAccess ? { url, fetch: kubeFetch(parent.kubeAccess, beforeSend), headers: {} } : undefined,
      updaters: {
        fetch: peerFetch((request) => {
          beforeSend(request);
          return live.updaters;
        }),
        headers: variables.KITELB_UPDATER_HEADERS,
      },
      clusterName: variables.KITELB_CLUSTER_NAME,
      resyncMs: variables.KITELB_RESYNC_SECONDS * 1000,
      callsPerRunMax: 0,
      connectionsMax: CONNECTIONS_MAX,
      resident: true,
      counters: { ...zeroCounters(), restarts },
    },
  };
}

function reportStore(name: ControllerName, fault: Problem | undefined): void {
  if (fault) {
    log('error', 'the store cannot be used', { reason: fault.reason, cause: fault.message });
    return;
  }
  log('info', 'the store can be written again');
  retryNow(name);
}

/** Calls that were held back would otherwise wait out their backoff. */
function retryNow(name: ControllerName): void {
  setImmediate(() => hosted.get(name)?.runner.api.resync(false));
}
