/** Who is on which address, and who may join them. */

import { compareText, getOrInsert, unique } from '../../collections.ts';
import type { ConfigSpec } from '../../config.ts';
import { ANNOTATIONS } from '../../names.ts';
import type { Problem } from '../../report.ts';
import type { Owner } from '../requests/owner.ts';
import type { Holder } from './port-table.ts';

export interface AddressHolder extends Holder {
  namespace: string;
  sharingKey: string | undefined;
  /** Its config shares addresses only by key. */
  exclusive: boolean;
  /** It asked for an address or shows one, so it stays where another machine answers. */
  pinned: boolean;
}

export function holderFor({ uid, key, namespace, request, shown }: Owner, spec: ConfigSpec | undefined): AddressHolder {
  return {
    uid,
    service: key,
    namespace,
    sharingKey: request.sharingKey,
    exclusive: spec?.addressSharing === 'ByKey',
    pinned: request.addresses.length > 0 || shown.length > 0,
  };
}

interface Holders {
  all: Map<string, AddressHolder>;
  exclusive: AddressHolder[];
  /** Services that show the address without a claim on it. */
  showing: Holder[];
}

export class AddressTable {
  /** The addresses that Services ask for, and do not have yet. */
  readonly askedFor = new Set<string>();
  readonly #byAddress = new Map<string, Holders>();
  readonly #byKey = new Map<string, { address: string; holder: AddressHolder }[]>();

  take(address: string, holder: AddressHolder): void {
    const { all, exclusive } = this.#holdersOf(address);
    if (all.has(holder.uid)) return;
    all.set(holder.uid, holder);
    if (holder.exclusive) exclusive.push(holder);
    if (holder.sharingKey) getOrInsert(this.#byKey, holder.sharingKey, () => []).push({ address, holder });
  }

  noteShown(address: string, holder: Holder): void {
    this.#holdersOf(address).showing.push(holder);
  }

  /** The addresses of the others with whom this one shares a key. */
  partnersOf(holder: AddressHolder, spec: ConfigSpec, usable: (address: string, pinned: boolean) => boolean): string[] {
    const partners = (this.#byKey.get(holder.sharingKey ?? '') ?? []).filter(
      ({ address, holder: other }) =>
        other.uid !== holder.uid && mayShare(holder, other, spec) && usable(address, other.pinned),
    );
    return unique(partners.map(({ address }) => address)).sort(compareText);
  }

  /** Why a Service that is not on the address yet may not join those that are. */
  conflictAt(address: string, holder: AddressHolder, spec: ConfigSpec): Problem | undefined {
    const holders = this.#byAddress.get(address);
    if (!holders) return undefined;
    const showing = firstByName(holders.showing.filter(({ uid }) => uid !== holder.uid && !holders.all.has(uid)));
    if (showing) return inUse(`the Service ${showing.service} shows the address ${address}; free it there`);

    const candidates = holder.exclusive ? [...holders.all.values()] : holders.exclusive;
    const other = firstByName(candidates.filter((one) => one.uid !== holder.uid && !mayShare(holder, one, spec)));
    if (!other) return undefined;
    const remedy =
      holder.sharingKey && holder.sharingKey === other.sharingKey
        ? 'to share it across namespaces, set spec.shareAcrossNamespaces on the config'
        : `to share it, give both the same annotation ${ANNOTATIONS.sharingKey}`;
    return inUse(`the Service ${other.service} has the address ${address}; ${remedy}`);
  }

  #holdersOf(address: string): Holders {
    return getOrInsert(this.#byAddress, address, () => ({ all: new Map(), exclusive: [], showing: [] }));
  }
}

function mayShare(a: AddressHolder, b: AddressHolder, { shareAcrossNamespaces }: ConfigSpec): boolean {
  return (
    a.sharingKey !== undefined &&
    a.sharingKey === b.sharingKey &&
    (shareAcrossNamespaces || a.namespace === b.namespace)
  );
}

function firstByName<One extends Holder>(holders: One[]): One | undefined {
  return holders.sort((a, b) => compareText(a.service, b.service))[0];
}

function inUse(cause: string): Problem {
  return {
    reason: 'AddressInUse',
    message: `${cause}, or ask for another with the annotation ${ANNOTATIONS.addresses}`,
  };
}
