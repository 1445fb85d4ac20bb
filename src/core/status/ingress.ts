/** The addresses that a Service's status shows. */

import * as v from 'valibot';
import { isIp, ProtocolSchema } from '../../protocol/fields.ts';
import type { Allocation, Claim } from '../claim.ts';
import { groupBy, uniqueBy } from '../collections.ts';
import { addressOf, type Ingress, type Service } from '../objects/service.ts';
import { advertised } from '../plan/allocation/phases.ts';
import type { PortTable } from '../plan/allocation/port-table.ts';
import { type Catalog, inPool } from '../plan/catalog.ts';

export function ingressOf({ status }: Service, claim: Claim, catalog: Catalog): Ingress[] {
  const byAddress = groupBy(advertised(claim.allocations), ({ address }) => address);
  const published = [...byAddress].map(([address, allocations]) => entryFor(address, allocations, claim, catalog));
  // An address that is being taken over stays as its last controller wrote it, which keeps its traffic flowing.
  const isTakenOver = (address: string): boolean =>
    claim.takesOver?.includes(address) === true && !byAddress.has(address);
  const { ingress } = status.loadBalancer;
  if (published.length > 0) return [...published, ...ingress.filter((entry) => isTakenOver(addressOf(entry)))];

  // While the Service waits for a port, its address stays, because DNS records hang on it.
  return ingress.flatMap((entry) => {
    const address = addressOf(entry);
    const offering = catalog.offering(address);
    const pooled = offering.some(({ spec }) => inPool(spec, address));
    if (!claim.gave.includes(address)) return pooled || offering.length === 0 ? entry : [];
    return pooled || claim.allocations.some((one) => one.address === address) ? { ...entry, ports: undefined } : [];
  });
}

/** The status stays as it is, unless it sends clients to another Service, as one that a restore brought back may. */
export function ingressWhileUndecided({ metadata, status }: Service, table: PortTable): Ingress[] | undefined {
  const misleads = (entry: Ingress): boolean =>
    (entry.ports ?? []).some(
      ({ port, protocol }) =>
        v.is(ProtocolSchema, protocol) &&
        table.isServedForAnother({ address: addressOf(entry), port, protocol }, metadata.uid),
    );
  const { ingress } = status.loadBalancer;
  return ingress.some(misleads) ? ingress.filter((entry) => !misleads(entry)) : undefined;
}

export function ingressAfterRelease({ status }: Service, { gave }: Claim): Ingress[] {
  return status.loadBalancer.ingress.filter((entry) => !gave.includes(addressOf(entry)));
}

function entryFor(address: string, allocations: readonly Allocation[], claim: Claim, catalog: Catalog): Ingress {
  const ports = uniqueBy(
    allocations.map(({ port, protocol }) => ({ port, protocol })),
    ({ port, protocol }) => `${port}/${protocol}`,
  );
  if (!isIp(address)) return { hostname: address, ports };
  // Under `VIP`, kube-proxy takes packets for the address itself, and sends those from inside the cluster around the balancer.
  return { ip: address, ipMode: allocations.some((one) => catalog.isDirect(claim, one)) ? 'VIP' : 'Proxy', ports };
}
