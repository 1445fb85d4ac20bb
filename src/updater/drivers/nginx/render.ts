import type { DriverListener, RangeSet } from '../../driver.ts';
import { hostPort } from '../../sockets.ts';
import { Upstreams } from './upstreams.ts';

/** No listener's name starts with an underscore. */
const SHARED_FILE = '_kitelb.conf';
export const UDP_ZONE = 'kitelb_udp';
const LIMIT_CONN_MAX = 65_535;
/** nginx keeps a copy of `allow` lines for each server, so more ranges than these go into one table for all. */
const RANGES_INLINE_MAX = 64;
const CONNECT_TIMEOUTS_PER_CLIENT = 5;

export interface RenderOptions {
  /** Absent means no limit but nginx's own. */
  readonly udpSessionsMax: number | undefined;
  readonly halfClose: boolean;
}

export function fileNameOf(label: string): string {
  return `${label}.conf`;
}

/** The files of the stream folder, by name: one for each listener, as PaperLB's updater has it. */
export function renderFolder(
  listeners: readonly DriverListener[],
  options: RenderOptions,
  keepZone: boolean,
): Map<string, string> {
  const upstreams = new Upstreams(listeners);
  const render = (one: DriverListener): string =>
    block(`upstream ${one.label}`, upstreams.directivesOf(one)) + renderServer(one, options);
  const files = new Map(listeners.map((one) => [fileNameOf(one.label), render(one)]));
  for (const set of new Set(listeners.flatMap(({ sourceRanges }) => sourceRanges ?? []).filter(isShared))) {
    files.set(`_kitelb-${set.id}.conf`, renderRanges(set));
  }
  if (keepZone || listeners.some(({ protocol }) => protocol === 'UDP')) {
    files.set(SHARED_FILE, `limit_conn_zone $protocol zone=${UDP_ZONE}:1m;\n`);
  }
  return files;
}

function isShared({ ranges }: RangeSet): boolean {
  return ranges.length > RANGES_INLINE_MAX;
}

/** `allow` takes no variable. So other clients get a suffix that makes the upstream's name one that no listener can have. */
function renderRanges({ id, ranges }: RangeSet): string {
  return block(`geo $kitelb_${id}`, ['default +client-not-in-source-ranges', ...ranges.map((range) => `${range} ""`)]);
}

function admissionDirectives({ label, sourceRanges: set }: DriverListener): string[] {
  if (set === undefined) return [`proxy_pass ${label}`];
  if (isShared(set)) return [`proxy_pass ${label}$kitelb_${set.id}`];
  return [...set.ranges.map((range) => `allow ${range}`), 'deny all', `proxy_pass ${label}`];
}

function renderServer(listener: DriverListener, { udpSessionsMax, halfClose }: RenderOptions): string {
  const { port, protocol, connectTimeoutSeconds } = listener;
  const udp = protocol === 'UDP';
  return block('server', [
    // Without reuseport, one client's datagrams would be spread over workers, and so over targets.
    ...listener.addresses.map((address) => `listen ${hostPort(address, port)}${udp ? ' udp reuseport' : ''}`),
    ...admissionDirectives(listener),
    `proxy_timeout ${listener.idleTimeoutSeconds}s`,
    `proxy_connect_timeout ${connectTimeoutSeconds}s`,
    `proxy_next_upstream_timeout ${connectTimeoutSeconds * CONNECT_TIMEOUTS_PER_CLIENT}s`,
    !udp && halfClose && 'proxy_half_close on',
    listener.proxyProtocol && 'proxy_protocol on',
    // The default of 16k would cut a larger reply short.
    udp && 'proxy_buffer_size 64k',
    udp && udpSessionsMax !== undefined && `limit_conn ${UDP_ZONE} ${Math.min(udpSessionsMax, LIMIT_CONN_MAX)}`,
    // A flood must not fill the log as well.
    udp && 'limit_conn_log_level info',
    udp && listener.singleReply && 'proxy_responses 1',
  ]);
}

export function block(head: string, directives: (string | false | undefined)[]): string {
  return `${head} {\n  ${directives.filter(Boolean).join(';\n  ')};\n}\n`;
}

export function quoted(text: string): string {
  return `"${text.replace(/["\\]/g, '\\$&')}"`;
}
