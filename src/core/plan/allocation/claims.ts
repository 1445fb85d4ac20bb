/** Carries one served owner's claim from the last plan into this one. */

import * as v from 'valibot';
import { type Allocation, type Claim, describePort, describeSocket, isPublished, type PortId } from '../../claim.ts';
import { memoize, unique } from '../../collections.ts';
import { type ConfigSpec, type Targeting, TargetingSchema } from '../../config.ts';
import { isProblem } from '../../problem.ts';
import type { Problem } from '../../report.ts';
import type { UpdaterView } from '../../updater-view.ts';
import { allowsNamespace, inPool, type ValidConfig } from '../catalog.ts';
import type { Context } from '../context.ts';
import { noNodePort, PROVISIONING, unsupportedProtocol, updaterUnreachable } from '../problems.ts';
import { needsEndpoints, type Owner } from '../requests/owner.ts';
import { addressesInUse, type Served } from '../requests/ownership.ts';
import { type AddressHolder, holderFor } from './address-table.ts';
import { type Allocated, allocate } from './allocate.ts';
import { addressesGiven, retire } from './phases.ts';
import { PortList } from './request.ts';

const DEFAULT_TARGETING = v.parse(TargetingSchema, {});
const targetingOf = memoize((spec: ConfigSpec): Targeting => v.parse(TargetingSchema, spec));

/** The failures that another default could do better on. */
const NO_ROOM = ['PoolExhausted', 'AddressUnavailable'];

export function emptyClaim({ uid, key, request }: Owner, config: string): Claim {
  return {
    uid,
    service: key,
    config,
    named: request.configName !== undefined || request.poolName === config,
    internal: request.internal,
    sharingKey: request.sharingKey,
    targeting: DEFAULT_TARGETING,
    allocations: [],
    gave: [],
    followsEndpoints: false,
  };
}

interface Attempt {
  config: ValidConfig | undefined;
  result: Allocated | Problem;
  /** The ports that can be served, and why each of the others cannot. */
  ports: PortList<PortId>;
  unservable: Problem[];
}

export function renewClaim(
  owner: Owner,
  served: Served,
  previous: Claim | undefined,
  context: Context,
): { claim: Claim; problems: Problem[] } {
  const stored = previous ?? emptyClaim(owner, served.configName ?? '');
  const before = stored.released ? { ...stored, allocations: [], takesOver: undefined } : stored;
  const { config, result, ports, unservable } = firstWithRoom(owner, served, before, context);
  const published = before.allocations.some(isPublished);
  const failed = isProblem(result);

  // With nowhere better to go, whatever was published keeps serving, also on a host that has yet to confirm it.
  const sockets = new Set(failed ? before.allocations.filter(isPublished).map(describeSocket) : []);
  const isKept = (one: Allocation): boolean => ports.has(one) && sockets.has(describeSocket(one));
  const next = failed ? before.allocations.filter(isKept) : markFormerConfig(result.allocations, before, config);
  const allocations = retire(owner, next, context);

  const follows = config && (!failed || !published || config.name === before.config) ? config : undefined;
  const targeting = follows ? targetingOf(follows.spec) : before.targeting;
  const slicesSeen = before.followsEndpoints || !published || context.targets.slicesOf(owner.key).length > 0;
  const name = follows?.name ?? before.config;
  const asked = failed ? before : emptyClaim(owner, name);
  const claim: Claim = {
    uid: before.uid,
    service: before.service,
    config: name,
    named: asked.named,
    internal: asked.internal,
    sharingKey: asked.sharingKey,
    targeting,
    announce: follows ? follows.spec.announce : before.announce,
    allocations,
    gave: addressesGiven(allocations, before.gave),
    takesOver: addressesTakenOver(owner, before, allocations, config),
    followsEndpoints: needsEndpoints(owner, targeting) && slicesSeen,
  };
  enter(holderFor(owner, context.catalog.config(claim.config)?.spec), claim, context);
  return { claim, problems: unique([...(failed ? [result] : result.problems), ...unservable]) };
}

/** Enters a claim in the tables, so that nobody else is given what it holds. */
export function enter(holder: AddressHolder, claim: Claim, { ports, addresses }: Context): void {
  for (const allocation of claim.allocations) {
    ports.take(allocation, holder);
    addresses.take(allocation.address, holder);
  }
}

function firstWithRoom(owner: Owner, { config, alternatives }: Served, claim: Claim, context: Context): Attempt {
  if (isProblem(config))
    return { ...servablePorts(owner, undefined, claim, context), config: undefined, result: config };
  const [first = config, ...others] = alternatives
    ? unique([...configsOfPartners(owner, config, context), config, ...alternatives])
    : [];
  const hasNoRoom = ({ result }: Attempt): boolean => isProblem(result) && NO_ROOM.includes(result.reason);
  const attempt = tryConfig(owner, first, claim, context);
  for (const other of hasNoRoom(attempt) ? others : []) {
    const next = tryConfig(owner, other, claim, context);
    if (!hasNoRoom(next)) return next;
  }
  return attempt;
}

/** A Service that names no config goes where the others with its sharing key are. */
function configsOfPartners(owner: Owner, { spec }: ValidConfig, { addresses, catalog }: Context): ValidConfig[] {
  if (owner.request.sharingKey === undefined) return [];
  return addresses
    .partnersOf(holderFor(owner, spec), spec, () => true)
    .flatMap((address) => catalog.offering(address).filter((config) => inPool(config.spec, address)))
    .filter((config) => allowsNamespace(config, owner.namespace));
}

function tryConfig(owner: Owner, config: ValidConfig, claim: Claim, context: Context): Attempt {
  const { ports, unservable } = servablePorts(owner, config, claim, context);
  const outcome = (result: Attempt['result']): Attempt => ({ config, result, ports, unservable });
  const held = claim.allocations;
  // A new Service gets all of its ports or none.
  const obstacle = (held.some(isPublished) ? undefined : unservable[0]) ?? owner.invalid;
  if (obstacle) return outcome(obstacle);
  const hosts = context.hosts.hostsFor(config, owner.request, claim);
  if (isProblem(hosts)) return outcome(hosts);
  const views = hosts.map(({ updaterURL }) => context.updaters(updaterURL));
  const wait = held.length === 0 && whyWait(owner, views);
  if (wait) return outcome(wait);

  const rekeyed = config.spec.addressSharing === 'ByKey' && claim.sharingKey !== owner.request.sharingKey;
  const inUse = addressesInUse(owner, claim);
  const request = { owner, config, ports, held: new PortList(held), inUse, rekeyed, conflicts: 'current' } as const;
  return outcome(allocate(request, hosts, context));
}

/** An updater that has not been read yet may know this Service, or the holder of the port that it would get. */
function whyWait({ marked, shown }: Owner, views: readonly UpdaterView[]): Problem | undefined {
  const unread = views.filter(({ kind }) => kind === 'unknown');
  const reading = unread.some(({ error }) => error === undefined);
  if (marked && shown.length > 0 && unread[0]) return reading ? PROVISIONING : updaterUnreachable(unread[0]);
  return reading && unread.length === views.length ? PROVISIONING : undefined;
}

function servablePorts(
  owner: Owner,
  config: ValidConfig | undefined,
  claim: Claim,
  { catalog, updaters }: Context,
): Pick<Attempt, 'ports' | 'unservable'> {
  const mayHaveSctp = (): boolean =>
    !config ||
    claim.allocations.some((one) => one.protocol === 'SCTP' && isPublished(one)) ||
    catalog.hostsOf(config.spec).some(({ updaterURL }) => {
      const { kind, capabilities } = updaters(updaterURL);
      return kind === 'unknown' || capabilities.includes('sctp');
    });
  const lacksSctp = owner.ports.some(({ protocol }) => protocol === 'SCTP') && !mayHaveSctp();
  const { targetMode, forwarding } = config?.spec ?? claim.targeting;
  const unservable = owner.ports.flatMap((port) => {
    if (lacksSctp && port.protocol === 'SCTP') return unsupportedProtocol(describePort(port));
    return port.nodePort || targetMode === 'Pod' || forwarding === 'Direct' ? [] : noNodePort(port);
  });
  if (owner.ports.length === 0) {
    unservable.push({ reason: 'NoPorts', message: 'the Service has no ports; add one to spec.ports' });
  }
  return { ports: new PortList(owner.ports.filter(({ protocol }) => !lacksSctp || protocol !== 'SCTP')), unservable };
}

/** Until it goes, what is left behind in another config is forwarded and announced as that one says. */
function markFormerConfig(allocations: Allocation[], before: Claim, config: ValidConfig | undefined): Allocation[] {
  if (config?.name === before.config) return allocations;
  return allocations.map((one) => (one.leaving ? { formerConfig: before.config, ...one } : one));
}

function addressesTakenOver(
  owner: Owner,
  before: Claim,
  allocations: readonly Allocation[],
  config: ValidConfig | undefined,
): string[] | undefined {
  const isAwaited = (address: string): boolean =>
    !before.gave.includes(address) && allocations.some((one) => one.address === address && !isPublished(one));
  const addresses = config?.spec.addresses ? unique(addressesInUse(owner, before)).filter(isAwaited) : [];
  return addresses.length > 0 ? addresses : undefined;
}
