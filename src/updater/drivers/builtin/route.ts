import { BlockList } from 'node:net';
import type { Target, Traffic } from '../../../protocol/whole-state.ts';
import type { DriverListener, DriverTarget, RangeSet } from '../../driver.ts';
import { ipFamily } from '../../sockets.ts';
import { Rendezvous, usableTargets } from '../targets.ts';

type Admitted = Record<'ipv4' | 'ipv6', BlockList>;

/** The listeners of one Service share a set, which may have thousands of ranges. */
const admittedBySet = new WeakMap<RangeSet, Admitted>();

function admittedBy(set: RangeSet): Admitted {
  const known = admittedBySet.get(set);
  if (known) return known;
  const admitted = { ipv4: new BlockList(), ipv6: new BlockList() };
  for (const range of set.ranges) {
    const [address = '', prefix] = range.split('/');
    admitted[ipFamily(address)].addSubnet(address, Number(prefix), ipFamily(address));
  }
  admittedBySet.set(set, admitted);
  return admitted;
}

/** One version of a listener: whom it admits, and where it sends them. */
export class Route {
  private readonly admitted: Admitted | undefined;
  private readonly targets: DriverTarget[];
  private readonly affinity: Rendezvous | undefined;
  private turn: number;

  constructor(
    readonly listener: DriverListener,
    /** Adds to the listener's totals. */
    readonly count: (traffic: Traffic) => void,
    former?: Route,
  ) {
    this.turn = former?.turn ?? 0;
    this.targets = usableTargets(listener);
    this.affinity = listener.affinity && new Rendezvous(this.targets);
    this.admitted = listener.sourceRanges && admittedBy(listener.sourceRanges);
  }

  admits(client: string): boolean {
    return this.admitted === undefined || this.admitted[ipFamily(client)].check(client, ipFamily(client));
  }

  has({ host, port }: Target): boolean {
    return this.targets.some((target) => target.host === host && target.port === port);
  }

  /** Every target, in the order to try them. */
  targetsFor(client: string): Target[] {
    if (this.affinity !== undefined) return this.affinity.rank(client);
    const { targets } = this;
    let share = this.turn++ % targets.reduce((sum, { weight }) => sum + weight, 0);
    const first = targets.findIndex(({ weight }) => {
      share -= weight;
      return share < 0;
    });
    return [...targets.slice(first), ...targets.slice(0, first)];
  }
}

/** A bound socket, whose route can change under it. */
export interface Relay {
  reroute(route: Route): void;
  /** Stops listening. What is open may drain. */
  close(): void;
}
