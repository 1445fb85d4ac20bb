/** Other balancers' annotations that decide a Service's address, who may reach it, or what its pods receive. */

import { ANNOTATIONS } from './names.ts';

/** What kitelb has too. Each takes the text of kitelb's own annotation. */
export type Meaning = 'addresses' | 'pool' | 'sharingKey' | 'internal' | 'sourceRanges' | 'proxyProtocol';

const CONSEQUENCES = {
  address: `the address comes from the config; to ask for one, use ${ANNOTATIONS.addresses}`,
  access: 'it keeps no client out; to limit who may connect, use spec.loadBalancerSourceRanges',
  tls: 'kitelb passes TLS through to the pods, so they or an ingress controller must hold the certificate',
  http: 'kitelb forwards connections unchanged, and adds no HTTP header or redirect',
  proxyV2: `kitelb sends only version 1 of the PROXY protocol; if the pods take that, set ${ANNOTATIONS.proxyProtocol}`,
  proxyPort: `kitelb sends the PROXY header on all TCP ports of a Service or on none; set ${ANNOTATIONS.proxyProtocol}`,
};
type Unsupported = keyof typeof CONSEQUENCES;

type Translation = { meaning: Meaning; text: string } | { unsupported: Unsupported };
type Rule = (value: string) => Translation | undefined;

const isOff = (value: string): boolean => /^(false|none|0)$/i.test(value);

const means =
  (meaning: Meaning): Rule =>
  (text) => ({ meaning, text });
const unsupported =
  (kind: Unsupported): Rule =>
  (value) =>
    isOff(value) ? undefined : { unsupported: kind };
const unsupportedIf =
  (pattern: RegExp, kind: Unsupported): Rule =>
  (value) =>
    pattern.test(value) ? { unsupported: kind } : undefined;
const internalIf =
  (word: string): Rule =>
  (value) =>
    value.toLowerCase() === word ? { meaning: 'internal', text: 'true' } : undefined;

const proxyProtocol: Rule = (value) => {
  if (/^(send-proxy-)?v2\b/i.test(value)) return { unsupported: 'proxyV2' };
  return isOff(value) ? undefined : { meaning: 'proxyProtocol', text: value.replace(/^(v?1|send-proxy)$/i, 'true') };
};

const METALLB = {
  loadBalancerIPs: means('addresses'),
  'address-pool': means('pool'),
  'allow-shared-ip': means('sharingKey'),
};

const BETA = 'service.beta.kubernetes.io/';

/** By prefix. `PORT` stands for a number. Where two say the same kind of thing, the earlier one wins. */
const VENDORS: Record<string, Record<string, Rule>> = {
  'metallb.io/': METALLB,
  'metallb.universe.tf/': METALLB,
  'lbipam.cilium.io/': { ips: means('addresses'), 'sharing-key': means('sharingKey') },
  'io.cilium/lb-ipam-': { ips: means('addresses'), 'sharing-key': means('sharingKey') },
  'kube-vip.io/': { loadbalancerIPs: means('addresses'), hwaddr: unsupported('address') },
  'purelb.io/': {
    addresses: means('addresses'),
    'service-group': means('pool'),
    'allow-shared-ip': means('sharingKey'),
  },
  'projectcalico.org/': {
    loadBalancerIPs: (list) => ({ meaning: 'addresses', text: list.replace(/[[\]"]/g, '') }),
    ipv4pools: unsupported('address'),
    ipv6pools: unsupported('address'),
  },
  'eip.openelb.kubesphere.io/': { v1alpha1: means('addresses'), v1alpha2: means('pool') },
  'loxilb.io/': { staticIP: means('addresses'), poolSelector: means('pool'), useproxyprotov2: unsupported('proxyV2') },
  [`${BETA}aws-load-balancer-`]: {
    'proxy-protocol': proxyProtocol,
    'target-group-attributes': unsupportedIf(/proxy_protocol_v2\.enabled *= *true/, 'proxyV2'),
    'private-ipv4-addresses': unsupported('address'),
    'ipv6-addresses': unsupported('address'),
    'eip-allocations': unsupported('address'),
    'security-groups': unsupported('access'),
    'extra-security-groups': unsupported('access'),
    'security-group-prefix-lists': unsupported('access'),
    'ssl-cert': unsupported('tls'),
    'backend-protocol': unsupportedIf(/^https?$/i, 'http'),
  },
  [`${BETA}azure-`]: {
    'load-balancer-internal': internalIf('true'),
    'load-balancer-ipv4': means('addresses'),
    'load-balancer-ipv6': means('addresses'),
    'allowed-ip-ranges': means('sourceRanges'),
    'load-balancer-internal-subnet': unsupported('address'),
    'pip-name': unsupported('address'),
    'pip-prefix-id': unsupported('address'),
    'allowed-service-tags': unsupported('access'),
    'pls-proxy-protocol': unsupported('proxyV2'),
  },
  'networking.gke.io/': {
    'load-balancer-type': internalIf('internal'),
    'load-balancer-ip-addresses': unsupported('address'),
    'internal-load-balancer-subnet': unsupported('address'),
  },
  'cloud.google.com/': { 'load-balancer-type': internalIf('internal') },
  [`${BETA}do-loadbalancer-`]: {
    'enable-proxy-protocol': proxyProtocol,
    network: internalIf('internal'),
    'allow-rules': unsupported('access'),
    'deny-rules': unsupported('access'),
    'certificate-id': unsupported('tls'),
    'certificate-name': unsupported('tls'),
    'redirect-http-to-https': unsupported('http'),
    protocol: unsupportedIf(/^http/i, 'http'),
  },
  'load-balancer.hetzner.cloud/': {
    'uses-proxyprotocol': proxyProtocol,
    'disable-public-network': internalIf('true'),
    'private-ipv4': unsupported('address'),
    'http-certificates': unsupported('tls'),
    'http-managed-certificate-domains': unsupported('tls'),
    'http-redirect-http': unsupported('http'),
    protocol: unsupportedIf(/^http/i, 'http'),
  },
  [`${BETA}linode-loadbalancer-`]: {
    'default-proxy-protocol': proxyProtocol,
    'proxy-protocol': proxyProtocol,
    'firewall-id': unsupported('access'),
    'firewall-acl': unsupported('access'),
    'reserved-ipv4': unsupported('address'),
    'port-PORT': (json) =>
      unsupportedIf(/tls-secret-name/, 'tls')(json) ??
      unsupportedIf(/"proxy-protocol" *: *"v/, 'proxyPort')(json) ??
      unsupportedIf(/"http/, 'http')(json),
    'default-protocol': unsupportedIf(/^http/i, 'http'),
  },
  [`${BETA}scw-loadbalancer-`]: {
    'proxy-protocol-v1': proxyProtocol,
    'proxy-protocol-v2': unsupported('proxyV2'),
    private: internalIf('true'),
    'ip-ids': unsupported('address'),
    'certificate-ids': unsupported('tls'),
  },
  [`${BETA}vultr-loadbalancer-`]: {
    'proxy-protocol': proxyProtocol,
    'firewall-rules': unsupported('access'),
    ssl: unsupported('tls'),
    protocol: unsupportedIf(/^http/i, 'http'),
  },
  [`${BETA}oci-load-balancer-`]: {
    internal: internalIf('true'),
    'connection-proxy-protocol-version': (version) => proxyProtocol(`v${version}`),
    'tls-secret': unsupported('tls'),
  },
  'oci-network-load-balancer.oraclecloud.com/': {
    internal: internalIf('true'),
    'is-ppv2-enabled': unsupported('proxyV2'),
  },
  'oci.oraclecloud.com/': {
    'reserved-ips': unsupported('address'),
    'oci-network-security-groups': unsupported('access'),
  },
  'service.kubernetes.io/ibm-load-balancer-cloud-provider-': {
    'ip-type': internalIf('private'),
    'enable-features': (list) => (list.includes('proxy-protocol') ? proxyProtocol('true') : undefined),
  },
  'kubernetes.civo.com/': {
    'loadbalancer-enable-proxy-protocol': proxyProtocol,
    'ipv4-address': unsupported('address'),
    'firewall-id': unsupported('access'),
  },
  'kubernetes.io/elb.': { ip: unsupported('address') },
  'service.kubernetes.io/qcloud-loadbalancer-': { 'internal-subnetid': () => ({ meaning: 'internal', text: 'true' }) },
  [`${BETA}ovh-loadbalancer-`]: { 'proxy-protocol': proxyProtocol },
  [`${BETA}openstack-`]: { 'internal-load-balancer': internalIf('true') },
  'loadbalancer.openstack.org/': {
    'proxy-protocol': proxyProtocol,
    'default-tls-container-ref': unsupported('tls'),
    'floating-network-id': unsupported('address'),
    'x-forwarded-for': unsupported('http'),
  },
  [`${BETA}alibaba-cloud-loadbalancer-`]: {
    'address-type': internalIf('intranet'),
    'acl-id': unsupported('access'),
    'cert-id': unsupported('tls'),
    'proxy-protocol': unsupportedIf(/^on$/i, 'proxyV2'),
  },
};

const RULES: ReadonlyMap<string, { rule: Rule; rank: number }> = new Map(
  Object.entries(VENDORS)
    .flatMap(([prefix, rules]) => Object.entries(rules).map(([name, rule]) => ({ name: prefix + name, rule })))
    .map(({ name, rule }, rank) => [name, { rule, rank }]),
);

export function isForeignAnnotation(name: string): boolean {
  return RULES.has(withoutPort(name));
}

function withoutPort(name: string): string {
  return name.replace(/-\d+$/, '-PORT');
}

export interface ForeignAnnotations {
  honoured: { field: string; meaning: Meaning; text: string }[];
  /** A sentence for each that kitelb cannot honour. */
  ignored: string[];
}

export function translateAnnotations(annotations: Readonly<Record<string, string>>): ForeignAnnotations {
  const found: ForeignAnnotations = { honoured: [], ignored: [] };
  const present = Object.keys(annotations).flatMap((field) => {
    const known = RULES.get(withoutPort(field));
    return known ? { field, ...known } : [];
  });
  for (const { field, rule } of present.sort((a, b) => a.rank - b.rank)) {
    // Charts render a value that is not set as an empty one.
    const value = annotations[field]?.trim();
    const translation = value ? rule(value) : undefined;
    if (!translation) continue;
    if ('meaning' in translation) found.honoured.push({ field, ...translation });
    else found.ignored.push(`the annotation ${field} is ignored: ${CONSEQUENCES[translation.unsupported]}`);
  }
  return found;
}
