/**
 * The one function that turns the mirror and the current claims into listeners, with a reason for all that it leaves
 * out. Each Service passes through four stages: requests/, allocation/, listeners/ and ../status/.
 */

import type { Claim } from '../claim.ts';

import { type Cluster, LOAD_BALANCERS, SERVICES } from '../kinds.ts';
import { type LoadBalancer, ownerUidOf } from '../objects/load-balancer.ts';
import { oldestFirst } from '../objects/metadata.ts';
import { isOrWasLoadBalancer, type Service } from '../objects/service.ts';
import type { ConfigReport } from '../report.ts';
import type { Outcome } from '../status/outcome.ts';
import { reportConfigs } from '../status/settings.ts';
import type { DesiredState, Updaters, UpdaterView } from '../updater-view.ts';

import { gatherClaims, suffices } from './allocation/holders.ts';
import { type Applicant, allocationOrder } from './allocation/order.ts';
import { cacheable, carryOver, type DecisionCache } from './cache.ts';
import type { Catalog } from './catalog.ts';
import { type Context, contextFor } from './context.ts';
import { type Decision, decide } from './decide.ts';
import { desiredStates } from './listeners/desired.ts';
import { updaterUrlIn } from './paperlb.ts';
import { externalIpsOf, ownerOf } from './requests/owner.ts';
import { ownershipOf, type Policy } from './requests/ownership.ts';

export interface PlanInput {
  cluster: Cluster;
  /** By Service UID. */
  claims: ReadonlyMap<string, Claim>;
  /** By URL. One that is missing has not been read yet. */
  updaters: ReadonlyMap<string, UpdaterView>;
  policy: Policy;
  /** Only saves time: the result is the same without it. */
  previous?: Plan | undefined;
}

export interface Plan {
  claims: Map<string, Claim>;
  /** By updater id. One that is missing is to hold nothing. */
  desired: Map<string, DesiredState>;
  /** Every URL that a config or a claim names. */
  updaterUrls: string[];
  /** By Service key, oldest first. */
  outcomes: Map<string, Outcome>;
  /** LoadBalancer objects whose Services and listeners are gone. */
  orphans: LoadBalancer[];
  catalog: Catalog;
  updaters: Updaters;
  configs: ConfigReport[];
  cache: DecisionCache;
}

export function plan({ cluster, policy, updaters, claims: stored, previous }: PlanInput): Plan {
  const context = contextFor(cluster, updaters, policy);
  const services = cluster.all(SERVICES).filter(isOrWasLoadBalancer).sort(oldestFirst);
  for (const { address, holder } of cluster.all(SERVICES).flatMap(externalIpsOf))
    context.addresses.noteShown(address, holder);
  const cache = carryOver(previous?.cache, services, stored, updaters, context);

  const open = services.filter(({ metadata }) => !cache.byUid.has(metadata.uid));
  const { ordered, retained } = allocationOrder(applicantsAmong(open, stored, context), context);
  const fresh = new Map<string, Decision>();
  for (const one of ordered) {
    const decision = decide(one, context);
    fresh.set(one.owner.uid, decision);
    const cached = cacheable(one, decision, context);
    if (cached) cache.byUid.set(one.owner.uid, cached);
  }

  const decisions = services.flatMap(({ metadata: { uid } }) => cache.byUid.get(uid)?.decision ?? fresh.get(uid) ?? []);
  const claims = new Map<string, Claim>();
  const urls = new Set(context.catalog.updaterUrls());
  for (const { claim } of decisions) {
    if (claim) claims.set(claim.uid, claim);
    for (const { updaterURL } of claim?.allocations ?? []) urls.add(updaterURL);
  }
  const placements = decisions.flatMap((decision) => decision.placements);
  return {
    claims,
    desired: desiredStates(placements, retained, claims.values(), context),
    updaterUrls: [...urls],
    outcomes: new Map(decisions.map(({ outcome }) => [outcome.service, outcome])),
    orphans: orphansIn(services, urls, context),
    catalog: context.catalog,
    updaters: context.updaters,
    configs: reportConfigs(context.catalog, claims.values(), context.updaters),
    cache,
  };
}

function applicantsAmong(
  services: readonly Service[],
  stored: ReadonlyMap<string, Claim>,
  context: Context,
): (Applicant & { service: Service })[] {
  const { catalog, policy } = context;
  const requests = services.map((service) => ({ service, owner: ownerOf(service) }));
  const gathered = gatherClaims(
    requests.map(({ owner }) => owner),
    stored,
    context,
  );
  return requests.map(({ service, owner }) => {
    const found = gathered.get(owner.uid);
    const ownership = ownershipOf(service, found?.claim, catalog, policy, owner);
    return {
      service,
      owner,
      ownership,
      evidence: found && suffices(found, owner, ownership, catalog) ? found : undefined,
    };
  });
}

function orphansIn(
  services: readonly Service[],
  urls: ReadonlySet<string>,
  { cluster, remnants, updaters }: Context,
): LoadBalancer[] {
  const owners = new Map(services.map(({ metadata }) => [metadata.uid, metadata]));
  return cluster.all(LOAD_BALANCERS).filter((object) => {
    const uid = ownerUidOf(object);
    const owner = owners.get(uid ?? '');
    const { name, namespace } = object.metadata;
    if (uid === undefined || (owner?.name === name && owner.namespace === namespace)) return false;
    // The object is all that tells of its listener until its updater has been read.
    const url = updaterUrlIn(object) ?? '';
    return remnants.of(uid).length === 0 && !(urls.has(url) && updaters(url).kind === 'unknown');
  });
}
