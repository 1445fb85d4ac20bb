/** Rebuilds claims that the store does not have, from the two other places that record them. */

import * as v from 'valibot';
import { ProtocolSchema } from '../../../protocol/fields.ts';
import { type Allocation, type Claim, describeSocket, isPublished, LEAVING_SUFFIX } from '../../claim.ts';
import { groupBy, unique } from '../../collections.ts';
import { type LoadBalancer, ownerUidOf } from '../../objects/load-balancer.ts';
import { isProblem } from '../../problem.ts';
import type { ListenerId, UpdaterView } from '../../updater-view.ts';
import type { Catalog } from '../catalog.ts';
import type { Context } from '../context.ts';
import { isPaperObject, isServedByPaper, recordedListeners } from '../paperlb.ts';
import { type Owner, socketsShown } from '../requests/owner.ts';
import { usableConfig } from '../requests/ownership.ts';
import { emptyClaim } from './claims.ts';
import { dictatedPort, inRange, PortList } from './request.ts';

export interface Found {
  updater: UpdaterView;
  listener: ListenerId;
}

/** Anyone may write a LoadBalancer object in their namespace, so it yields only what its config allows. */
export function claimInObject(owner: Owner, object: LoadBalancer, catalog: Catalog): Claim | undefined {
  if (ownerUidOf(object) !== owner.uid) return undefined;
  const { configName = '' } = object.spec;
  const config = usableConfig(configName, owner.namespace, catalog);
  const recorded = recordedListeners(object, owner);
  const claim = { ...emptyClaim(owner, configName), gave: unique(recorded.map(({ host }) => host)) };
  // With no config to check it against, it still shows whose the address is and which config to wait for.
  if (isProblem(config)) return owner.marked ? claim : undefined;

  const inStatus = socketsShown(owner);
  const allocations = recorded.flatMap(({ name, host, port, protocol, servicePort, subnet, adopted }): Allocation[] => {
    const required = config.spec.portPolicy === 'Service' ? dictatedPort(config, owner.request, servicePort) : port;
    if (!v.is(ProtocolSchema, protocol) || port !== required || !inRange(config, port)) return [];
    const shown =
      isServedByPaper(object) ||
      inStatus.has(describeSocket({ address: host, port, protocol })) ||
      (isPaperObject(object) && inStatus.has(host));
    const phase = shown ? 'inherited' : 'provisional';
    return catalog
      .hostsAt(config.spec, host)
      .filter((one) => one.subnet === (subnet ?? one.subnet))
      .map((one) => ({ ...one, name, servicePort, protocol, port, phase, ...(shown && adopted && { adopted }) }));
  });
  return { ...claim, allocations };
}

/** What updaters hold for an owner, together with what its LoadBalancer object adds about other hosts. */
export function claimOnUpdaters(
  owner: Owner,
  found: readonly Found[],
  recorded: Claim | undefined,
  { catalog, updaters }: Context,
): Claim {
  const claim = emptyClaim(owner, found[0]?.listener.owner.config ?? '');
  const spec = catalog.config(claim.config)?.spec;
  const shown = socketsShown(owner);
  const recordedByName = groupBy(recorded?.allocations ?? [], ({ name }) => name);
  const allocations = found.map(({ updater, listener }): Allocation => {
    const { name, address, bind, port, protocol } = listener;
    const hosts = spec ? catalog.hostsAt(spec, address) : [];
    const host = hosts.find((known) => updaters(known.updaterURL).id === updater.id && known.bind === bind);
    const records = recordedByName.get(name) ?? [];
    const adopted = records[0]?.adopted;
    // An announced address may still have been under its probe, and then no client was told of it.
    const isRecorded = records.some((one) => isPublished(one) && one.address === address);
    const isTried = spec?.announce !== undefined && !shown.has(describeSocket(listener)) && !isRecorded;
    return {
      ...(host ?? { address, updaterURL: updater.url, ...(bind && { bind }) }),
      name: name.replace(LEAVING_SUFFIX, ''),
      servicePort: listener.owner.servicePort,
      protocol,
      port,
      phase: isTried ? 'provisional' : 'accepted',
      ...(LEAVING_SUFFIX.test(name) && { leaving: true }),
      ...(adopted && { adopted }),
    };
  });
  const keyOf = ({ name, updaterURL }: Allocation): string => `${updaters(updaterURL).id} ${name}`;
  const here = new Set(allocations.map(keyOf));
  const elsewhere = (recorded?.allocations ?? []).filter((one) => isPublished(one) && !here.has(keyOf(one)));
  const gave = unique([...allocations.filter(isPublished).map(({ address }) => address), ...(recorded?.gave ?? [])]);
  return {
    ...claim,
    allocations: yieldingToShown([...allocations, ...elsewhere], shown),
    gave,
    takesOver: recorded?.takesOver,
  };
}

/** A host that is read after the claim was rebuilt may serve the same sockets. */
export function withFurtherHosts(claim: Claim, found: readonly Found[], { updaters }: Context): Claim {
  if (found.length === 0) return claim;
  const bySocket = groupBy(claim.allocations, describeSocket);
  const further = found.flatMap(({ updater, listener }): Allocation[] => {
    const known = bySocket.get(describeSocket(listener)) ?? [];
    const twin = known.find((one) => isPublished(one) && one.bind === listener.bind);
    const isNew = known.every(({ updaterURL }) => updaters(updaterURL).id !== updater.id);
    return twin && isNew ? [{ ...twin, updaterURL: updater.url }] : [];
  });
  return { ...claim, allocations: [...claim.allocations, ...further] };
}

/** A host that was down may still have where a port used to be. The status tells which of the two clients use. */
function yieldingToShown(allocations: Allocation[], shown: ReadonlySet<string>): Allocation[] {
  const inUse = new PortList(allocations.filter((one) => !one.leaving && shown.has(describeSocket(one))));
  return allocations.map((one) =>
    inUse.has(one) && !shown.has(describeSocket(one)) ? { ...one, leaving: true } : one,
  );
}
