/** Restores what owners hold, and puts them in the order in which they are given more. */

import * as v from 'valibot';
import { ProtocolSchema } from '../../../protocol/fields.ts';
import type { Allocation, Claim } from '../../claim.ts';
import { LOAD_BALANCERS, NODES, SERVICES } from '../../kinds.ts';
import { isProblem } from '../../problem.ts';
import type { Applied } from '../../updater-view.ts';
import type { Context } from '../context.ts';
import { isServedByPaper } from '../paperlb.ts';
import type { Owner } from '../requests/owner.ts';
import { addressesInUse, lacksConfig, type Ownership } from '../requests/ownership.ts';
import { holderFor } from './address-table.ts';
import { type Evidence, type Retained, restoreHolders } from './holders.ts';
import { heldBy, listenerIdFor } from './phases.ts';
import { dictatedPort } from './request.ts';

export interface Applicant {
  owner: Owner;
  ownership: Ownership;
  evidence: Evidence | undefined;
}

/** The applicants come oldest first, and those of one rank stay so. Each gets the claim that it has, if any. */
export function allocationOrder<One extends Applicant>(
  applicants: readonly One[],
  context: Context,
): { ordered: (One & { claim: Claim | undefined })[]; retained: Retained[] } {
  const holders = applicants.flatMap(({ evidence, ownership }) =>
    ownership.kind === 'served' && evidence && !evidence.claim.released ? [evidence] : [],
  );
  const retained = retainedListeners(applicants, holders, context);
  for (const { row } of retained) context.addresses.noteShown(row.listener.address, row.listener.owner);
  const held = restoreHolders(holders, retained, context.ports);

  const ranked = applicants.map((applicant) => {
    const claim = held.get(applicant.owner.uid);
    reserveAddresses(applicant, claim, context);
    return { ...applicant, claim: claim ?? applicant.evidence?.claim, rank: rankOf(applicant, claim, context) };
  });
  return { ordered: ranked.sort((a, b) => a.rank - b.rank), retained };
}

/** Holders go first, those that serve all their ports before the others. Then comes whoever has the least choice, so that requests that can all be met are. */
function rankOf({ owner, ownership }: Applicant, held: Claim | undefined, { updaters }: Context): number {
  if (ownership.kind !== 'served' || isProblem(ownership.config)) return 0;
  const { config, alternatives = [] } = ownership;
  const isOpen = (one: Allocation): boolean =>
    held !== undefined &&
    (heldBy(updaters(one.updaterURL), listenerIdFor(held, one))?.listener.targets.length ?? 0) > 0;
  const constraints = [
    held !== undefined && held.allocations.length >= owner.ports.length && held.allocations.every(isOpen),
    held !== undefined && held.allocations.length > 0,
    addressesInUse(owner, held).length > 0,
    owner.request.addresses.length > 0,
    alternatives.length === 0 &&
      owner.ports.some(({ servicePort }) => dictatedPort(config, owner.request, servicePort) !== undefined),
    owner.request.ports.size > 0,
    true,
  ];
  const rank = constraints.indexOf(true);
  return rank === constraints.length - 1 ? rank + alternatives.length : rank;
}

/** Clients still go where a status sends them, whoever wrote it, and even when every other record is lost. */
function reserveAddresses({ owner, ownership, evidence }: Applicant, held: Claim | undefined, context: Context): void {
  const holder = holderFor(owner, held && context.catalog.config(held.config)?.spec);
  for (const { address } of held?.allocations ?? []) context.addresses.take(address, holder);
  for (const address of ownership.kind === 'served' ? owner.request.addresses : []) {
    if (!held?.allocations.some((one) => one.address === address)) context.addresses.askedFor.add(address);
  }
  if (ownership.kind === 'ended' && owner.marked) return;
  for (const { address, ports = [] } of owner.shown) {
    if (!held && evidence?.claim.gave.includes(address)) continue;
    context.addresses.noteShown(address, holder);
    for (const { port, protocol } of evidence || ownership.kind === 'ended' ? [] : ports) {
      if (v.is(ProtocolSchema, protocol)) context.ports.take({ address, port, protocol }, holder);
    }
  }
}

/** Nothing is withdrawn on partial knowledge: such listeners stay as they are, and keep their ports. */
function retainedListeners(
  applicants: readonly Applicant[],
  holders: readonly Evidence[],
  { cluster, known, policy, updaters }: Context,
): Retained[] {
  const unread = new Map(
    holders.map(({ claim }) => [
      claim.uid,
      claim.allocations.filter((one) => updaters(one.updaterURL).kind === 'unknown'),
    ]),
  );
  const mayHaveClients = ({ key, shown }: Owner): boolean => {
    const object = cluster.get(LOAD_BALANCERS, key);
    return policy.detached || shown.length > 0 || (object !== undefined && isServedByPaper(object));
  };
  const unclaimed = new Set(
    applicants
      .filter(({ evidence, ownership }) => !evidence && (ownership.kind === 'ignored' || lacksConfig(ownership)))
      .flatMap(({ owner }) => (mayHaveClients(owner) ? owner.uid : [])),
  );
  const isRetained = ({ state, listener: { owner, address, port } }: Applied): boolean => {
    // What this store sent and then let go of was only being tried.
    if (state !== 'live' && unclaimed.has(owner.uid)) return true;
    // A URL that has not been read yet may be another spelling of this updater's.
    const mayBeHere = (one: Allocation): boolean => one.port === port && one.address === address;
    if (unread.get(owner.uid)?.some(mayBeHere)) return true;
    if (!policy.detached) return false;
    return !cluster.hasSeen(SERVICES, owner.service) || (unread.has(owner.uid) && !cluster.hasSeen(NODES));
  };
  return known.flatMap((updater) => [...updater.applied.values()].filter(isRetained).map((row) => ({ updater, row })));
}
