import { createHash } from 'node:crypto';
import type { DriverListener, RangeSet } from '../../driver.ts';
import { ipFamily } from '../../sockets.ts';
import { hashOf, usableTargets } from '../targets.ts';

export const RUNTIME_SOCKET = 'runtime.sock';
/** Keeps listeners apart from HAProxy's own proxies, such as MASTER. */
export const PROXY_PREFIX = 'lb_';
export const RANGE_FILE_PREFIX = 'ranges-';
const FAMILIES = ['ipv4', 'ipv6'] as const;
const RETRIES = 5;
/** With more targets than this, those that HAProxy has taken out are checked less often than once a second. */
const CHECKS_PER_SECOND_MAX = 5000;
/** HAProxy's hash ring uses only this many different server ids. */
const SERVER_IDS = 2 ** 20 - 1;

export interface GlobalOptions {
  drainSeconds: number | undefined;
  openFilesMax: number;
  account: { user: string; group: string } | undefined;
}

interface Server {
  /** What follows the server's name, in the file and in `add server` alike. */
  words: string;
  weight: number;
}

/** By proxy, then by name. */
export type Servers = Map<string, Map<string, Server>>;

export interface Config {
  text: string;
  /** A digest of all but the servers, which a running HAProxy tells. While it stays the same, no reload is needed. */
  shape: string;
  servers: Servers;
  /** The source ranges that the text names, by file name. HAProxy holds each file once, however many listeners use it. */
  rangeFiles: Map<string, string>;
}

export function proxyNameOf({ label }: DriverListener): string {
  return PROXY_PREFIX + label;
}

export function renderConfig(listeners: readonly DriverListener[], options: GlobalOptions): Config {
  const targetCount = listeners.reduce((sum, { targets }) => sum + targets.length, 0);
  const checkSeconds = Math.ceil(targetCount / CHECKS_PER_SECOND_MAX);
  const proxies = listeners
    .map((listener) => ({ name: proxyNameOf(listener), head: proxyLines(listener), listener }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const global = globalLines(options);
  const shape = createHash('sha256')
    .update(JSON.stringify([global, proxies.map(({ name, head, listener }) => [name, head, serverFlags(listener)])]))
    .digest('hex');
  const servers: Servers = new Map();
  const sections = proxies.map(({ name, head, listener }) => {
    const own = serversOf(listener, checkSeconds);
    servers.set(name, own);
    return section(`listen ${name}`, [...head, ...[...own].map(([server, { words }]) => `server ${server} ${words}`)]);
  });
  const text = [section('global', [...global, `description ${shape}`]), ...sections].join('\n');
  const sets = new Set(listeners.flatMap(({ sourceRanges }) => sourceRanges ?? []));
  return { text, shape, servers, rangeFiles: new Map([...sets].flatMap(rangeFilesOf)) };
}

function rangeFileName({ id }: RangeSet, family: string): string {
  return `${RANGE_FILE_PREFIX}${id}.${family}`;
}

function rangeFilesOf(set: RangeSet): [string, string][] {
  return FAMILIES.map((family) => {
    const lines = set.ranges.filter((range) => ipFamily(range) === family).map((range) => `${range}\n`);
    return [rangeFileName(set, family), lines.join('')];
  });
}

function globalLines({ drainSeconds, openFilesMax, account }: GlobalOptions): string[] {
  return [
    `stats socket unix@${RUNTIME_SOCKET} mode 600 level admin`,
    ...(drainSeconds === undefined ? [] : [`hard-stop-after ${drainSeconds}s`]),
    // Otherwise a second HAProxy could bind the same port, and take half of its traffic.
    'noreuseport',
    // A connection takes two files. The rest is for listeners and checks.
    `maxconn ${Math.floor(openFilesMax * 0.4)}`,
    `ulimit-n ${openFilesMax}`,
    // HAProxy wants a file for every check, although few of them run at any one time.
    'no strict-limits',
    'spread-checks 10',
    ...(account === undefined ? [] : [`user ${account.user}`, `group ${account.group}`]),
  ];
}

function proxyLines(listener: DriverListener): string[] {
  const { addresses, port, sourceRanges, idleTimeoutSeconds } = listener;
  return [
    'mode tcp',
    ...addresses.map((address) => {
      const family = ipFamily(address);
      return `bind ${family}@${address}:${port} name ${family}${family === 'ipv6' ? ' v6only' : ''}`;
    }),
    ...(sourceRanges === undefined ? [] : admissionLines(sourceRanges)),
    ...(listener.affinity ? ['balance source', 'hash-type consistent'] : ['balance roundrobin']),
    `retries ${RETRIES}`,
    'option redispatch 1',
    'option contstats',
    `timeout connect ${listener.connectTimeoutSeconds}s`,
    `timeout check ${listener.connectTimeoutSeconds}s`,
    `timeout client ${idleTimeoutSeconds}s`,
    `timeout server ${idleTimeoutSeconds}s`,
  ];
}

/** HAProxy converts between the families, so that `::/0` would admit IPv4. A range counts only on its own socket. */
function admissionLines(set: RangeSet): string[] {
  return [
    ...FAMILIES.map(
      (one) => `tcp-request connection accept if { so_name ${one} } { src -f ${rangeFileName(set, one)} }`,
    ),
    'tcp-request connection reject',
  ];
}

/** The updater checks the nodes. HAProxy only takes out a port that fails its clients, and checks that until it is back. */
function serverFlags({ proxyProtocol }: DriverListener): string {
  return `${proxyProtocol ? 'send-proxy ' : ''}check inter 1h fastinter 1s rise 1 fall 2 observe layer4 error-limit 2`;
}

function serversOf(listener: DriverListener, checkSeconds: number): Map<string, Server> {
  const flags = `${serverFlags(listener)} downinter ${checkSeconds}s`;
  const ids = new Set<number>();
  return new Map(
    usableTargets(listener).map(({ host, port, weight }) => {
      const id = listener.affinity ? ` id ${steadyId(host, ids)}` : '';
      return [`${host}:${port}`, { words: `${ipFamily(host)}@${host}:${port} weight ${weight} ${flags}${id}`, weight }];
    }),
  );
}

/** A server's place on the hash ring follows from its id, which must depend neither on its port nor on its age. */
function steadyId(host: string, taken: Set<number>): number {
  let id = (hashOf(host) % SERVER_IDS) + 1;
  while (taken.has(id)) id++;
  taken.add(id);
  return id;
}

function section(head: string, lines: string[]): string {
  return `${head}\n  ${lines.join('\n  ')}\n`;
}
