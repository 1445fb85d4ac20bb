import { type Claim, describeSocket } from '../core/claim.ts';
import { type Cluster, SERVICES } from '../core/kinds.ts';
import { addressOf } from '../core/objects/service.ts';
import type { ListenerId } from '../core/updater-view.ts';
import { canonicalHost } from '../protocol/fields.ts';
import type { Drift } from './updaters/whole-state.ts';

/**
 * The UIDs of the Services whose stored claims are out of date. Where an updater and the store differ, either may have
 * been restored from a backup. The cluster decides: a Service that shows a port which the store does not know proves the
 * store to be the older one.
 */
export function outdatedClaims(
  drifts: readonly Drift[],
  cluster: Cluster,
  claims: ReadonlyMap<string, Claim>,
): string[] {
  const isClaimed = (listener: ListenerId): boolean =>
    claims.get(listener.owner.uid)?.allocations.some((one) => describeSocket(one) === describeSocket(listener)) ===
    true;
  return drifts
    .filter(({ added }) => added.some((listener) => isShown(listener, cluster) && !isClaimed(listener)))
    .flatMap(({ added, removed }) => [...added, ...removed].map(({ owner }) => owner.uid));
}

function isShown({ owner, address, port, protocol }: ListenerId, cluster: Cluster): boolean {
  const service = cluster.get(SERVICES, owner.service);
  if (service?.metadata.uid !== owner.uid) return false;
  return service.status.loadBalancer.ingress.some(
    (ingress) =>
      canonicalHost(addressOf(ingress)) === address &&
      ingress.ports?.some((shown) => shown.port === port && shown.protocol === protocol),
  );
}
