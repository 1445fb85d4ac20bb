import * as v from 'valibot';
import { describe, expect, it } from 'vitest';
import { judgeNodePorts } from '../../src/cli/insight/checks/node-ports.ts';
import { findingList } from '../../src/cli/insight/finding-list.ts';
import { feedsOf } from '../../src/core/feeds.ts';
import { failure, troubleIn } from '../../src/core/insight/check-result.ts';
import { FullStatusSchema } from '../../src/core/insight/extension.ts';
import { findingsOf } from '../../src/core/insight/findings.ts';
import { SERVICE_FINALIZER } from '../../src/core/names.ts';
import { NodeSchema } from '../../src/core/objects/node.ts';
import { ServiceSchema } from '../../src/core/objects/service.ts';
import { ANNOUNCING, ago, config, DAY, sound, updater } from './statuses.ts';

function troubleWith(changes: object) {
  const status = v.parse(FullStatusSchema, { ...sound, ...changes });
  return troubleIn(findingsOf({ ...status, feeds: feedsOf(status) }));
}
const heard = (name: string, calledAgo: number, changedAgo: number, kind = 'Service', action = 'added') => ({
  feeds: [{ name, lastSeenAt: ago(calledAgo) }],
  changes: [{ time: ago(changedAgo), kind, key: 'default/web', action }],
});

describe('a status', () => {
  it.each<[string, object]>([
    ['a slow resync that is not due', { resyncSeconds: 3600, lastResyncAt: ago(3000) }],
    ['a token with months to go', { tokenExpiresAt: ago(-90 * DAY) }],
    ['a huge pool', { configs: [{ ...config, portsTotal: String(2n ** 80n) }] }],
    ['a plain updater', { updaters: [{ ...updater, kind: 'plain' }] }],
    ['a quiet cluster', heard('admission', 30 * DAY, 30 * DAY - 1)],
    ['an audit batch that may still come', heard('audit', DAY, 20)],
    ['a removal that kitelb itself may have caused', heard('admission', DAY, 60, 'Service', 'removed')],
  ])('is sound with %s', (_, changes) => {
    expect(troubleWith(changes)).toEqual([]);
  });

  it.each<[string, string, object]>([
    ['failure', 'the controller does not answer', { source: 'published' }],
    ['failure', 'has stopped (Displaced)', { halted: { reason: 'Displaced', message: 'another took over' } }],
    ['failure', 'has not listed the cluster', { synced: false }],
    ['failure', 'its timer has stopped: last resync 10 min ago', { lastResyncAt: ago(600) }],
    ['failure', 'with 3 objects waiting: quota', { bookkeeping: { pending: 3, error: 'quota' } }],
    ['failure', 'the API token expired 2 h ago', { tokenExpiresAt: ago(7200) }],
    ['warning', 'the API token expires in 3 days', { tokenExpiresAt: ago(-3 * DAY) }],
    ['failure', 'not read lately: nodes 10 min ago', { feeds: [{ name: 'nodes', lastSeenAt: ago(600) }] }],
    ['warning', 'the admission webhook seems dead', heard('admission', DAY, 20)],
    ['warning', 'the audit webhook seems dead', heard('audit', DAY, 90)],
    ['warning', 'no audit event has come', { mode: 'detached', feeds: [{ name: 'audit' }] }],
    ['warning', 'runs kitelb 0.9.0, and the Worker 1.0.0', { updaters: [{ ...updater, version: '0.9.0' }] }],
    ['warning', 'there is no LoadBalancerConfig', { configs: [] }],
    ['warning', 'edge has 9 of 10 ports in use', { configs: [{ ...config, portsUsed: 9 }] }],
    [
      'warning',
      'edge has 4 of 4 addresses in use',
      { configs: [{ ...config, addressesUsed: 4, addressesTotal: '4' }] },
    ],
    ['warning', 'the BGP session from lb-2 to 192.0.2.1 is down (config lan): Bad peer AS', ANNOUNCING],
    ['failure', 'the BGP session from lb-2', { updaters: ANNOUNCING.updaters.slice(1) }],
    [
      'failure',
      'OVN does not answer',
      {
        extensions: {
          network: { title: 'Networks', figures: [], results: [failure('OVN does not answer', 'start it')] },
        },
      },
    ],
    ['warning', 'lb-2 cannot use the Lease', { election: { role: 'follower', identity: 'lb-2', error: 'timeout' } }],
    ['failure', 'edge is invalid: no host', { configs: [{ ...config, error: 'no host' }] }],
  ])('gives the %s "%s"', (level, message, changes) => {
    expect(troubleWith(changes)).toMatchObject([{ level, message: expect.stringContaining(message) }]);
  });

  it.each<[string, object]>([
    [
      'if that is MetalLB',
      {
        services: ANNOUNCING.services,
        updaters: [
          {
            ...ANNOUNCING.updaters[0],
            addresses: { '192.0.2.10': { state: 'Conflict', message: 'another machine answers' } },
          },
        ],
      },
    ],
    ['free space on the disk', { halted: { reason: 'StoreFull', message: 'the disk is full' } }],
    ['free space on the disk', { halted: { reason: 'StoreUnwritable', message: 'ENOSPC' } }],
    ['check that the API server is up', { feeds: [{ name: 'nodes', error: 'connect ECONNREFUSED' }] }],
    ['something in front of the API server', { feeds: [{ name: 'nodes', error: 'it got 403', reason: 'Proxy' }] }],
    ['applies the RBAC role', { feeds: [{ name: 'nodes', error: 'it got 403', reason: 'Forbidden' }] }],
    ['something in front of the API server', { feeds: [{ name: 'nodes', error: 'GET nodes got 530' }] }],
  ])('blames the real cause, with the remedy "%s"', (remedy, changes) => {
    const remedies = new Set(troubleWith(changes).map((trouble) => trouble.remedy));
    expect([...remedies]).toEqual([expect.stringContaining(remedy)]);
  });

  it("has no good news in a published copy, whose ages follow the reader's clock", () => {
    const updaters = [{ ...ANNOUNCING.updaters[0], error: 'down', failingSince: ago(10) }];
    const findings = findingsOf({ ...ANNOUNCING, updaters, source: 'published' }, ago(-600));
    expect(findings.map(({ message }) => message)).toEqual([
      expect.stringContaining('published 10 min ago'),
      expect.stringContaining('began to fail 10 min ago'),
    ]);
  });

  it('tells apart updaters behind one host and port, and shows no query', () => {
    const paths = ['api/v1/lb', 'edge/api/v1/lb', 'api/v1/lb?key=secret-1', 'api/v1/lb?key=secret-2'];
    const updaters = paths.map((path) => ({ ...updater, urls: [`http://lb.test/${path}`], error: 'down' }));
    const names = troubleWith({ updaters }).map(({ message }) => message.split(' ')[0]);
    const marked = expect.stringMatching(/^lb\.test\?~[0-9a-f]{4}$/);
    expect(names).toEqual(['lb.test', 'lb.test/edge/api/v1/lb', marked, marked]);
    expect(names[2]).not.toBe(names[3]);
  });

  it("cannot steer the terminal with an updater's words", () => {
    const text = findingList(troubleWith({ updaters: [{ ...updater, error: 'a\u001b[2J\r\nb' }] }));
    expect(text.split('\n')).toEqual([expect.stringMatching(/: a \[2J b$/), expect.stringContaining('-> check')]);
  });
});

describe('NodePorts', () => {
  const metadata = { name: 'web', namespace: 'default', uid: 'uid', resourceVersion: '1' };
  const node = (address: string) =>
    v.parse(NodeSchema, { metadata, status: { addresses: [{ type: 'InternalIP', address }] } });
  const service = (spec: object, finalizers = [SERVICE_FINALIZER]) =>
    v.parse(ServiceSchema, {
      metadata: { ...metadata, finalizers },
      spec: { ports: [{ port: 80, nodePort: 30_080 }], ...spec },
    });

  it.each(['10.0.0.1', '172.16.0.1', '100.64.0.1', 'fd00::1', 'node.test'])('are private on %s', (address) => {
    expect(judgeNodePorts([node(address)], [service({})]).level).toBe('ok');
  });

  it.each(['172.32.0.1', '2a00::1'])('are public on %s, whatever its type, and undo source ranges', (address) => {
    const result = judgeNodePorts([node(address)], [service({ loadBalancerSourceRanges: ['192.0.2.0/24'] })]);
    expect(result).toMatchObject({ level: 'warning', message: expect.stringMatching(/source ranges.* default\/web/) });
    expect(result.message).toContain(address);
  });

  it("count only where they exist, and the Service is kitelb's", () => {
    const services = [service({ ports: [{ port: 80 }] }), service({}, [])];
    expect(judgeNodePorts([node('172.32.0.1')], services).level).toBe('ok');
  });
});
