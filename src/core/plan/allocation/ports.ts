/** Chooses a listener port for each port of an owner, the same on every one of its hosts. */

import type { Protocol } from '../../../protocol/fields.ts';
import { type Allocation, describePort, type Host, isOn, isPublished, type PortId } from '../../claim.ts';
import { getOrInsert, groupBy } from '../../collections.ts';
import { ANNOTATIONS } from '../../names.ts';
import type { Problem } from '../../report.ts';
import type { PortTable } from './port-table.ts';
import { type AllocationRequest, dictatedPort, inRange, poolExhausted } from './request.ts';

/** As with PaperLB, a number that is given out is one Service's for every protocol. */
const PROTOCOLS: readonly Protocol[] = ['TCP', 'UDP', 'SCTP'];

export interface PortChoice extends PortId {
  port: number;
  hosts: readonly Host[];
  /** Why a new host was left out: a port that is published elsewhere does not move for its sake. */
  skipped?: Problem;
}

/** All of the ports, or the reason for none. */
export function choosePorts(
  request: AllocationRequest,
  hosts: readonly Host[],
  table: PortTable,
): PortChoice[] | Problem {
  const chooser = new PortChooser(request, hosts, table);
  // Ports that are dictated or held go first, so that a new one cannot take theirs.
  return chooser.keepFixedPorts() ?? chooser.chooseOtherPorts() ?? chooser.choices;
}

class PortChooser {
  readonly #request: AllocationRequest;
  readonly #hosts: readonly Host[];
  readonly #table: PortTable;
  readonly #heldByPort: ReadonlyMap<number, AllocationRequest['held']['all']>;
  readonly #chosen = new Map<PortId, PortChoice>();
  readonly #chosenByPort = new Map<number, PortId[]>();
  readonly #numbers = new Map<number, number>();
  /** No port below this one is unused. */
  #next: number | undefined;

  constructor(request: AllocationRequest, hosts: readonly Host[], table: PortTable) {
    this.#request = request;
    this.#hosts = hosts;
    this.#table = table;
    this.#heldByPort = groupBy(request.held.all, ({ port }) => port);
  }

  get choices(): PortChoice[] {
    return this.#request.ports.all.flatMap((id) => this.#chosen.get(id) ?? []);
  }

  keepFixedPorts(): Problem | undefined {
    const { config, owner, ports, held } = this.#request;
    const dictated = new Set(ports.all.map(({ servicePort }) => dictatedPort(config, owner.request, servicePort)));
    for (const id of ports.all) {
      const required = dictatedPort(config, owner.request, id.servicePort);
      if (required !== undefined && !inRange(config, required)) return this.#outOfRange(id, required);
      const conflict = required !== undefined && this.#whyNotFor(id, required);
      if (conflict) return this.#portInUse(id, conflict);

      // A move that no client has heard of is called off when its cause goes.
      const own = held.of(id).sort((a, b) => Number(isPublished(b)) - Number(isPublished(a)));
      const mayKeep = (port: number): boolean =>
        inRange(config, port) && !dictated.has(port) && !this.#whyNotFor(id, port);
      const port = required ?? own.map((one) => one.port).find(mayKeep);
      if (port === undefined) continue;

      const conflicts = this.#hosts.map((host) => this.#conflictOn(host, port, id.protocol));
      const skipped = conflicts.find((found) => found !== undefined);
      const hosts = this.#hosts.filter((_, index) => conflicts[index] === undefined);
      this.#choose(id, { port, hosts, ...(skipped && { skipped: this.#portInUse(id, skipped) }) });
    }
    return undefined;
  }

  chooseOtherPorts(): Problem | undefined {
    const { config, ports, held } = this.#request;
    const open = ports.all.filter((id) => !this.#chosen.has(id));
    const vacated = new Set(open.length > 0 ? held.all.filter((one) => !ports.has(one)).map(({ port }) => port) : []);
    for (const id of open) {
      // 53/TCP and 53/UDP share a number, and a port that replaces another takes over its number.
      const twin = this.#numbers.get(id.servicePort);
      const fits = (port: number | undefined): boolean =>
        port !== undefined &&
        inRange(config, port) &&
        !this.#chosenByPort.get(port)?.some(({ protocol }) => protocol === id.protocol || port !== twin) &&
        !this.#whyNotFree(port, id.protocol);
      const port = [twin, ...vacated].find(fits) ?? this.#lowestUnused();
      if (port === undefined) return poolExhausted(config);
      vacated.delete(port);
      this.#choose(id, { port, hosts: this.#hosts });
    }
    return undefined;
  }

  /** A port that is published on one of the hosts stays, whatever stands in its way on the others. */
  #whyNotFor(id: PortId, port: number): string | undefined {
    if (this.#chosenByPort.get(port)?.some(({ protocol }) => protocol === id.protocol))
      return `the Service asks for port ${port} twice`;
    const isPublishedHere = (one: Allocation): boolean =>
      isPublished(one) && one.port === port && this.#hosts.some((host) => this.#table.isSameHost(one, host));
    return this.#request.held.of(id).some(isPublishedHere) ? undefined : this.#whyNotFree(port, id.protocol);
  }

  #choose(id: PortId, choice: Omit<PortChoice, keyof PortId>): void {
    this.#chosen.set(id, { servicePort: id.servicePort, protocol: id.protocol, ...choice });
    getOrInsert(this.#chosenByPort, choice.port, () => []).push(id);
    getOrInsert(this.#numbers, id.servicePort, () => choice.port);
  }

  #lowestUnused(): number | undefined {
    const { config, conflicts } = this.#request;
    const { low = 1, high = 65_535 } = config.spec.portRange ?? {};
    // The shared cursor passes only ports that are taken for everyone, and not those that this owner may yet give back.
    const isTaken = (port: number): boolean =>
      this.#hosts.some(({ address, bind, updaterURL }) =>
        PROTOCOLS.some((protocol) => this.#table.rivalAt({ address, bind, updaterURL, port, protocol }, '', conflicts)),
      );
    this.#next ??= this.#table.search(JSON.stringify([config.name, conflicts, this.#hosts]), low, high, (port) =>
      isTaken(port) ? undefined : port,
    );
    for (let port = this.#next ?? high + 1; port <= high; port++) {
      this.#next = port;
      if (!this.#chosenByPort.has(port) && !PROTOCOLS.some((protocol) => this.#whyNotFree(port, protocol))) return port;
    }
    return undefined;
  }

  #conflictOn(host: Host, port: number, protocol: Protocol): string | undefined {
    if (this.#heldByPort.get(port)?.some((one) => one.protocol === protocol && isOn(one, host))) return undefined;
    const { owner, conflicts } = this.#request;
    return this.#table.conflictAt({ ...host, port, protocol }, owner.uid, this.#hosts, conflicts);
  }

  #whyNotFree(port: number, protocol: Protocol): string | undefined {
    for (const host of this.#hosts) {
      const conflict =
        this.#conflictOn(host, port, protocol) ??
        this.#table.rejectionAt({ ...host, port, protocol }, this.#request.conflicts);
      if (conflict) return conflict;
    }
    return undefined;
  }

  #portInUse(id: PortId, conflict: string): Problem {
    const { config, owner } = this.#request;
    const remedy =
      config.spec.addresses && !owner.request.ports.has(id.servicePort)
        ? `another address with the annotation ${ANNOTATIONS.addresses}`
        : `another with the annotation ${ANNOTATIONS.ports}`;
    return {
      reason: 'PortInUse',
      message: `port ${describePort(id)} cannot be served: ${conflict}; free it, or ask for ${remedy}`,
    };
  }

  #outOfRange(id: PortId, port: number): Problem {
    const { name, spec } = this.#request.config;
    const { low, high } = spec.portRange ?? {};
    return {
      reason: 'PortOutOfRange',
      message: `port ${describePort(id)} needs port ${port}, and config ${name} allows ${low} to ${high}; ask for one of those with the annotation ${ANNOTATIONS.ports}`,
    };
  }
}
