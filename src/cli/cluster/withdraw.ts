/** Takes a cluster's listeners off its updaters, with no help from the controller. */

import { randomUUID } from 'node:crypto';
import * as v from 'valibot';
import { UpdaterClient } from '../../controller/updaters/client.ts';
import { unique } from '../../core/collections.ts';
import { CONFIGS, LOAD_BALANCERS, pathOf, SERVICES, SUBNETS } from '../../core/kinds.ts';
import { type LoadBalancer, ownerUidOf } from '../../core/objects/load-balancer.ts';
import { keyOf } from '../../core/objects/metadata.ts';
import { Catalog, listenersInObject, updaterUrlIn } from '../../core/plan/index.ts';
import { peerFetch } from '../../hosts/node/peer-fetch.ts';
import { messageOf } from '../../protocol/log.ts';
import { systemClock } from '../../runtime/clock.ts';
import { ConcurrencyLimit } from '../../runtime/concurrency-limit.ts';
import { Upstream } from '../../runtime/upstream.ts';
import type { KubeClient } from '../kube/client.ts';
import { readSecrets, tokensOf, trustBundle } from '../secrets/store.ts';
import { MarkedSchema } from './marks.ts';
import { listObjects } from './snapshot.ts';
import type { Steps } from './steps.ts';

const HeadersSchema = v.pipe(v.string(), v.parseJson(), v.record(v.string(), v.string()));

/** A LoadBalancer object and its Service's address go once its updaters are clear, so that a run that failed can be repeated. */
export async function withdrawListeners(client: KubeClient, steps: Steps): Promise<void> {
  const catalog = new Catalog(await listObjects(client, CONFIGS), await listObjects(client, SUBNETS));
  const objects = await listObjects(client, LOAD_BALANCERS);
  const clusterId = await client.clusterId();
  const upstream = await updaterUpstream();
  const urls = catalog.updaterUrls();

  // Anyone may write a LoadBalancer object in their namespace, so a URL that only it names is never called.
  const failures = objects
    .filter((object) => !urls.includes(updaterUrlIn(object) ?? ''))
    .map(
      ({ metadata }) => `${keyOf(metadata)}: no valid config names its updater; add one, or delete the LoadBalancer`,
    );
  const cleared = new Set<string>();
  await Promise.all(
    urls.map(async (url) => {
      try {
        await clear(new UpdaterClient(upstream, url), clusterId, namesOn(url, objects, catalog));
        cleared.add(url);
        steps.add(`updater ${url}`, 'cleared');
      } catch (error) {
        failures.push(`${url}: ${messageOf(error)}`);
      }
    }),
  );

  for (const object of objects.filter((one) => updatersOf(one, catalog).every((url) => cleared.has(url)))) {
    const servicePath = pathOf(SERVICES, object.metadata);
    const service = await client.get(servicePath, MarkedSchema);
    if (service && service.metadata.uid === ownerUidOf(object)) {
      await client.patch(`${servicePath}/status`, { status: { loadBalancer: { ingress: null } } });
    }
    await client.delete(pathOf(LOAD_BALANCERS, object.metadata), object.metadata.uid);
    steps.add(`loadbalancer/${keyOf(object.metadata)}`, 'deleted');
  }
  if (failures.length > 0) {
    const summary = 'nothing blocks a deletion now, but listeners may remain; mend this, and run the command again';
    throw new Error([`${summary}:`, ...failures].join('\n  '));
  }
}

async function clear(updater: UpdaterClient, clusterId: string, names: readonly string[]): Promise<void> {
  const report = await updater.get(clusterId);
  if (report === 'plain') {
    for (const backendName of names) await updater.send('DELETE', { backendName });
    return;
  }
  if (report.cluster?.controller === undefined) return;
  // A new name displaces a controller that still runs, which would otherwise put everything back.
  await updater.put({
    cluster: { id: clusterId, name: 'uninstalled' },
    controller: `uninstall-${randomUUID()}`,
    revision: report.cluster.revision,
    listeners: [],
    nodeSets: {},
    // Without these the host would go on announcing the addresses.
    ...(report.capabilities.includes('reservations') && { reservations: [] }),
    ...(report.capabilities.includes('announce') && { configs: {} }),
  });
}

/** An object names only the first of its config's updaters. */
function updatersOf(object: LoadBalancer, catalog: Catalog): string[] {
  const { spec } = catalog.config(object.spec.configName ?? '') ?? {};
  return [updaterUrlIn(object) ?? '', ...(spec ? catalog.hostsOf(spec) : []).map(({ updaterURL }) => updaterURL)];
}

/** A plain updater cannot be asked what it holds. */
function namesOn(url: string, objects: readonly LoadBalancer[], catalog: Catalog): string[] {
  const mayHold = objects.filter((object) => updatersOf(object, catalog).includes(url));
  const places = mayHold.flatMap((object) => listenersInObject(object, undefined, updaterUrlIn(object) ?? ''));
  return unique(places.map(({ name }) => name));
}

async function updaterUpstream(): Promise<Upstream> {
  const [token] = await tokensOf('KITELB_UPDATER_TOKEN');
  const extra = v.safeParse(HeadersSchema, process.env.KITELB_UPDATER_HEADERS || '{}');
  if (!extra.success) throw new Error('KITELB_UPDATER_HEADERS must be a JSON object of header names and values');
  const limit = new ConcurrencyLimit(Number.POSITIVE_INFINITY, () => undefined);
  limit.refill();
  const secrets = await readSecrets();
  // The updaters of `kitelb up` serve TLS under kitelb's own CA.
  const fetch = peerFetch(() => ({ token, trustBundle: secrets ? trustBundle(secrets) : '' }));
  return new Upstream({ fetch, headers: extra.output }, limit, systemClock);
}
