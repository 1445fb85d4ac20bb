import * as v from 'valibot';
import { describe, expect, it } from 'vitest';
import { readConfig } from '../../src/core/config.ts';
import { addressAt, countAddresses } from '../../src/core/ip.ts';
import { SOURCE_RANGES_MAX } from '../../src/core/limits.ts';
import { ServiceSchema } from '../../src/core/objects/service.ts';
import { editionOf, readRequest } from '../../src/core/request.ts';
import type { Json } from '../support/kube-api.ts';

const BETA = 'service.beta.kubernetes.io';

const service = (annotations: Json, spec: Json = {}) =>
  v.parse(ServiceSchema, {
    metadata: { name: 'web', namespace: 'default', uid: 'u', annotations },
    spec: { type: 'LoadBalancer', ports: [{ port: 80 }, { port: 443 }, { port: 53, protocol: 'UDP' }], ...spec },
  });
const requestOf = (annotations: Json, spec?: Json) => readRequest(service(annotations, spec));

describe("other balancers' annotations", () => {
  const both = ['192.0.2.25', '2001:db8::25'];

  it.each<[Json, Json]>([
    [{ 'metallb.io/loadBalancerIPs': '192.0.2.25, 2001:DB8::25' }, { addresses: both }],
    [{ 'metallb.universe.tf/loadBalancerIPs': '192.0.2.25' }, { addresses: ['192.0.2.25'] }],
    [{ 'lbipam.cilium.io/ips': '192.0.2.25', 'metallb.io/loadBalancerIPs': '' }, { addresses: ['192.0.2.25'] }],
    [{ 'projectcalico.org/loadBalancerIPs': '["192.0.2.25", "2001:db8::25"]' }, { addresses: both }],
    [
      { [`${BETA}/azure-load-balancer-ipv4`]: both[0], [`${BETA}/azure-load-balancer-ipv6`]: both[1] },
      { addresses: both },
    ],
    [{ 'metallb.io/address-pool': 'internal' }, { poolName: 'internal', configName: undefined }],
    [{ 'metallb.universe.tf/allow-shared-ip': 'dns' }, { sharingKey: 'dns' }],
    [{ [`${BETA}/do-loadbalancer-enable-proxy-protocol`]: 'true' }, { proxyProtocol: [80, 443] }],
    [{ [`${BETA}/do-loadbalancer-enable-proxy-protocol`]: 'false' }, { proxyProtocol: [] }],
    [{ [`${BETA}/aws-load-balancer-proxy-protocol`]: '*' }, { proxyProtocol: [80, 443] }],
    [{ [`${BETA}/scw-loadbalancer-proxy-protocol-v1`]: '443' }, { proxyProtocol: [443] }],
    [{ [`${BETA}/linode-loadbalancer-default-proxy-protocol`]: 'v1' }, { proxyProtocol: [80, 443] }],
    [{ 'kubernetes.civo.com/loadbalancer-enable-proxy-protocol': 'send-proxy' }, { proxyProtocol: [80, 443] }],
    [{ 'load-balancer.hetzner.cloud/uses-proxyprotocol': '1' }, { proxyProtocol: [80, 443] }],
    [{ 'load-balancer.hetzner.cloud/uses-proxyprotocol': '0' }, { proxyProtocol: [] }],
    [{ 'service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type': 'private' }, { internal: true }],
    [{ 'eip.openelb.kubesphere.io/v1alpha1': '192.0.2.25' }, { addresses: ['192.0.2.25'] }],
    [{ 'networking.gke.io/load-balancer-type': 'Internal' }, { internal: true }],
    [{ 'networking.gke.io/load-balancer-type': 'External' }, { internal: false }],
    [{ [`${BETA}/azure-allowed-ip-ranges`]: '203.0.113.0/24' }, { sourceRanges: ['203.0.113.0/24'] }],
  ])('are honoured where kitelb has the same thing: %j', (annotations, expected) => {
    expect(requestOf(annotations)).toMatchObject({ ...expected, mistakes: [], ignored: [] });
  });

  it.each([
    [`${BETA}/aws-load-balancer-ssl-cert`, 'arn:aws:acm:x', 'passes TLS through'],
    [`${BETA}/aws-load-balancer-eip-allocations`, 'eipalloc-1', 'the address comes from the config'],
    [`${BETA}/do-loadbalancer-deny-rules`, 'ip:203.0.113.7', 'keeps no client out'],
    [`${BETA}/linode-loadbalancer-default-proxy-protocol`, 'v2', 'only version 1'],
    [`${BETA}/ovh-loadbalancer-proxy-protocol`, 'v2-ssl', 'only version 1'],
    ['kubernetes.civo.com/loadbalancer-enable-proxy-protocol', 'send-proxy-v2', 'only version 1'],
    [`${BETA}/linode-loadbalancer-port-443`, '{"tls-secret-name": "web", "protocol": "https"}', 'passes TLS through'],
    [`${BETA}/linode-loadbalancer-port-25`, '{"proxy-protocol": "v1"}', 'on all TCP ports'],
    ['kubernetes.civo.com/ipv4-address', '192.0.2.94', 'the address comes from the config'],
    ['load-balancer.hetzner.cloud/protocol', 'https', 'no HTTP header'],
  ])('are named where it has not: %s', (name, value, consequence) => {
    const { ignored, mistakes, proxyProtocol } = requestOf({ [name]: value });
    expect(ignored).toEqual([expect.stringMatching(`${name} is ignored: .*${consequence}`)]);
    expect([mistakes, proxyProtocol]).toEqual([[], []]);
  });

  it("give way to kitelb's own, and are named only if they say otherwise", () => {
    const own = { 'lb.paperlb.com/addresses': '192.0.2.25', 'lb.paperlb.com/config-name': 'main' };
    const request = requestOf({ ...own, 'metallb.io/loadBalancerIPs': '192.0.2.25', 'metallb.io/address-pool': 'lan' });
    expect(request).toMatchObject({ addresses: ['192.0.2.25'], configName: 'main', poolName: undefined });
    expect(request.ignored).toEqual([expect.stringMatching(/address-pool is ignored: .*config-name says otherwise/)]);
  });

  it('give way to spec.loadBalancerIP, unless they add the other family to it', () => {
    const spec = { loadBalancerIP: '192.0.2.25' };
    expect(requestOf({ 'kube-vip.io/loadbalancerIPs': both.join() }, spec).addresses).toEqual(both);
    const differing = requestOf({ 'metallb.io/loadBalancerIPs': '192.0.2.26' }, spec);
    expect([differing.addresses, differing.ignored.length]).toEqual([['192.0.2.25'], 1]);
  });

  it('keep the listener closed when it is unclear who may connect, or in which form', () => {
    expect(requestOf({ [`${BETA}/azure-allowed-ip-ranges`]: 'office' }).unsafe).toBe(true);
    expect(requestOf({ [`${BETA}/do-loadbalancer-enable-proxy-protocol`]: 'ture' }).unsafe).toBe(true);
  });

  it('leave the edition that stored claims hold as it was', () => {
    expect(editionOf(service({ 'metallb.io/address-pool': 'lan' }))).toBe(editionOf(service({})));
  });
});

it('keeps a listener closed whose source ranges are past the limit', () => {
  const request = requestOf({}, { loadBalancerSourceRanges: Array(SOURCE_RANGES_MAX + 1).fill('203.0.113.0/24') });
  expect(request).toMatchObject({ unsafe: true, mistakes: [{ message: expect.stringContaining('join them') }] });
});

describe('a config', () => {
  const pool = { httpUpdaterURL: 'http://127.0.0.1:3000/api/v1/lb', addresses: ['192.0.2.200-192.0.2.220'] };
  const read = (spec: Json) => readConfig({ spec: { ...pool, ...spec } });
  const bgp = { localASN: 4_200_000_001, peers: [{ address: '192.0.2.1', asn: 64_500, bfd: true }] };
  const noPool = { addresses: undefined, host: 'lb.example.com', portPolicy: 'Service' };

  it.each([{ forwarding: 'Direct' }, { announce: { layer2: {} } }, { announce: { bgp } }])(
    "takes the Service's own ports by default with %j",
    (spec) => expect(read(spec).spec?.portPolicy).toBe('Service'),
  );

  it.each<[Json, string]>([
    [{}, 'spec.portRange is required'],
    [{ forwarding: 'direct' }, 'must be Proxy or Direct'],
    [{ forwarding: 'Direct', portRange: { low: 8100, high: 8200 } }, "needs the Service's own ports"],
    [{ forwarding: 'Direct', targetMode: 'Pod' }, 'cannot target pods'],
    [{ forwarding: 'Direct', ...noPool }, 'lb.example.com is a DNS name'],
    [{ announce: {} }, 'either "layer2: {}" or bgp'],
    [{ announce: { layer2: {}, bgp } }, 'and not both'],
    [{ announce: { layer2: {} }, ...noPool }, 'spec.announce needs a pool'],
    [{ announce: { layer2: { interface: 'eth0\n}' } } }, "is not an interface's name"],
    [{ announce: { bgp: { ...bgp, peers: [] } } }, 'must list a router'],
    [{ announce: { bgp: { ...bgp, peers: [...bgp.peers, ...bgp.peers] } } }, 'each address once'],
    [{ announce: { bgp: { ...bgp, communities: ['70000:1'] } } }, 'is not a community'],
    [{ addressSharing: 'ByKey', ...noPool }, 'ByKey needs a pool'],
    [{ portPolicy: 'Service', avoidBuggyIPs: true, addresses: ['192.0.2.255'] }, 'leaves no address'],
    [{ portPolicy: 'Service', avoidBuggyIPs: true, addresses: ['0.0.0.0/0'] }, 'make it smaller'],
  ])('is invalid with %j', (spec, error) => expect(read(spec).error).toContain(error));

  it('leaves out .0 and .255 when asked to', () => {
    const addresses = ['198.51.100.0/23', '2001:db8::/120'];
    const ranges = read({ portPolicy: 'Service', avoidBuggyIPs: true, addresses }).spec?.addresses ?? [];
    expect(countAddresses(ranges)).toBe(2n * 254n + 256n);
    expect([0, 253, 254, 508].map((at) => addressAt(ranges, at))).toEqual([
      '198.51.100.1',
      '198.51.100.254',
      '198.51.101.1',
      '2001:db8::',
    ]);
  });
});
