/** The plan's decision on one Service: to serve it, or to let go of it. */

import { type Allocation, type Claim, isPublished } from '../claim.ts';
import type { Service } from '../objects/service.ts';
import type { Problem } from '../report.ts';
import { ingressAfterRelease, ingressOf, ingressWhileUndecided } from '../status/ingress.ts';
import { describeListeners, type Outcome } from '../status/outcome.ts';
import { renewClaim } from './allocation/claims.ts';
import { INTERNAL_UNSUPPORTED } from './allocation/hosts.ts';
import { addressesGiven } from './allocation/phases.ts';
import type { Context } from './context.ts';
import { type Placement, placementsOf } from './listeners/desired.ts';
import { listenersFor, type PlannedListener } from './listeners/listeners.ts';
import { ANNOTATION_IGNORED, PROVISIONING, UPDATER_UNREACHABLE } from './problems.ts';
import { needsEndpoints, type Owner } from './requests/owner.ts';
import { ignoredAnnotations, lacksConfig, type Ownership, type Served } from './requests/ownership.ts';

export interface Decision {
  claim: Claim | undefined;
  /** The claim has all that was asked for, and updaters have accepted it. */
  settled: boolean;
  outcome: Outcome;
  placements: Placement[];
}

export type ServedDecision = Decision & { claim: Claim };

export interface Case {
  service: Service;
  owner: Owner;
  ownership: Ownership;
  /** What it held before this plan. */
  claim: Claim | undefined;
}

export function decide(one: Case, context: Context): Decision {
  return one.ownership.kind === 'served' ? serve(one, one.ownership, context) : release(one, context);
}

function serve({ service, owner, claim: previous }: Case, ownership: Served, context: Context): Decision {
  const { claim, problems } = renewClaim(owner, ownership, previous, context);
  const decision = withListeners(service, owner, claim, problems, ignoredAnnotations(owner, ownership), context);
  if (claim.allocations.length > 0) return decision;

  // With neither a claim nor a config to check it against, what the cluster records may be all that is left of one.
  const waits = problems.some(({ reason }) => reason === PROVISIONING.reason || reason === UPDATER_UNREACHABLE);
  const undecided = waits || (!previous && lacksConfig(ownership));
  return {
    ...decision,
    claim: claim.gave.length > 0 ? claim : undefined,
    outcome: {
      ...decision.outcome,
      config: ownership.configName,
      ...(undecided && { ingress: ingressWhileUndecided(service, context.ports), ownsObject: false }),
    },
  };
}

/** The last two stages alone, for a settled claim whose status, targets or hosts have changed. */
export function withFreshListeners(
  service: Service,
  owner: Owner,
  { claim, outcome }: ServedDecision,
  context: Context,
): ServedDecision {
  const remarks = outcome.problems.filter(({ reason }) => reason === ANNOTATION_IGNORED);
  return withListeners(service, owner, claim, [], remarks, context);
}

function withListeners(
  service: Service,
  owner: Owner,
  allocated: Claim,
  problems: readonly Problem[],
  remarks: readonly Problem[],
  context: Context,
): ServedDecision {
  const unenforceable = owner.request.unsafe
    ? owner.invalid
    : problems.find(({ reason }) => reason === INTERNAL_UNSUPPORTED);
  const wanted = listenersFor(owner, allocated, unenforceable, context);
  const placements = placementsOf(owner, wanted, context);
  const tooLarge = context.sizes.admit(placements);
  const claim = tooLarge ? allocated : publishUnreservable(allocated, wanted, context);
  const asWanted = !tooLarge && claim === allocated;
  const listeners = asWanted ? wanted : listenersFor(owner, claim, unenforceable ?? tooLarge, context);
  const described = describeListeners(listeners, problems, remarks, context.targets.nodeSets);
  return {
    claim,
    settled:
      problems.length === 0 &&
      !tooLarge &&
      claim.allocations.every(({ phase, leaving }) => phase === 'accepted' && !leaving),
    placements: asWanted ? placements : placementsOf(owner, listeners, context),
    outcome: {
      service: owner.key,
      uid: owner.uid,
      config: claim.config,
      phase: described.phase,
      listeners: described.listeners,
      targets: described.targets,
      problems: described.problems,
      ingress: ingressOf(service, claim, context.catalog),
      ownsObject: true,
      needsEndpoints: needsEndpoints(owner, claim.targeting),
    },
  };
}

/**
 * Some pods start only once their Service has an address. An updater that takes no reservations cannot be asked for a
 * port without targets, so there the claim is published unasked.
 */
function publishUnreservable(claim: Claim, planned: readonly PlannedListener[], context: Context): Claim {
  const isUnreservable = ({ allocation, listener, vacant, state }: PlannedListener): boolean => {
    const { kind, capabilities, error } = context.updaters(allocation.updaterURL);
    const takesNone = kind !== 'unknown' && error === undefined && !capabilities.includes('reservations');
    return (
      vacant === true && state === 'Waiting' && !listener && takesNone && !context.catalog.announceOf(claim, allocation)
    );
  };
  if (claim.allocations.some(isPublished) || !planned.some(isUnreservable)) return claim;
  const allocations = planned.map(
    (one): Allocation => (isUnreservable(one) ? { ...one.allocation, phase: 'inherited' } : one.allocation),
  );
  return { ...claim, allocations, gave: addressesGiven(allocations, claim.gave) };
}

function release({ service, owner: { uid, key }, ownership, claim }: Case, { remnants }: Context): Decision {
  const ownsObject = claim !== undefined || ownership.kind === 'ended';
  const obstacles = ownsObject ? remnants.whyNotGone(uid, key, claim) : [];
  const ignored = ownership.kind === 'ignored' && obstacles.length === 0;
  return {
    claim: claim && { ...claim, released: true },
    settled: false,
    placements: [],
    outcome: {
      service: key,
      uid,
      phase: ignored ? 'Ignored' : 'Deleting',
      config: undefined,
      listeners: [],
      targets: [],
      ingress: claim && obstacles.length === 0 ? ingressAfterRelease(service, claim) : undefined,
      ownsObject,
      needsEndpoints: false,
      problems: ignored ? [ownership.why] : obstacles,
    },
  };
}
