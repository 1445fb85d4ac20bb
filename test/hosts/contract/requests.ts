import { once } from 'node:events';
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import type { Json } from '../../support/kube-api.ts';
import { admissionReview, auditEvent, configObject, serviceObject } from '../../support/webhook-bodies.ts';
import { SECRETS, type TestHost } from '../../support/worker.ts';
import { hostForTest, type StartHost } from '../hosts.ts';
import { errorOf } from '../rig.ts';

const { KITELB_ADMISSION_TOKEN: ADMISSION, KITELB_AUDIT_TOKEN: AUDIT, KITELB_ADMIN_TOKEN: ADMIN } = SECRETS;
const VALIDATE = `/admission/${ADMISSION}/validate`;
const MEBIBYTE = 2 ** 20;

const web = serviceObject('web', 30_080);
const batch = { kind: 'EventList', items: [auditEvent('create', web)] };
export const GUARDED = [
  { path: '/audit', body: batch, opener: AUDIT },
  { path: '/resync', method: 'POST', opener: ADMIN },
  { path: '/resync?takeover=true', method: 'POST', opener: ADMIN },
  { path: '/api/status', opener: ADMIN },
  { path: '/api/export', opener: ADMIN },
  { path: '/api/traffic', opener: ADMIN },
  { path: '/metrics', opener: ADMIN },
  { path: '/api/network/status', opener: ADMIN },
  { path: '/replay', body: batch, opener: ADMIN },
  { path: '/api/explain/default/web', opener: ADMIN },
];

export function requestContract(startHost: StartHost) {
  let host: TestHost;
  beforeAll(async () => {
    host = await startHost();
  });
  afterAll(() => host?.stop());

  describe('tokens', () => {
    it('needs none for /healthz', async () => {
      expect((await host.fetch('/healthz', { token: null })).status).toBe(200);
    });

    it.each(GUARDED)('opens $path with no token but its own', async ({ path, opener, ...request }) => {
      const others = Object.values(SECRETS).filter((token) => token !== opener);
      for (const token of [null, 'wrong', opener.slice(0, -1), `${opener}x`, opener.toUpperCase(), ...others]) {
        const response = await host.fetch(path, { ...request, token });
        expect(await errorOf(response), `with ${token}`).toEqual({
          status: 401,
          error: expect.stringMatching(/KITELB_/),
        });
      }
    });

    it.each(['validate', 'mutate'])('opens the %s webhook only with the admission token in its path', async (hook) => {
      for (const inPath of ['wrong', AUDIT, ADMIN, `${ADMISSION}x`, '%20', '%E0%A4']) {
        const response = await host.fetch(`/admission/${inPath}/${hook}`, {
          body: admissionReview(web),
          token: ADMISSION,
        });
        expect(response.status, `with ${inPath}`).toBe(401);
      }
    });

    it('has changed nothing, and triggered nobody, for any of those calls', async () => {
      const status = await host.status();
      expect(status).toMatchObject({ services: [], changes: [] });
      expect(status.feeds.filter(({ lastSeenAt }) => lastSeenAt)).toEqual([]);
    });

    it('does not repeat a mistyped path, which may hold the admission token', async () => {
      const response = await host.fetch(`/admission/${ADMISSION}/validated`, { body: admissionReview(web) });
      expect(response.status).toBe(404);
      expect((await response.text()) + host.lines.join()).not.toContain(ADMISSION);
    });

    it('takes both tokens of a secret that is being rotated, and one saved with a line break', async () => {
      const rotating = await hostForTest(startHost, {
        secrets: { KITELB_ADMIN_TOKEN: 'new,old', KITELB_AUDIT_TOKEN: 'one\r\n' },
      });
      expect((await rotating.fetch('/api/status', { token: 'new' })).status).toBe(200);
      expect((await rotating.fetch('/api/status', { token: 'old' })).status).toBe(200);
      expect((await rotating.fetch('/audit', { token: 'one', body: batch })).status).toBe(200);
    });
  });

  it('reads a body whole that arrives with the first bytes of its connection', async () => {
    const body = JSON.stringify({ items: [] }).padEnd(400_000);
    for (let count = 0; count < 50; count++) expect((await host.fetch('/audit', { body })).status).toBe(200);
  });

  describe('a malformed request', () => {
    const nested = (levels: number) => '['.repeat(levels) + ']'.repeat(levels);

    describe.each([VALIDATE, '/audit'])('to %s', (path) => {
      it.each([
        { fault: 'no body', body: '', cause: /not JSON/ },
        { fault: 'cut short', body: '{"items": [{"verb": "cre', cause: /not JSON/ },
        { fault: 'YAML', body: 'kind: EventList\nitems: []\n', cause: /not JSON/ },
        { fault: 'binary', body: Buffer.from([0x1f, 0x8b, 0x08, 0x00, 0xff, 0xfe]), cause: /not JSON/ },
        { fault: 'null', body: 'null', cause: /is not an (AdmissionReview|audit EventList)/ },
        { fault: 'an empty object', body: {}, cause: /\b(request|items)\b/ },
        { fault: 'nested without end', body: `{"items": ${nested(200_000)}}`, cause: /nests deeper|not JSON/ },
      ])('gets 400 and the cause: $fault', async ({ body, cause }) => {
        const response = await host.fetch(path, { method: 'POST', body });
        expect(await errorOf(response)).toEqual({ status: 400, error: expect.stringMatching(cause) });
      });
    });

    it.each([
      { field: 'request.uid', changes: { uid: undefined } },
      { field: 'request.operation', changes: { operation: 'EXPLODE' } },
      { field: 'request.resource', changes: { resource: 'services' } },
    ])('is told that $field is wrong', async ({ field, changes }) => {
      const response = await host.admit('validate', admissionReview(web, changes));
      expect(await errorOf(response)).toEqual({ status: 400, error: expect.stringContaining(field) });
    });

    it('is told that it went to the wrong webhook', async () => {
      expect((await errorOf(await host.fetch('/audit', { body: admissionReview(web) }))).error).toContain('EventList');
      expect((await errorOf(await host.admit('mutate', batch))).error).toContain('AdmissionReview');
    });
  });

  describe.each([
    { route: 'admission', path: VALIDATE, limit: 8 },
    { route: 'audit', path: '/audit', limit: 16 },
  ])('the limit of $limit MiB on $route', ({ path, limit }) => {
    const padded = (bytes: number) =>
      JSON.stringify({ ...admissionReview(web), kind: undefined, items: [] }).padEnd(bytes);

    it('lets in a body of just that size', async () => {
      expect((await host.fetch(path, { body: padded(limit * MEBIBYTE) })).status).toBe(200);
    });

    it('is named to a caller that declares a byte more, before it has sent them', async () => {
      const response = await host.fetch(path, { body: '{', headers: { 'content-length': limit * MEBIBYTE + 1 } });
      expect(await errorOf(response)).toEqual({ status: 413, error: expect.stringContaining(`${limit} MiB`) });
    });

    it('holds for a body that declares no length', async () => {
      const headers = { authorization: `Bearer ${AUDIT}` };
      const request = http.request(new URL(path, host.url), { method: 'POST', headers, agent: false });
      onTestFinished(() => void request.on('error', () => {}).destroy());
      // It is never ended: workerd hangs up once it has answered, and a later write would fail before the answer is read.
      request.write(padded(limit * MEBIBYTE + 1));
      const [response] = await once(request, 'response');
      expect([response.statusCode, await json(response)]).toEqual([
        413,
        { error: expect.stringContaining(`${limit} MiB`) },
      ]);
    });
  });

  describe('admission', () => {
    const responseTo = async (hook: 'validate' | 'mutate', review: Json) =>
      ((await (await host.admit(hook, review)).json()) as Json).response;

    it.each([
      { what: 'no name and no object', changes: { name: undefined, object: null } },
      { what: 'a deletecollection', changes: { operation: 'DELETE', name: '', object: null, oldObject: web } },
      { what: 'a deletion of nothing', changes: { operation: 'DELETE', name: '', object: null, oldObject: null } },
      { what: 'a generated name', changes: { name: '', object: { ...web, metadata: { generateName: 'web-' } } } },
      {
        what: 'a spec of an unknown shape',
        changes: { object: { ...web, spec: { type: 'LoadBalancer', ports: 80 } } },
      },
      { what: 'a kind that kitelb does not know', changes: { resource: { group: 'apps', resource: 'deployments' } } },
    ])('allows a review with $what', async ({ changes }) => {
      for (const hook of ['validate', 'mutate'] as const) {
        const review = admissionReview(web, changes);
        expect(await responseTo(hook, review)).toMatchObject({ uid: review.request.uid, allowed: true });
      }
    });

    it('refuses a broken config by its field, and neither its deletion nor an edit that leaves it so', async () => {
      const spec = { host: '127.0.0.1', httpUpdaterURL: 'http://127.0.0.1/lb', portRange: { low: 9000, high: 8000 } };
      const broken = configObject('broken', spec);
      const relabelled = { ...broken, metadata: { ...broken.metadata, labels: { team: 'edge' } } };

      expect(await responseTo('validate', admissionReview(broken))).toMatchObject({
        allowed: false,
        status: { message: expect.stringContaining('spec.portRange') },
      });
      for (const changes of [
        { operation: 'UPDATE', object: relabelled, oldObject: broken },
        { operation: 'DELETE', object: null, oldObject: broken },
      ]) {
        expect(await responseTo('validate', admissionReview(broken, changes))).toMatchObject({ allowed: true });
      }
    });
  });
}
