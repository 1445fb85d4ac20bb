/** The part of install.test.ts that is about the webhooks. It shares that file's cluster. */

import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { createAuthority, issueCertificate, type KeyPair } from '../../src/cli/secrets/certificates.ts';
import { WATCH_ENDPOINTS_LABEL } from '../../src/core/names.ts';
import type { Cluster } from '../support/cluster.ts';
import type { Kitelb } from '../support/kitelb.ts';
import type { Json } from '../support/kube-api.ts';
import { service } from './objects.ts';

export function describeWebhooks(scene: () => Json): void {
  describe('the webhooks', () => {
    let kitelb: Kitelb;
    let cluster: Cluster;
    const calls: string[] = [];
    let authority: KeyPair;
    const recorder = createServer(async (request, response) => {
      const { apiVersion, kind, request: review }: Json = await json(request);
      calls.push(`${request.url?.match(/(\w+)\?/)?.[1]} ${review.operation} ${review.kind.kind}`);
      response.setHeader('content-type', 'application/json');
      response.end(JSON.stringify({ apiVersion, kind, response: { uid: review.uid, allowed: true } }));
    });

    /**
     * Admission is part of the write, so every call has come once the write returns. The API server tries a write on
     * its cached copy first, and calls again if that was stale, so the next write waits for the cache.
     */
    async function callsFor(write: Promise<Json>): Promise<string[]> {
      calls.length = 0;
      const { kind, metadata } = await write;
      if (metadata.resourceVersion) await cluster.awaitCache(kind, metadata.resourceVersion);
      return [...calls];
    }

    beforeAll(async () => {
      ({ kitelb } = scene());
      ({ cluster } = kitelb);
      authority = await createAuthority();
      recorder.setSecureContext(await issueCertificate(authority, ['127.0.0.1']));
      await once(recorder.listen(kitelb.port, '127.0.0.1'), 'listening');
    });
    afterAll(() => recorder.close().closeAllConnections());

    it('trust the certificates in --ca-file', async () => {
      // As PowerShell saves it, and with the key that must not reach the cluster.
      const caFile = join(kitelb.home, 'their-ca.pem');
      writeFileSync(caFile, `\uFEFF${authority.key}${authority.cert}`.replaceAll('\n', '\r\n'), 'utf16le');
      await kitelb.install('--ca-file', caFile);
      expect(atob((await scene().webhook()).clientConfig.caBundle)).toBe(authority.cert);
      await expect.poll(() => callsFor(cluster.create(service('probe'), { dryRun: true }))).toHaveLength(2);
    });

    it('fail open within 3 s', async () => {
      const kinds = ['MutatingWebhookConfiguration', 'ValidatingWebhookConfiguration'] as const;
      for (const kind of kinds) {
        for (const { failurePolicy, timeoutSeconds } of (await cluster.get(kind, 'kitelb')).webhooks) {
          expect([failurePolicy, timeoutSeconds <= 3]).toEqual(['Ignore', true]);
        }
      }
      // The tests below count the calls, so none may time out.
      await kitelb.extendWebhookTimeouts();
    });

    it('follow a Service for as long as it is or was a LoadBalancer, status included', async () => {
      const become = (type: string) => callsFor(cluster.patch('Service', 'web', { spec: { type } }));
      expect(await callsFor(cluster.create(service('web', { type: 'ClusterIP' })))).toEqual([]);
      expect(await become('LoadBalancer')).toEqual(['mutate UPDATE Service', 'validate UPDATE Service']);
      expect(await callsFor(cluster.patchStatus('Service', 'web', {}))).toEqual(['validate UPDATE Service']);
      expect(await become('ClusterIP')).toEqual(['validate UPDATE Service']);
      expect(await callsFor(cluster.delete('Service', 'web'))).toEqual([]);
      expect(await callsFor(cluster.delete('Service', 'meanwhile'))).toEqual(['validate DELETE Service']);
    });

    it("see kitelb's class and no other", async () => {
      const ofClass = (loadBalancerClass: string) =>
        callsFor(cluster.create(service('classy', { loadBalancerClass }), { dryRun: true }));
      expect(await ofClass('lb.paperlb.com/paperlb-class')).toHaveLength(2);
      expect(await ofClass('metallb.io/metallb')).toEqual([]);
    });

    it("never see the controller's own writes", async () => {
      const controller = await scene().asController();
      expect(await callsFor(controller.patch('Service', 'old', { metadata: { labels: { a: 'b' } } }))).toEqual([]);
      expect(await callsFor(controller.patchStatus('Service', 'old', {}))).toEqual([]);
      expect(await callsFor(controller.patchStatus('LoadBalancer', 'old', { phase: 'READY' }))).toEqual([]);
    });

    const ready = (status: string, lastHeartbeatTime?: string) => ({
      status: { conditions: [{ type: 'Ready', status, lastHeartbeatTime }] },
    });
    it.each([
      ['a heartbeat', 0, ready('True', '2030-01-01T00:00:00Z')],
      ['an annotation', 0, { metadata: { annotations: { a: 'b' } } }],
      ['a cordon', 0, { spec: { unschedulable: true } }],
      ['a label', 1, { metadata: { labels: { role: 'edge' } } }],
      ['an address', 1, { status: { addresses: [{ type: 'InternalIP', address: '127.0.0.13' }] } }],
      ['turning Unknown', 1, ready('Unknown')],
      [
        "the autoscaler's taint",
        1,
        { spec: { taints: [{ key: 'ToBeDeletedByClusterAutoscaler', effect: 'NoSchedule' }] } },
      ],
    ])('for a node: %s makes %i calls', async (_, times, patch) => {
      const subresource = 'status' in patch ? 'status' : undefined;
      expect(await callsFor(cluster.patch('Node', 'inner', patch, { subresource }))).toHaveLength(times);
    });

    it('hear of nodes that come and go, however bare', async () => {
      expect(await callsFor(cluster.create({ kind: 'Node', metadata: { name: 'bare' } }))).toHaveLength(1);
      expect(await callsFor(cluster.patch('Node', 'bare', ready('True'), { subresource: 'status' }))).toHaveLength(1);
      expect(await callsFor(cluster.delete('Node', 'bare'))).toEqual(['validate DELETE Node']);
    });

    it("hear of kitelb's own kinds, and of labelled EndpointSlices alone", async () => {
      const slice = (name: string, labels: object) =>
        callsFor(cluster.create({ kind: 'EndpointSlice', metadata: { name, labels }, addressType: 'IPv4' }));
      expect(await slice('unwatched', {})).toEqual([]);
      expect(await slice('watched', { [WATCH_ENDPOINTS_LABEL]: 'true' })).toEqual(['validate CREATE EndpointSlice']);
      expect(await callsFor(cluster.delete('LoadBalancerConfig', 'broken'))).toHaveLength(1);
      expect(await callsFor(cluster.create({ kind: 'Subnet', metadata: { name: 'a' } }))).toHaveLength(1);
      expect(await callsFor(cluster.patchStatus('LoadBalancer', 'old', { phase: 'PENDING' }))).toHaveLength(1);
    });

    it('go with --no-webhooks', async () => {
      await kitelb.install('--no-webhooks');
      await expect.poll(() => callsFor(cluster.create(service('probe'), { dryRun: true }))).toEqual([]);
    });
  });
}
