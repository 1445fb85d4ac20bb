/** What the plan does only for PaperLB's sake: its LoadBalancer objects, and the listeners adopted from it. */

import * as v from 'valibot';
import { type Allocation, firstListenerName } from '../claim.ts';
import { type Cluster, LOAD_BALANCERS, SERVICES } from '../kinds.ts';
import { type LoadBalancer, listenersOwnedBy, ownerUidOf, type RecordedListener } from '../objects/load-balancer.ts';
import { keyOf } from '../objects/metadata.ts';
import type { Service } from '../objects/service.ts';
import type { Problem } from '../report.ts';
import { type ListenerId, ListenerIdSchema, type UpdaterView } from '../updater-view.ts';
import { type Owner, ownerOf } from './requests/owner.ts';

export function isPaperObject({ spec }: LoadBalancer): boolean {
  return spec.listeners === undefined;
}

/** PaperLB serves a Service even where it cannot write the status, as with a DNS name for a host. */
export function isServedByPaper(object: LoadBalancer): boolean {
  return isPaperObject(object) && object.status.phase === 'READY';
}

/** A listener taken over from PaperLB is let off what PaperLB never enforced, until its Service is edited. */
export function isAdopted({ adopted }: Allocation, owner: Pick<Owner, 'edition'>): boolean {
  return adopted !== undefined && adopted === owner.edition();
}

export function adoptedAsIs(unmet: Problem): Problem {
  return {
    reason: 'AdoptedAsIs',
    message: `${unmet.message}. Adopted from PaperLB, it serves on as it was until the Service is edited`,
  };
}

/** What an object records, whoever wrote it. PaperLB's has one listener, and tells its port only by the NodePort. */
export function recordedListeners(object: LoadBalancer, owner: Owner | undefined): RecordedListener[] {
  const { listeners, host, port, protocol = 'TCP', targets } = object.spec;
  if (listeners || host === undefined || port === undefined) return listenersOwnedBy(object, listeners ?? []);
  const ports = owner?.ports.filter((candidate) => candidate.protocol === protocol) ?? [];
  const servicePort = (ports.find(({ nodePort }) => nodePort === targets[0]?.port) ?? ports[0])?.servicePort ?? port;
  const name = firstListenerName(object.metadata);
  return listenersOwnedBy(object, [{ name, host, port, protocol, servicePort, adopted: owner?.edition() }]);
}

/**
 * What was POSTed cannot be read back, so LoadBalancer objects stand in for the record. To kitelb's updater only PaperLB
 * posts, and only a first listener. Its object may have been rewritten before that was taken over.
 */
export function listenersPostedTo(cluster: Cluster, url: string, kind: UpdaterView['kind']): ListenerId[] {
  return cluster.all(LOAD_BALANCERS).flatMap((object) => {
    const service = cluster.get(SERVICES, keyOf(object.metadata));
    const listeners = listenersInObject(
      object,
      service?.metadata.uid === ownerUidOf(object) ? service : undefined,
      url,
    );
    return listeners.filter(({ name }) => kind === 'plain' || name === firstListenerName(object.metadata));
  });
}

export function listenersInObject(object: LoadBalancer, service: Service | undefined, url: string): ListenerId[] {
  const uid = ownerUidOf(object);
  if (uid === undefined || updaterUrlIn(object) !== url) return [];
  return recordedListeners(object, service && ownerOf(service)).flatMap(
    ({ name, host, port, protocol, servicePort }) => {
      const owner = { uid, service: keyOf(object.metadata), servicePort, config: object.spec.configName || 'unknown' };
      const id = v.safeParse(ListenerIdSchema, { name, owner, address: host, port, protocol });
      return id.success ? [id.output] : [];
    },
  );
}

/** Only ever compared with the URLs of configs, and never called. */
export function updaterUrlIn({ spec }: LoadBalancer): string | undefined {
  const url = spec.httpUpdater?.url ?? '';
  return URL.canParse(url) ? new URL(url).href : undefined;
}
