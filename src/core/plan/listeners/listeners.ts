/** Turns a claim's allocations into the listeners that updaters are sent, and says why any stays closed. */

import { type Protocol, ProtocolSchema } from '../../../protocol/fields.ts';
import { SocketTable } from '../../../protocol/sockets.ts';
import type { Listener } from '../../../protocol/whole-state.ts';
import { type Allocation, type Claim, describeSocket, isPublished } from '../../claim.ts';
import { fingerprint, getOrInsert, groupBy } from '../../collections.ts';

import type { ListenerReport, Problem } from '../../report.ts';
import { listenerKey } from '../../updater-view.ts';
import { heldBy, listenerIdFor } from '../allocation/phases.ts';
import { PortList } from '../allocation/request.ts';
import type { Context } from '../context.ts';
import { adoptedAsIs, isAdopted } from '../paperlb.ts';
import { NO_TARGETS, updaterUnreachable } from '../problems.ts';
import type { Owner, OwnerPort } from '../requests/owner.ts';
import { type AddressReach, reachOfAddress, reachOfTargets } from './reach.ts';
import { listenerAsAsked, whyUnsupported } from './settings.ts';

export interface PlannedListener {
  allocation: Allocation;
  /** What its updater is sent, if anything. With no targets it is a reservation. */
  listener: Listener | undefined;
  /** Its updater has refused it, and has not accepted it since. */
  rejected: boolean;
  /** It lacks nothing but targets. */
  vacant?: boolean;
  state: ListenerReport['state'];
  /** Clients can reach the Service through it, as far as kitelb can tell. */
  serving: boolean;
  healthyTargets?: number | undefined;
  heldBy?: string[] | undefined;
  problems: Problem[];
}

interface Subject {
  owner: Owner;
  claim: Claim;
  allocation: Allocation;
  port: OwnerPort | undefined;
  address: AddressReach;
  /** Something that the owner asks for, and that no updater could give it. */
  unenforceable: Problem | undefined;
}

export function listenersFor(
  owner: Owner,
  claim: Claim,
  unenforceable: Problem | undefined,
  context: Context,
): PlannedListener[] {
  const ports = new PortList(owner.ports);
  const planned = new Map<Allocation, PlannedListener>();
  for (const allocations of groupBy(claim.allocations, ({ address }) => address).values()) {
    const address = reachOfAddress(claim, allocations, context);
    for (const allocation of allocations) {
      const [port] = ports.of(allocation);
      planned.set(allocation, planListener({ owner, claim, allocation, port, address, unenforceable }, context));
    }
  }
  const all = claim.allocations.flatMap((allocation) => planned.get(allocation) ?? []);
  if (all.length === 1) return all;
  return withoutClashes((claim.allocations.some(isPublished) ? trialsAlone : allOrNone)(all, context), context);
}

function planListener(subject: Subject, context: Context): PlannedListener {
  const { owner, claim, allocation, port, address, unenforceable } = subject;
  const updater = context.updaters(allocation.updaterURL);
  const direct = context.catalog.isDirect(claim, allocation);
  const weighted = updater.capabilities.includes('weights');
  const found = port && context.targets.find({ owner, claim, allocation, port, direct, weighted });
  const id = listenerIdFor(claim, allocation);
  const { groups: targets = [], problem: targetProblem } = found ?? {};

  const asked = listenerAsAsked(owner, claim, allocation, targets, context);
  const unsupported = whyUnsupported(asked, updater);
  const unmet = unenforceable ?? unsupported;
  if (unmet && !isAdopted(allocation, owner)) return closed(subject, unmet, false, context);
  if (targets.length === 0) return closed(subject, targetProblem, targetProblem?.reason === NO_TARGETS, context);

  const listener = unsupported ? { ...id, targets } : asked;
  const live = (heldBy(updater, id)?.listener.targets.length ?? 0) > 0;
  const rejection = rejectionOf(listener, allocation, context);
  const reach = live ? reachOfTargets(listener, updater, context) : undefined;
  const isStandby = address.standbys?.includes(updater) === true && updater.kind !== 'unknown';
  const problems = [
    targetProblem,
    unmet && adoptedAsIs(unmet),
    updater.error === undefined ? undefined : updaterUnreachable(updater),
    rejection?.problem,
    ...(live || address.heldBy ? address.problems : []),
    ...((!isStandby && reach?.problems) || []),
  ].filter((problem) => problem !== undefined);

  // What was published and cannot be confirmed yet, as after the loss of the store, is taken to serve on.
  const unconfirmed = updater.kind === 'unknown' || updater.applied.get(listenerKey(id))?.state === 'unsure';
  const listens = live || (allocation.phase === 'inherited' && unconfirmed && !rejection);
  const awaitsAddress = address.heldBy?.length === 0 && !isPublished(allocation);
  const state = live && !awaitsAddress ? 'Live' : !live && rejection?.fresh ? 'Closed' : 'Waiting';
  return {
    allocation,
    listener,
    rejected: rejection !== undefined,
    state: allocation.leaving ? 'Leaving' : state,
    serving: listens && !isStandby && (address.works || updater.kind === 'unknown') && reach?.works !== false,
    healthyTargets: reach?.healthy,
    heldBy: address.heldBy,
    problems,
  };
}

/** A claim that is published, or lacks only targets, still holds its port on the host and has its address announced. */
function closed(
  { claim, allocation, address }: Subject,
  cause: Problem | undefined,
  vacant: boolean,
  context: Context,
): PlannedListener {
  const updater = context.updaters(allocation.updaterURL);
  const reservation = { ...listenerIdFor(claim, allocation), targets: [] };
  const reserves =
    (vacant || isPublished(allocation)) &&
    updater.capabilities.includes('reservations') &&
    !whyUnsupported(reservation, updater);
  const rejection = reserves ? rejectionOf(reservation, allocation, context) : undefined;
  const awaited = vacant && !isPublished(allocation) && !rejection?.fresh;
  const problems = [
    ...(address.heldBy ? address.problems : []),
    cause,
    rejection?.problem,
    awaited && updater.error !== undefined ? updaterUnreachable(updater) : undefined,
  ];
  return {
    allocation,
    listener: reserves ? reservation : undefined,
    rejected: rejection !== undefined,
    vacant,
    state: awaited ? 'Waiting' : 'Closed',
    serving: false,
    heldBy: address.heldBy,
    problems: problems.filter((problem) => problem !== undefined),
  };
}

function rejectionOf(
  listener: Listener,
  { updaterURL }: Allocation,
  { updaters }: Context,
): { fresh: boolean; problem: Problem } | undefined {
  const { rejections } = updaters(updaterURL);
  const rejection = rejections.size > 0 ? rejections.get(listenerKey(listener)) : undefined;
  if (!rejection) return undefined;
  const { fresh, reason, message } = rejection;
  return { fresh, problem: { reason, message: `the updater refused ${describeSocket(listener)}: ${message}` } };
}

/** Its host has refused it, or the same number to another. It goes alone, or the rest might open only to close again. */
function isTrial({ allocation, state, rejected, listener }: PlannedListener, { ports, updaters }: Context): boolean {
  const isUntried = state === 'Waiting' && listener && !heldBy(updaters(allocation.updaterURL), listener);
  const wasRefused = (protocol: Protocol): unknown => ports.rejectionAt({ ...allocation, protocol }, 'lasting');
  return rejected || (isUntried === true && ProtocolSchema.options.some(wasRefused));
}

/** A new Service gets all of its ports on a host, or none. */
function allOrNone(planned: PlannedListener[], context: Context): PlannedListener[] {
  const hostOf = ({ allocation }: PlannedListener): string => context.updaters(allocation.updaterURL).id;
  const fails = (one: PlannedListener): boolean => one.state === 'Closed' || isTrial(one, context);
  const failed = new Set(planned.filter(fails).map(hostOf));
  return planned.map((one) =>
    failed.has(hostOf(one)) && !fails(one) ? { ...one, listener: undefined, state: 'Closed', serving: false } : one,
  );
}

/** What is published stays open beside a trial. */
function trialsAlone(planned: PlannedListener[], context: Context): PlannedListener[] {
  const hostOf = ({ allocation }: PlannedListener): string => context.updaters(allocation.updaterURL).id;
  const isNew = ({ allocation, state }: PlannedListener): boolean => state === 'Waiting' && !isPublished(allocation);
  const trying = new Set(planned.filter((one) => isNew(one) && isTrial(one, context)).map(hostOf));
  return planned.map((one) =>
    isNew(one) && trying.has(hostOf(one)) && !isTrial(one, context) ? { ...one, listener: undefined } : one,
  );
}

/** A listener that is leaving gives up its socket and its name to its successor on the same host, unless that is a trial. */
function withoutClashes(planned: PlannedListener[], context: Context): PlannedListener[] {
  const { updaters } = context;
  const hosts = new Map<string, { names: Set<string>; sockets: SocketTable<Listener> }>();
  const place = (one: PlannedListener): PlannedListener => {
    const { allocation, listener } = one;
    if (!listener) return one;
    const { id, kind } = updaters(allocation.updaterURL);
    const { names, sockets } = getOrInsert(hosts, id, () => ({
      names: new Set<string>(),
      sockets: new SocketTable<Listener>(),
    }));
    const isNameTaken = names.has(listener.name);
    const clashes = (allocation.leaving || isNameTaken) && sockets.clashing(listener).length > 0;
    // On a plain updater the successor replaces the file of that name, in one step.
    if (clashes || (isNameTaken && allocation.leaving && kind === 'plain')) return { ...one, listener: undefined };
    names.add(listener.name);
    sockets.add(listener, listener);
    if (!isNameTaken) return one;
    const suffix = `_old-${fingerprint(`${allocation.bind} ${allocation.port}`).slice(0, 8)}`;
    return { ...one, listener: { ...listener, name: listener.name + suffix } };
  };
  const isRetry = (one: PlannedListener): boolean =>
    isTrial(one, context) && updaters(one.allocation.updaterURL).kind === 'kitelb';
  return planned.map((one) => (isRetry(one) ? one : place(one))).map((one) => (isRetry(one) ? place(one) : one));
}
