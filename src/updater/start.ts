/** Puts an updater together from its parts. */

import type { RequestListener } from 'node:http';
import { join } from 'node:path';
import { getRequestListener } from '@hono/node-server';
import { announcementsOf, openSocketsOf } from './announcements.ts';
import { Announcers } from './announcers/announcers.ts';
import { API_PATH, createApi } from './api.ts';
import { Balancer } from './balancer.ts';
import { capabilitiesOf } from './capabilities.ts';
import type { Driver } from './driver.ts';
import { openDriver, undoDrivers } from './drivers/open.ts';
import type { Defaults } from './entries.ts';
import { HealthMonitor } from './health/monitor.ts';
import { Metrics } from './metrics.ts';
import { whyDown } from './readiness.ts';
import { Reporter } from './report.ts';
import { ApiServer } from './server.ts';
import { DEFAULT_OLD_WORKER_MIB, DEFAULT_SECONDS, type UpdaterSettings } from './settings.ts';
import { isLocal } from './sockets.ts';
import { Store } from './store.ts';
import { Updater } from './updater.ts';
import { workFolder } from './work-folder.ts';

export interface RunningUpdater {
  /** What a config's `httpUpdaterURL` holds. */
  url: string;
  /** Whether it still applies changes. For a watchdog: a restart would mend nothing else. */
  isAlive(): boolean;
  /** With `keepBalancer`, the daemons and the announced addresses stay, for the next updater on this state directory. */
  stop(options?: { keepBalancer?: boolean }): Promise<void>;
}

interface Assembled {
  handle: RequestListener;
  updater: Updater;
  stop(keepBalancer: boolean): Promise<void>;
}

/** Resolves once the stored state is live and the API answers. */
export async function startUpdater(settings: UpdaterSettings): Promise<RunningUpdater> {
  const store = await Store.open(settings.stateDir, settings.log);
  // The API's port comes first, so that a mistake in it leaves the balancer untouched. Early calls wait.
  let open = (_: RequestListener): void => {};
  const opened = new Promise<RequestListener>((resolve) => {
    open = resolve;
  });
  const server = await ApiServer.open(settings, async (request, response) => (await opened)(request, response)).catch(
    (error: unknown) => {
      store.close();
      throw error;
    },
  );
  const close = (finish?: () => Promise<void>): Promise<void> => server.close(finish).finally(() => store.close());
  const { handle, updater, stop } = await assemble(settings, store).catch(async (error: unknown) => {
    await close();
    throw error;
  });
  open(handle);
  const url = server.origin + API_PATH;
  settings.log('info', 'the updater is ready', { url, driver: settings.driver, instanceId: store.state.instanceId });
  return {
    url,
    isAlive: () => !updater.isHung,
    stop: ({ keepBalancer = false } = {}) => close(() => stop(keepBalancer)),
  };
}

async function assemble(settings: UpdaterSettings, store: Store): Promise<Assembled> {
  const { log, token } = settings;
  const metrics = new Metrics();
  const tuning = {
    drainSeconds: settings.seconds?.drain,
    oldWorkerBytesMax: (settings.oldWorkerMib ?? DEFAULT_OLD_WORKER_MIB) * 2 ** 20,
    onWorkersEnded: (count: number) => metrics.workersEnded.inc(count),
    onReload: () => metrics.reloads.inc(),
    predecessors: () => announcers.predecessors(),
    log,
  };
  const driver = await openDriver(settings.driver, store, tuning, settings.nginx);
  await undoDrivers(store, log, driver.name);
  const hasIpv6 = await isLocal('::');
  const capabilities = capabilitiesOf(driver, { hasIpv6, canAnnounce: process.platform === 'linux' });
  const balancer = new Balancer(driver, capabilities, store.directory, log);
  const health = new HealthMonitor({
    path: join(store.directory, 'health.json'),
    probeSeconds: settings.seconds?.probe ?? DEFAULT_SECONDS.probe,
    damped: driver.reloadsForTargets === true,
    log,
    onChange: () => updater.applyHealth(),
  });
  const announcers: Announcers = new Announcers({
    directory: workFolder(store, 'announcers'),
    instanceId: store.state.instanceId,
    log,
    onChange: () => reporter.changed(),
    whyNotForwarding: () => whyDown(driver, updater.fault),
    balancerPid: () => driver.pid?.(),
  });
  const updater: Updater = new Updater({
    store,
    balancer,
    health,
    log,
    defaults: defaultsFor(settings, driver, hasIpv6),
    onApply: (entries) => {
      if (driver.usesSockets && entries.some(({ listener }) => listener.announced)) announcers.prepare();
    },
    onLive: () => {
      announcers.apply(announcementsOf(store.state), openSocketsOf(balancer));
      reporter.changed();
    },
  });
  const parts = { updater, store, balancer, health, announcers, log };
  const reporter: Reporter = new Reporter(parts);

  async function stop(keepBalancer: boolean): Promise<void> {
    reporter.close();
    await updater.stop();
    health.stop();
    // Addresses move away while this host still forwards.
    await announcers.stop({ keep: keepBalancer });
    if (!keepBalancer) await driver.stop();
  }

  const isAdopted = driver.isRunning();
  await updater.start().catch(async (error: unknown) => {
    await stop(isAdopted);
    throw error;
  });
  await announcers.started();
  const api = createApi({ ...parts, reporter, metrics, token });
  return { handle: getRequestListener(api.fetch), updater, stop };
}

function defaultsFor({ bind, seconds = {} }: UpdaterSettings, driver: Driver, hasIpv6: boolean): Defaults {
  const tcpIdle = seconds.tcpIdle ?? DEFAULT_SECONDS.tcpIdle;
  const udpIdle = seconds.udpIdle ?? driver.udpIdleSeconds ?? DEFAULT_SECONDS.udpIdle;
  return {
    addresses: bind === undefined ? ['0.0.0.0', ...(hasIpv6 ? ['::'] : [])] : [bind],
    idleTimeoutSeconds: { TCP: tcpIdle, UDP: udpIdle, SCTP: tcpIdle },
    connectTimeoutSeconds: seconds.connect ?? DEFAULT_SECONDS.connect,
  };
}
