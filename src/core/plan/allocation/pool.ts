/** Chooses a pool's addresses for an owner: one of each family, with room for all of its ports on every host. */

import { type Host, isPublished } from '../../claim.ts';
import { addressAt, type Family, familyOf } from '../../ip.ts';
import { isProblem } from '../../problem.ts';
import type { Problem } from '../../report.ts';
import { type ConfigHost, inPool } from '../catalog.ts';
import type { Context } from '../context.ts';
import { holderFor } from './address-table.ts';
import { choosePorts, type PortChoice } from './ports.ts';
import { type AllocationRequest, dictatedPort, notOffered, poolExhausted } from './request.ts';

type Attempt = { hosts: Host[]; choices: PortChoice[] } | Problem;

export function chooseInPool(
  request: AllocationRequest,
  poolHosts: readonly ConfigHost[],
  context: Context,
): PortChoice[] | Problem {
  const { config, owner } = request;
  const stray = owner.request.addresses.find((address) => !inPool(config.spec, address));
  if (stray) return notOffered(config, `the address ${stray}`);
  const families = familiesFor(request);
  if (isProblem(families)) return families;

  let chosen: Attempt = { hosts: [], choices: [] };
  for (const family of families) {
    const earlier: Host[] = chosen.hosts;
    chosen = chooseAddress(request, family, poolHosts, context, (address) => {
      const hosts = [...earlier, ...poolHosts.map((host) => ({ ...host, address, bind: address }))];
      const choices = choosePorts(request, hosts, context.ports);
      // Another address may have room on every host, so none is left out.
      return isProblem(choices) ? choices : (choices.find(({ skipped }) => skipped)?.skipped ?? { hosts, choices });
    });
    if (isProblem(chosen)) return chosen;
  }
  return chosen.choices;
}

/** The address that it asks for, or has; else that of its partners by key; else the lowest with room. */
function chooseAddress(
  request: AllocationRequest,
  family: Family,
  poolHosts: readonly ConfigHost[],
  { addresses, ports, updaters }: Context,
  withPorts: (address: string) => Attempt,
): Attempt {
  const { config, owner, held, conflicts } = request;
  const isOffered = (address: string): boolean => familyOf(address) === family && inPool(config.spec, address);
  const isAnsweredElsewhere = (address: string): boolean =>
    poolHosts.some(({ updaterURL }) => updaters(updaterURL).addresses?.[address]?.state === 'Conflict');
  const holder = holderFor(owner, config.spec);
  const { own, isSettled } = ownAddress(request, isOffered);
  const attempt = (address: string): Attempt =>
    (address === own && isSettled ? undefined : addresses.conflictAt(address, holder, config.spec)) ??
    withPorts(address);

  const fixed = owner.request.addresses.find(isOffered) ?? (isSettled ? own : undefined);
  if (fixed !== undefined) return attempt(fixed);

  const shared = addresses
    .partnersOf(
      holder,
      config.spec,
      (address, pinned) => isOffered(address) && (pinned || !isAnsweredElsewhere(address)),
    )
    .sort((a, b) => Number(b === own) - Number(a === own));
  const mustShare = holder.exclusive && shared.length > 0;
  const preferred = own === undefined || mustShare || isAnsweredElsewhere(own) ? shared : [...shared, own];
  const attempts = preferred.map(attempt);
  const settled = attempts.find((result) => !isProblem(result)) ?? (mustShare ? attempts[0] : undefined);
  if (settled) return settled;

  const ranges = config.spec.addresses?.filter((range) => range.family === family) ?? [];
  const needs = request.ports.all.map(
    ({ servicePort, protocol }) => `${dictatedPort(config, owner.request, servicePort)}/${protocol}`,
  );
  // Newcomers with the same needs share a search. What fits a holder depends on what it holds.
  const key = [config.name, family, conflicts, held.all.length > 0 && owner.uid, ...needs].join();
  const lowestBut = (avoided: ReadonlySet<string>): Attempt | undefined =>
    ports.search(`${key} ${avoided.size}`, 0, Number.POSITIVE_INFINITY, (position) => {
      const address = addressAt(ranges, position);
      if (address === undefined) return poolExhausted(config);
      if (avoided.has(address) || isAnsweredElsewhere(address) || addresses.conflictAt(address, holder, config.spec))
        return undefined;
      const result = withPorts(address);
      return isProblem(result) && !ports.isUntouched(address, poolHosts) ? undefined : result;
    });
  // One that is pinned in the other family has its turn before some who ask for an address in this one.
  const unasked = holder.pinned && addresses.askedFor.size > 0 ? lowestBut(addresses.askedFor) : undefined;
  return (unasked && !isProblem(unasked) ? unasked : lowestBut(new Set())) ?? poolExhausted(config);
}

/** The address that it holds or shows. It is settled there once clients know of it. */
function ownAddress(
  { held, inUse, rekeyed }: AllocationRequest,
  isOffered: (address: string) => boolean,
): { own: string | undefined; isSettled: boolean } {
  const addresses = [...new Set(held.all.map(({ address }) => address))];
  const claimed = addresses.find(isOffered);
  const published = held.all.filter(isPublished);
  const own = published.some(({ address }) => familyOf(address) === familyOf(claimed ?? ''))
    ? (claimed ?? inUse.find(isOffered))
    : (inUse.find(isOffered) ?? claimed);
  const isKnown = own !== undefined && (inUse.includes(own) || published.some(({ address }) => address === own));
  return { own, isSettled: isKnown && !rekeyed };
}

function familiesFor({ config, owner }: AllocationRequest): Family[] | Problem {
  const isOffered = (family: Family): boolean =>
    config.spec.addresses?.some((range) => range.family === family) === true;
  const wanted: readonly Family[] = owner.families.length > 0 ? owner.families : [isOffered('IPv4') ? 'IPv4' : 'IPv6'];
  const foreign = owner.request.addresses.find((address) => !wanted.includes(familyOf(address)));
  if (foreign) {
    return {
      reason: 'AddressUnavailable',
      message: `the Service asks for ${foreign}, and has no ${familyOf(foreign)} family`,
    };
  }
  const families = wanted.filter(isOffered);
  return families.length >= (owner.requiresAllFamilies ? wanted.length : 1)
    ? families
    : notOffered(config, `an ${wanted.find((family) => !isOffered(family))} address`);
}
