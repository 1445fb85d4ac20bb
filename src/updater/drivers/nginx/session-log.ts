/** nginx has no counters, so its traffic is summed from an access log. A session counts when it ends. */

import { truncateSync } from 'node:fs';
import { join } from 'node:path';
import type { HostWarning } from '../../../protocol/whole-state.ts';
import type { DriverListener } from '../../driver.ts';
import { ifPossible } from '../../files.ts';
import { socketName, socketsOf, wildcardFor } from '../../sockets.ts';
import { TrafficTotals } from '../../traffic.ts';
import { readFrom, sizeOf } from '../log-file.ts';

const FILE = 'sessions';
const KEPT_BYTES_MAX = 2 ** 20;
/** A client outside the source ranges gets the second where they stand in a table. */
const FORBIDDEN = ['403', '500'];
const LIMITED = '503';
const WARNING_MS = 60_000;

export const SESSION_LOG_DIRECTIVES = [
  "log_format kitelb '$protocol $server_addr $server_port $status $bytes_received $bytes_sent'",
  `access_log ${FILE} kitelb buffer=64k flush=1s`,
];

export class SessionLog {
  readonly totals = new TrafficTotals();
  private readonly path: string;
  private offset: number;
  /** By the name of a socket. */
  private labels = new Map<string, string>();
  private limitedAt = Number.NEGATIVE_INFINITY;

  constructor(directory: string) {
    this.path = join(directory, FILE);
    this.offset = sizeOf(this.path);
  }

  get warnings(): HostWarning[] {
    if (performance.now() - this.limitedAt > WARNING_MS) return [];
    const message =
      'nginx drops new UDP flows, because it has no room for more. Lower --udp-idle, or use --driver nftables';
    return [{ reason: 'UdpSessionsFull', message }];
  }

  watch(listeners: readonly DriverListener[]): void {
    this.labels = new Map(listeners.flatMap((one) => socketsOf(one).map((socket) => [socketName(socket), one.label])));
    this.totals.retainLabels(this.labels.values());
    for (const { label } of listeners) this.totals.add(label, { connections: 0, bytes: 0 });
  }

  read(): void {
    if (sizeOf(this.path) < this.offset) this.offset = 0;
    const text = readFrom(this.path, this.offset, 16 * KEPT_BYTES_MAX);
    const whole = text.slice(0, text.lastIndexOf('\n') + 1);
    this.offset += whole.length;
    // Before the parsing, so that nginx has almost no time to append what would be lost.
    if (this.offset > KEPT_BYTES_MAX) {
      ifPossible(() => {
        truncateSync(this.path);
        this.offset = 0;
      });
    }
    for (const line of whole.split('\n')) this.count(line);
  }

  private count(line: string): void {
    const [kind, address = '', port, status, received, sent] = line.split(' ');
    const socket = { address, port: Number(port), protocol: kind === 'UDP' ? 'UDP' : 'TCP' } as const;
    const label =
      this.labels.get(socketName(socket)) ?? this.labels.get(socketName({ ...socket, address: wildcardFor(address) }));
    if (status === LIMITED) this.limitedAt = performance.now();
    if (label === undefined || status === LIMITED || FORBIDDEN.includes(status ?? '')) return;
    this.totals.add(label, { connections: 1, bytes: Number(received) + Number(sent) || 0 });
  }
}
