/** Finds what each owner holds already, and settles who keeps a port that two records name. */

import { type Allocation, type Claim, describeSocket, isPublished } from '../../claim.ts';
import { groupBy } from '../../collections.ts';
import { LOAD_BALANCERS } from '../../kinds.ts';
import type { Applied, ListenerId, UpdaterView } from '../../updater-view.ts';
import type { Catalog } from '../catalog.ts';
import type { Context } from '../context.ts';
import { type Owner, socketsShown } from '../requests/owner.ts';
import { lacksConfig, type Ownership } from '../requests/ownership.ts';
import { acknowledge } from './phases.ts';
import type { PortTable } from './port-table.ts';
import { claimInObject, claimOnUpdaters, type Found, withFurtherHosts } from './recover.ts';

export interface Evidence {
  claim: Claim;
  source: 'store' | 'updater' | 'object';
}

/** The best evidence of each owner's claim, by UID: the store's, then the updaters', then its LoadBalancer object's. */
export function gatherClaims(
  owners: readonly Owner[],
  stored: ReadonlyMap<string, Claim>,
  context: Context,
): Map<string, Evidence> {
  const found: Found[] = [];
  for (const updater of context.known) {
    for (const { state, listener } of updater.applied.values())
      if (state === 'found') found.push({ updater, listener });
  }
  const foundByUid = groupBy(found, ({ listener }) => listener.owner.uid);

  const gathered = new Map<string, Evidence>();
  for (const owner of owners) {
    const kept = stored.get(owner.uid);
    const object = kept ? undefined : context.cluster.get(LOAD_BALANCERS, owner.key);
    const recorded = kept ?? (object && claimInObject(owner, object, context.catalog));
    const isConfirmed = kept?.allocations.some(({ phase }) => phase === 'accepted');
    const own = foundByUid.get(owner.uid) ?? [];
    const onUpdaters = !isConfirmed && own.length > 0;
    const claim = onUpdaters
      ? claimOnUpdaters(owner, own, recorded, context)
      : recorded && withFurtherHosts(recorded, own, context);
    // Stored allocations name all of the owner's hosts, also where an updater adds to them.
    const source = onUpdaters && !kept?.allocations.length ? 'updater' : kept ? 'store' : 'object';
    if (claim) gathered.set(owner.uid, { claim: acknowledge(claim, context), source });
  }
  return gathered;
}

/** Whether the evidence is enough to act on. Where it is not, the owner's listeners are left as they are. */
export function suffices({ source, claim }: Evidence, owner: Owner, ownership: Ownership, catalog: Catalog): boolean {
  const ignored = ownership.kind === 'ignored';
  // A LoadBalancer object alone gives kitelb no say over a Service that it never served.
  if (source === 'object' && ignored && !owner.marked) return false;
  if (source === 'store' || !(ignored || lacksConfig(ownership))) return true;
  // Only the config could tell on which other hosts the Service is, and it may have changed since it gave the ports.
  const known = new Set(claim.allocations.flatMap((one) => [one.address, describeSocket(one)]));
  const isWhole = ignored || [...socketsShown(owner)].every((socket) => known.has(socket));
  return isWhole && catalog.config(claim.config)?.spec !== undefined;
}

/** A listener that is left as it is, because too little is known of its Service. */
export interface Retained {
  updater: UpdaterView;
  row: Applied;
}

/** Who wins a port that two name: the lower rank. */
function rankOf({ source }: Evidence, allocation: Allocation): number {
  if (allocation.phase === 'accepted') return source === 'store' ? 0 : 1;
  return (isPublished(allocation) ? 3 : 5) + (source === 'object' ? 1 : 0);
}

/** One that is known to be on its host yields only to what an updater has accepted too. */
function rankOfRetained({ row }: Retained): number {
  return row.state === 'unsure' ? 7 : 2;
}

/** An object does not record what its listener binds. Where kitelb's updater really has that one, it refuses a clash itself. */
function socketOfRetained({ updater, row }: Retained): ListenerId & { updaterURL?: string } {
  const isAssumed = row.state === 'unsure' && updater.kind === 'kitelb';
  return isAssumed ? row.listener : { ...row.listener, updaterURL: updater.url };
}

/** Enters the claims and the retained listeners in the port table, and returns the claims without what they lost. */
export function restoreHolders(
  holders: readonly Evidence[],
  retained: readonly Retained[],
  table: PortTable,
): Map<string, Claim> {
  const lost = new Set<Allocation>();
  const entries = [
    ...holders.flatMap((one) =>
      one.claim.allocations.map((socket) => ({
        rank: rankOf(one, socket),
        enter: () => (table.rivalAt(socket, one.claim.uid) ? lost.add(socket) : table.take(socket, one.claim)),
      })),
    ),
    ...retained.map((one) => ({
      rank: rankOfRetained(one),
      enter: () => table.take(socketOfRetained(one), one.row.listener.owner),
    })),
  ];
  for (const { enter } of entries.sort((a, b) => a.rank - b.rank)) enter();
  const settled = (claim: Claim): Claim => ({
    ...claim,
    allocations: claim.allocations
      .filter((one) => !lost.has(one))
      .sort((a, b) => Number(a.leaving ?? 0) - Number(b.leaving ?? 0)),
  });
  return new Map(holders.map(({ claim }) => [claim.uid, settled(claim)]));
}
