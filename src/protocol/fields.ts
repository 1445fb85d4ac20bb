import ipaddr from 'ipaddr.js';
import * as v from 'valibot';

const DNS_NAME = /^(?=.{1,253}$)([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$/i;

/** Stricter than ipaddr.js, which also takes octal, short forms and zone ids. */
export function isIp(text: string): boolean {
  return v.IPV4_REGEX.test(text) || (/^[0-9a-f:.]+$/i.test(text) && ipaddr.IPv6.isValid(text));
}

export function isCidr(text: string): boolean {
  return /^[^/]+\/\d{1,3}$/.test(text) && isIp(text.slice(0, text.indexOf('/'))) && ipaddr.isValidCIDR(text);
}

/** One spelling for each address or name, so that equal hosts compare equal as text. */
export function canonicalHost(host: string): string {
  return host.includes(':') && isIp(host) ? ipaddr.parse(host).toString() : host.toLowerCase();
}

/** A host as it must be written in front of `:port`. */
export function bracketed(host: string): string {
  return host.includes(':') ? `[${host}]` : host;
}

export function wholeNumber(low: number, high: number): v.GenericSchema<number> {
  const message = `must be a whole number from ${low} to ${high}`;
  return v.pipe(v.number(message), v.integer(message), v.minValue(low, message), v.maxValue(high, message));
}

export const PortSchema = wholeNumber(1, 65_535);
export const SecondsSchema = wholeNumber(1, 7 * 86_400);

export const TcpOrUdpSchema = v.picklist(['TCP', 'UDP'], 'must be TCP or UDP');
export const ProtocolSchema = v.picklist(['TCP', 'UDP', 'SCTP'], 'must be TCP, UDP or SCTP');
export type Protocol = v.InferOutput<typeof ProtocolSchema>;

export const IpSchema = v.pipe(
  v.string('must be an IP address'),
  v.check(isIp, (issue) => `${issue.received} is not an IP address`),
  v.transform(canonicalHost),
);

export const CidrSchema = v.pipe(
  v.string('must be a CIDR range'),
  v.check(isCidr, (issue) => `${issue.received} is not a CIDR range such as 203.0.113.0/24`),
);

export const HostSchema = v.pipe(
  v.string('must be an IP address or a DNS name'),
  v.check(
    (host) => isIp(host) || DNS_NAME.test(host),
    (issue) => `${issue.received} is neither an IP address nor a DNS name`,
  ),
  v.transform(canonicalHost),
);

/** Safe as a file name and as a bare word in nginx and HAProxy configs. */
export const NameSchema = v.pipe(
  v.string(),
  v.regex(
    /^[a-z0-9][a-z0-9_.-]{0,199}$/i,
    (issue) => `${issue.received} must be 1 to 200 letters, digits, "_", "." or "-", and start with a letter or digit`,
  ),
);
