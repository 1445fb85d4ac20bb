import { type Socket, SocketTable } from '../../../protocol/sockets.ts';
import { type Allocation, describeSocket, type Host } from '../../claim.ts';
import { compareText, getOrInsert } from '../../collections.ts';
import type { Rejection, Updaters, UpdaterView } from '../../updater-view.ts';
import type { Remnants } from './remnants.ts';

/** A port on a host, with the address that it is published under. */
export type HostSocket = Socket & Pick<Host, 'address' | 'updaterURL'>;

export interface Holder {
  uid: string;
  service: string;
}

/**
 * Which conflicts count. `current` ones decide an allocation. `lasting` ones explain its failure: they leave out
 * what is only being tried and keep a rejection that is due another try, so no retry rewrites a condition.
 */
export type Conflicts = 'current' | 'lasting';

interface Entry {
  holder: Holder;
  phase: Allocation['phase'] | undefined;
}

/** When this many addresses of a host reject one port, a program holds it on all of them. */
const REJECTED_ADDRESSES_MAX = 8;

export function describeRejection(socket: Omit<HostSocket, 'updaterURL'>, { message }: Rejection): string {
  return `${describeSocket(socket)} is in use on the balancer host (${message})`;
}

/**
 * Who holds which port. A port is held twice over: under its published address, whichever updater serves it,
 * and as a socket of its updater, whichever address it is published under.
 */
export class PortTable {
  readonly #updaters: Updaters;
  readonly #remnants: Remnants;
  readonly #published = new SocketTable<Entry>();
  readonly #addresses = new Set<string>();
  readonly #byUpdater = new Map<string, SocketTable<Entry>>();
  readonly #rejections = new Map<UpdaterView, SocketTable<Rejection>>();
  readonly #cursors = new Map<string, number>();

  constructor(updaters: Updaters, remnants: Remnants) {
    this.#updaters = updaters;
    this.#remnants = remnants;
  }

  /** With no `updaterURL`, only the published port is held. */
  take(
    socket: Omit<HostSocket, 'updaterURL'> & Partial<Pick<Allocation, 'updaterURL' | 'phase'>>,
    holder: Holder,
  ): void {
    const { address, port, protocol, updaterURL, phase } = socket;
    const entry = { holder, phase };
    this.#published.add({ bind: address, port, protocol }, entry);
    this.#addresses.add(address);
    if (updaterURL !== undefined) this.#socketsOf(updaterURL).add(socket, entry);
  }

  /** The other holder, if any. Of several the first by name, whatever order they came in. */
  rivalAt(socket: HostSocket, uid: string, conflicts: Conflicts = 'current'): Holder | undefined {
    const first = (entries: Entry[]): Holder | undefined =>
      entries.length === 0
        ? undefined
        : entries
            .filter(({ holder, phase }) => holder.uid !== uid && !(phase === 'provisional' && conflicts === 'lasting'))
            .sort((a, b) => compareText(a.holder.service, b.holder.service))[0]?.holder;
    const { address, port, protocol, updaterURL } = socket;
    return (
      first(this.#published.clashing({ bind: address, port, protocol })) ??
      first(this.#socketsOf(updaterURL).clashing(socket))
    );
  }

  /** Like `isOn`, whichever spelling of the updater's URL each has. */
  isSameHost(a: Host, b: Host): boolean {
    const isSameUpdater = this.#updaters(a.updaterURL).id === this.#updaters(b.updaterURL).id;
    return isSameUpdater && a.address === b.address && a.bind === b.bind;
  }

  /** Whether an updater has accepted the published socket for another Service. */
  isServedForAnother({ address, port, protocol }: Omit<HostSocket, 'updaterURL'>, uid: string): boolean {
    const entries = this.#published.clashing({ bind: address, port, protocol });
    return entries.some(({ holder, phase }) => holder.uid !== uid && phase === 'accepted');
  }

  /** Why another Service stands in the way of one that is to be on all of `hosts`. */
  conflictAt(socket: HostSocket, uid: string, hosts: readonly Host[], conflicts: Conflicts): string | undefined {
    const rival = this.rivalAt(socket, uid, conflicts);
    if (rival) return `${describeSocket(socket)} is held by the Service ${rival.service}`;
    const remnant = this.#remnants
      .blocking(socket, uid, hosts)
      .find(({ unsure }) => !unsure || conflicts === 'current');
    return remnant && `${describeSocket(socket)} still has the old listener of ${remnant.listener.owner.service}`;
  }

  /** What the updater said, if it found this socket in use by another program or cluster. */
  rejectionAt(socket: HostSocket, conflicts: Conflicts): string | undefined {
    const updater = this.#updaters(socket.updaterURL);
    if (updater.rejections.size === 0) return undefined;
    const table = getOrInsert(this.#rejections, updater, () => {
      const all = new SocketTable<Rejection>();
      for (const rejection of this.rejectionsOn(updater.url)) all.add(rejection.listener, rejection);
      return all;
    });
    const counts = ({ fresh }: Rejection): boolean => fresh || conflicts === 'lasting';
    const rejection =
      table.clashing(socket).find(counts) ??
      table.clashing({ port: socket.port, protocol: socket.protocol }).filter(counts)[REJECTED_ADDRESSES_MAX - 1];
    return rejection && describeRejection(socket, rejection);
  }

  rejectionsOn(updaterURL: string): Rejection[] {
    return [...this.#updaters(updaterURL).rejections.values()].filter(({ reason }) => reason === 'PortInUse');
  }

  /** Whether no port of the address is held, blocked or rejected. If such a one has no room, no later one has. */
  isUntouched(address: string, hosts: readonly Pick<Host, 'updaterURL'>[]): boolean {
    const rejections = hosts.flatMap(({ updaterURL }) => this.rejectionsOn(updaterURL));
    return (
      !this.#addresses.has(address) &&
      !this.#remnants.isOnAddress(address) &&
      !rejections.some(({ listener }) => listener.address === address)
    );
  }

  /**
   * The first result of `attempt` from `first` to `last`. Nothing is ever freed within one plan, so a search
   * resumes where the last one with the same key ended, and allocating for everyone takes linear time.
   */
  search<Found>(
    key: string,
    first: number,
    last: number,
    attempt: (at: number) => Found | undefined,
  ): Found | undefined {
    for (let at = this.#cursors.get(key) ?? first; at <= last; at++) {
      this.#cursors.set(key, at);
      const found = attempt(at);
      if (found !== undefined) return found;
    }
    return undefined;
  }

  #socketsOf(updaterURL: string): SocketTable<Entry> {
    return getOrInsert(this.#byUpdater, this.#updaters(updaterURL).id, () => new SocketTable());
  }
}
