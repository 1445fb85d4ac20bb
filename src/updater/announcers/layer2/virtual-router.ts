import type { AddressReport } from '../../../protocol/announce.ts';
import { type Log, messageOf } from '../../../protocol/log.ts';
import type { Interface, Ip } from '../../linux/ip.ts';
import { failed, type Host } from '../announcer.ts';
import { holds } from '../interfaces.ts';
import type { Answers } from '../probing/neighbours.ts';
import { conflictsWithHosts } from '../probing/own-addresses.ts';
import { Prober } from '../probing/prober.ts';
import type { Probes } from '../probing/probes.ts';
import { ArpReplies } from './arp-replies.ts';
import { Keepalived } from './keepalived.ts';
import { markerOf } from './keepalived-config.ts';
import { type Peering, Peers } from './peers.ts';
import { Ranking } from './rank.ts';

/** The addresses of one config that lie on one link. */
export interface Assignment {
  key: string;
  link: Interface;
  peers: readonly (readonly string[])[];
  addresses: string[];
}

/** Holds an assignment's addresses on this host or on a peer. They move together. */
export class VirtualRouter {
  /** It was left without an assignment, and nothing of it remains. */
  isGone = false;
  predecessors: readonly [address: string, mac: string][] = [];
  private readonly keepalived: Keepalived;
  private readonly arpReplies: ArpReplies;
  private readonly peers: Peers;
  private readonly prober: Prober;
  private readonly probes: Probes;
  private ranking = new Ranking();
  private current: { assignment: Assignment; peering: Peering; isMaster: boolean } | undefined;
  private conflicts = new Map<string, AddressReport>();
  private faults: { plan?: string; host?: string | undefined; daemon?: string | undefined } = {};
  private removal: Promise<void> | undefined;

  constructor(
    directory: string,
    private readonly device: string,
    ip: Ip,
    private readonly log: Log,
  ) {
    this.keepalived = new Keepalived(directory, device, ip, log);
    this.arpReplies = new ArpReplies(directory, device, log);
    this.peers = new Peers(directory);
    // After a reboot, or whenever nobody has defended the addresses, another machine may have taken them.
    this.prober = new Prober(
      device,
      ip,
      this.keepalived.supervisor.pid === undefined ? [] : this.keepalived.placed.all,
    );
    this.probes = this.prober.probes;
  }

  async plan(assignment: Assignment | undefined, host: Host): Promise<void> {
    if (assignment === undefined) this.removal ??= this.remove();
    if (assignment === undefined || this.removal !== undefined) return;
    const { key, link } = assignment;
    this.faults = { host: link.flags.includes('LOWER_UP') ? host.whyNotForwarding : `${link.ifname} is down` };
    try {
      const peering = this.peers.update(assignment.peers, link);
      this.current = { assignment, peering, isMaster: holds(link, markerOf({ key, source: peering.source })) };
      this.conflicts = conflictsWithHosts(assignment, host, this.keepalived.placed.all);
      this.probes.want(assignment.addresses.filter((address) => !this.conflicts.has(address)));
      // On a link that is down, every address would seem free.
      if (link.flags.includes('LOWER_UP')) await this.probe(peering, this.current.isMaster);
      // Until the first election is over, any host may be the one that takes the addresses.
      this.predecessors = this.probes.predecessors(this.current.isMaster || !this.keepalived.supervisor.isSettled);
    } catch (error) {
      this.faults.plan = messageOf(error);
    }
  }

  addresses(): string[] {
    return [...this.probes.usable, ...this.keepalived.placed.all];
  }

  async announce({ whyNotForwarding, balancerPid }: Host): Promise<void> {
    if (this.current === undefined || this.removal !== undefined) return;
    const { assignment, peering } = this.current;
    const instance = { key: assignment.key, device: this.device, ...peering, addresses: this.probes.usable };
    try {
      await this.arpReplies.apply(instance.addresses);
      await this.keepalived.apply(instance, whyNotForwarding === undefined ? this.ranking.rank : 'fault', balancerPid);
      this.faults.daemon = this.keepalived.supervisor.fault;
    } catch (error) {
      this.faults.daemon = messageOf(error);
    }
  }

  reportOf(address: string): AddressReport {
    const { current, faults } = this;
    if (this.removal !== undefined) return { state: 'Probing' };
    const probing = this.conflicts.get(address) ?? this.probes.reportOf(address);
    if (probing?.state === 'Conflict') return probing;
    if (!probing && !faults.host && holds(current?.assignment.link, address)) return { state: 'Announced' };
    const fault = faults.host ?? faults.daemon ?? faults.plan;
    if (fault !== undefined) return failed(fault);
    if (!this.keepalived.supervisor.isSettled) return { state: 'Probing' };
    if (!current?.isMaster) return probing ?? { state: 'Standby' };
    const mac = this.probes.peerWith(address);
    if (mac === undefined) return { state: 'Probing' };
    const message = `the host with the MAC address ${mac} answers for ${address}, and its VRRP adverts do not arrive. Allow IP protocol 112 between the hosts`;
    return { state: 'Standby', message };
  }

  private probe({ peers, listed }: Peering, isMaster: boolean): Promise<void> {
    const usable = new Set(this.probes.usable);
    const isHolder = isMaster && usable.size > 0;
    if (!isHolder) this.ranking = new Ranking();
    const rank = (answers: Answers, neighbours: readonly string[]): string[] =>
      this.ranking.observe(
        answers,
        listed,
        neighbours.filter((neighbour) => !usable.has(neighbour)),
      );
    // A peer whose adverts do not arrive may not know this host yet. To take its address would split the brain.
    const isBackup = !isMaster && this.keepalived.supervisor.isSettled && this.faults.host === undefined;
    return this.prober.round({ peers, mayShare: isBackup, ...(isHolder && { alsoAsk: rank }) });
  }

  /** keepalived takes a second to end, for which no other router should wait. */
  private async remove(): Promise<void> {
    this.probes.want([]);
    try {
      await this.arpReplies.remove();
      await this.keepalived.remove();
      this.isGone = true;
    } catch (error) {
      this.log('error', 'cannot withdraw addresses', { interface: this.device, error: messageOf(error) });
      this.removal = undefined;
    }
  }
}
