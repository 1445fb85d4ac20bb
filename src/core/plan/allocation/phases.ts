/** The life of an allocation: provisional, accepted, and at last succeeded by another. */

import { type Allocation, type Claim, isPublished } from '../../claim.ts';
import { unique } from '../../collections.ts';
import { type Applied, type ListenerId, listenerKey, type UpdaterView } from '../../updater-view.ts';
import type { Context } from '../context.ts';
import type { Owner } from '../requests/owner.ts';
import { PortList } from './request.ts';

const FORMER_ADDRESSES_MAX = 32;
const NONE: ReadonlySet<Allocation> = new Set();

export function listenerIdFor(claim: Claim, allocation: Allocation): ListenerId {
  const { name, servicePort, address, bind, port, protocol, formerConfig } = allocation;
  const owner = { uid: claim.uid, service: claim.service, servicePort, config: formerConfig ?? claim.config };
  return { name, owner, address, ...(bind && { bind }), port, protocol };
}

/** The listener or reservation that the updater is known to hold. */
export function heldBy(updater: UpdaterView, id: ListenerId): Exclude<Applied, { state: 'unsure' }> | undefined {
  const row = updater.applied.get(listenerKey(id));
  return row?.state === 'unsure' ? undefined : row;
}

/**
 * Marks what an updater has accepted. A new Service's ports are accepted host by host, all at once. An address that
 * kitelb announces counts only once some host does, since until then another machine may turn out to have it.
 */
export function acknowledge(claim: Claim, { updaters, known, catalog }: Context): Claim {
  const { allocations } = claim;
  if (claim.released || allocations.every(({ phase }) => phase === 'accepted')) return claim;
  // The host may be one that is leaving the config, and has the address for another Service until this one has moved.
  const isAnnounced = (address: string): boolean =>
    known.some((host) => host.addresses?.[address]?.state === 'Announced');
  const isReady = (one: Allocation): boolean =>
    heldBy(updaters(one.updaterURL), listenerIdFor(claim, one)) !== undefined &&
    (isPublished(one) || isAnnounced(one.address) || !catalog.announceOf(claim, one));
  const waiting = allocations.some(isPublished) ? [] : allocations.filter((one) => !isReady(one));
  const incomplete = new Set(waiting.map(({ updaterURL }) => updaterURL));
  return {
    ...claim,
    allocations: allocations.map((one) =>
      !incomplete.has(one.updaterURL) && isReady(one) ? { ...one, phase: 'accepted' } : one,
    ),
  };
}

/** The addresses that these allocations publish, and then the latest of those that were given before. */
export function addressesGiven(allocations: readonly Allocation[], before: readonly string[]): string[] {
  const giving = unique(allocations.filter(isPublished).map(({ address }) => address));
  return unique([...giving, ...before]).slice(0, giving.length + FORMER_ADDRESSES_MAX);
}

/** Those that are leaving and have a successor that serves: at their address or else in their zone, where there is one. */
export function succeededIn(allocations: readonly Allocation[]): ReadonlySet<Allocation> {
  const leaving = allocations.filter((one) => one.leaving);
  if (leaving.length === 0) return NONE;
  const staying = new PortList(allocations.filter((one) => !one.leaving));
  const isSucceeded = (old: Allocation): boolean => {
    const successors = staying.of(old);
    const atAddress = successors.filter(({ address }) => address === old.address);
    const inZone = successors.filter(({ zone }) => zone === old.zone);
    const nearest = [atAddress, inZone].find(({ length }) => length > 0) ?? successors;
    return nearest.some(({ phase }) => phase === 'accepted');
  };
  return new Set(leaving.filter(isSucceeded));
}

/** The allocations that clients are told of. */
export function advertised(allocations: readonly Allocation[]): Allocation[] {
  const succeeded = succeededIn(allocations);
  return allocations.filter((one) => isPublished(one) && !succeeded.has(one));
}

/** Drops what is succeeded, once neither the owner's status nor its host's announcement sends clients to it. */
export function retire({ shown }: Owner, allocations: Allocation[], { policy, updaters }: Context): Allocation[] {
  const succeeded = succeededIn(allocations);
  if (succeeded.size === 0) return allocations;
  const served = new Set(
    allocations.filter((one) => !one.leaving && isPublished(one)).map(({ address, port }) => `${address} ${port}`),
  );
  const inStatus = new Set(
    shown.flatMap(({ address, ports = [] }) => ports.map(({ port, protocol }) => `${address} ${port} ${protocol}`)),
  );
  const isNeeded = ({ address, port, protocol }: Allocation): boolean =>
    !policy.detached && !served.has(`${address} ${port}`) && inStatus.has(`${address} ${port} ${protocol}`);
  const staying = unique(allocations.filter(({ leaving }) => !leaving).map(({ updaterURL }) => updaters(updaterURL)));
  const isHandingOver = ({ address, port, updaterURL }: Allocation): boolean => {
    const { id, error, addresses } = updaters(updaterURL);
    const hasLeft = served.has(`${address} ${port}`) && !staying.some((host) => host.id === id);
    if (!hasLeft || error !== undefined) return false;
    const states = staying.map((host) => host.addresses?.[address]?.state);
    return addresses?.[address]?.state === 'Announced' || (states.includes('Standby') && !states.includes('Announced'));
  };
  return allocations.filter((one) => !succeeded.has(one) || isNeeded(one) || isHandingOver(one));
}
