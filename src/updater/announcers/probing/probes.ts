import type { AddressReport } from '../../../protocol/announce.ts';
import type { Answers } from './neighbours.ts';

/** Rounds without an answer, after which an address is free. One that had an owner gets one more. */
const SILENT_ROUNDS = 3;
/** A peer's own answer may be a round late, and without it the peer looks like a stranger. */
const STRANGER_ROUNDS = 2;
/** Long enough for a connection that is nearly idle to have sent something. */
const PREDECESSOR_KEPT_MS = 10 * 60_000;
const ADDRESSES_PER_ROUND = 256;

interface Probe {
  silentRounds: number;
  strangerRounds: number;
  /** The last to answer. */
  owner?: { mac: string; isPeer: boolean };
}

export interface Observation {
  answers: Answers;
  peerMacs: ReadonlySet<string>;
  mayShare: boolean;
}

/** Decides which addresses this host may use. Each is probed until it may, and from then on no more. */
export class Probes {
  private readonly pending = new Map<string, Probe>();
  private readonly cleared: Set<string>;
  private readonly strangers = new Map<string, { mac: string; seenAt: number }>();

  constructor(inUse: readonly string[]) {
    this.cleared = new Set(inUse);
  }

  get usable(): string[] {
    return [...this.cleared];
  }

  want(addresses: readonly string[]): void {
    const wanted = new Set(addresses);
    for (const known of [this.pending, this.cleared, this.strangers]) {
      for (const address of known.keys()) if (!wanted.has(address)) known.delete(address);
    }
    for (const address of addresses.filter((address) => !this.cleared.has(address) && !this.pending.has(address))) {
      this.pending.set(address, { silentRounds: 0, strangerRounds: 0 });
    }
  }

  /** Those that have waited longest. */
  questions(): string[] {
    return [...this.pending.keys()].slice(0, ADDRESSES_PER_ROUND);
  }

  observe({ answers, peerMacs, mayShare }: Observation, now = performance.now()): void {
    for (const [address, mac] of answers) {
      const before = this.pending.get(address);
      if (before === undefined) continue;
      const isPeer = mac !== undefined && peerMacs.has(mac);
      const probe: Probe =
        mac === undefined
          ? { ...before, silentRounds: before.silentRounds + 1 }
          : { silentRounds: 0, strangerRounds: isPeer ? 0 : before.strangerRounds + 1, owner: { mac, isPeer } };
      if (mac !== undefined && probe.strangerRounds >= STRANGER_ROUNDS)
        this.strangers.set(address, { mac, seenAt: now });
      const isFree = probe.silentRounds >= SILENT_ROUNDS + (probe.owner === undefined ? 0 : 1);
      this.pending.delete(address);
      if (isFree || (isPeer && mayShare)) this.cleared.add(address);
      else this.pending.set(address, probe);
    }
  }

  /** Nothing for an address that may be used. */
  reportOf(address: string): AddressReport | undefined {
    if (this.cleared.has(address)) return undefined;
    const { owner, strangerRounds = 0 } = this.pending.get(address) ?? {};
    if (owner === undefined || strangerRounds < STRANGER_ROUNDS) return { state: 'Probing' };
    const message = `another machine, with the MAC address ${owner.mac}, answers for ${address}. kitelb takes the address once that stops`;
    return { state: 'Conflict', message };
  }

  /**
   * By address, the MAC address of the machine that has it, or had it until this host took over. Only a host that has
   * held the address ever since can tell that machine's connections from its own.
   */
  predecessors(mayBeMaster: boolean, now = performance.now()): [address: string, mac: string][] {
    for (const [address, { seenAt }] of this.strangers) {
      if (this.cleared.has(address) && (!mayBeMaster || now - seenAt > PREDECESSOR_KEPT_MS))
        this.strangers.delete(address);
    }
    return [...this.strangers].map(([address, { mac }]) => [address, mac]);
  }

  /** The MAC address of the peer that answers for an address which this host may not use yet. */
  peerWith(address: string): string | undefined {
    const owner = this.pending.get(address)?.owner;
    return owner?.isPeer ? owner.mac : undefined;
  }
}
