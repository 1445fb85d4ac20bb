import { describe, expect, it } from 'vitest';
import { stringify } from 'yaml';
import { differences } from '../../src/cli/offline/replay/expectation.ts';
import { config, History, jsonLines, node, portsIn, replayOf, review, service } from './history.ts';

const cluster = () => new History().put(config(), node(1), node(2));
const WEB = {
  service: 'shop/web',
  name: 'shop_web',
  host: '127.0.0.1',
  port: 8100,
  protocol: 'TCP',
  targets: [1, 2].map((number) => ({ host: `127.0.1.${number}`, port: 30_080 })),
};

describe('audit events', () => {
  it('leave a Service on its port when an older one goes', async () => {
    const { events } = cluster().put(service('old'), service('web')).remove(service('old')).put(service('new'));
    expect(portsIn(await replayOf([events]))).toEqual({ 'shop/new': 8100, 'shop/web': 8101 });
  });

  it('change nothing for a dry run or a failed write', async () => {
    const [dry, failed] = new History().put(service('dry'), service('failed')).events;
    const unstored = [
      { ...dry, requestURI: '/api/v1/namespaces/shop/services?dryRun=All' },
      { ...failed, responseStatus: { code: 409 } },
    ];
    expect(await replayOf([unstored, cluster().put(service('web')).events])).toEqual({ listeners: [WEB], pending: [] });
  });

  it('are told the level that they need', async () => {
    const { events } = cluster().put(service('web'));
    const bare = events.map(({ responseObject: _, ...event }) => ({ ...event, level: 'Metadata' }));
    await expect(replayOf([bare])).rejects.toThrow(/level Metadata.*needs the level RequestResponse/);
    expect((await replayOf([events, bare])).notes).toEqual([expect.stringMatching(/RequestResponse.*file-2, line 1/)]);
  });

  it('are planned in batches once there are very many', async () => {
    const { events } = cluster().put(service('web'), node(3), node(3, false), node(4), node(4, false));
    const { listeners, notes, steps } = await replayOf([events], { effort: 5, steps: true });
    expect(notes).toEqual([expect.stringContaining('in batches')]);
    expect(steps.at(-1)).toMatchObject({ changes: { length: 4 }, calls: [] });
    expect(listeners).toEqual([WEB]);
  });
});

describe('every form of input', () => {
  const { events, stored } = cluster().put(service('web'));
  const objects = [...stored.values()];
  const withoutKind = ({ kind: _, apiVersion: __, ...rest }) => rest;

  it.each([
    ['an EventList', JSON.stringify({ kind: 'EventList', items: events.map(withoutKind) })],
    ['an array of events', JSON.stringify(events, undefined, 2)],
    ['kubectl get -o json', JSON.stringify({ apiVersion: 'v1', kind: 'List', items: objects }, undefined, 4)],
    ['kubectl get -o yaml', stringify({ apiVersion: 'v1', items: objects, kind: 'List' }, { version: '1.1' })],
    [
      "the API's own lists",
      jsonLines(objects.map((one) => ({ ...one, kind: `${one.kind}List`, items: [withoutKind(one)] }))),
    ],
    ['manifests, then a log', `${stringify(objects[0])}${jsonLines(events.slice(1))}`],
  ])('%s gives the same plan', async (_, text) => {
    expect(await replayOf([text])).toEqual({ listeners: [WEB], pending: [] });
  });

  it('reports what cannot be read by its line, and plans the rest', async () => {
    const bad = { ...service('bad'), spec: { type: 'LoadBalancer', ports: [{ port: '80' }] } };
    const text = `${jsonLines(events)}oops\n${jsonLines([{ name: 'x' }, bad])}${'{"a":'.repeat(300)}1${'}'.repeat(300)}`;
    expect(await replayOf([text])).toMatchObject({
      listeners: [WEB],
      unreadable: [
        expect.stringContaining('file-1, line 5: it is not JSON'),
        expect.stringContaining('file-1, line 6: it has no "kind"'),
        expect.stringContaining('file-1, line 7: Service shop/bad: spec.ports[0].port'),
        expect.stringContaining('file-1, line 8: it nests deeper'),
      ],
    });
  });

  it('reports a misspelt kind and a mangled event, which would otherwise just be missing', async () => {
    const mangled = { ...events[3], responseStatus: { code: '201' } };
    expect((await replayOf([[{ ...node(1), kind: 'node' }, mangled]])).unreadable).toEqual([
      'file-1, line 1: there is no kind "node"; write Node',
      expect.stringContaining('file-1, line 2: Event: responseStatus.code'),
    ]);
  });

  it('refuses an input with nothing in it', async () => {
    await expect(replayOf(['# only this\n---\n'])).rejects.toThrow('the input is empty');
  });
});

describe('manifests', () => {
  const base = [config(), node(1), node(2)];

  it('get what the API server would fill in, and the notes say so', async () => {
    const bare = { kind: 'Service', metadata: { name: 'web' }, spec: { type: 'LoadBalancer', ports: [{ port: 80 }] } };
    const { listeners, notes } = await replayOf([[{ ...config(), metadata: { name: 'edge' } }, node(1), bare]]);
    expect(listeners).toMatchObject([{ service: 'default/web', protocol: 'TCP', targets: [{ port: 32_767 }] }]);
    for (const said of ['namespace paperlb-system: edge', 'namespace default: web', 'UID', 'TCP', 'web:80 (32767)']) {
      expect(notes.join('\n')).toContain(said);
    }
  });

  it('get no NodePort where they ask for none', async () => {
    const closed = service('web', { allocateLoadBalancerNodePorts: false, ports: [{ port: 80 }] });
    expect((await replayOf([[...base, closed]])).pending).toMatchObject([
      { service: 'shop/web', reason: 'NoNodePort' },
    ]);
  });

  it('apply over what is there, which keeps its port and its NodePort', async () => {
    const { events } = cluster().put(service('old'), service('web')).remove(service('old'));
    const edited = service('web', { ports: [{ port: 80 }], loadBalancerSourceRanges: ['192.0.2.0/24'] });
    const { listeners } = await replayOf([events, [edited]]);
    expect(listeners).toEqual([{ ...WEB, port: 8101, settings: { sourceRanges: ['192.0.2.0/24'] } }]);
  });

  it('take an edited copy of a dump, although its version is the same', async () => {
    const dump = [...cluster().put(service('web')).stored.values()];
    const edited = { ...dump[0], spec: config({ host: '127.0.0.9' }).spec };
    expect((await replayOf([dump, [edited]])).listeners).toEqual([{ ...WEB, host: '127.0.0.9' }]);
  });

  it('keep the port that a LoadBalancer object records, in whichever file it comes', async () => {
    const status = { loadBalancer: { ingress: [{ ip: '127.0.0.1' }] } };
    const dump = [
      ...cluster()
        .put({ ...service('web'), status })
        .stored.values(),
    ];
    const ownerReferences = [{ kind: 'Service', uid: dump[3].metadata.uid }];
    const record = {
      ...config(),
      kind: 'LoadBalancer',
      metadata: { name: 'web', namespace: 'shop', uid: 'record', ownerReferences },
      spec: { configName: 'edge', host: '127.0.0.1', port: 8150 },
    };
    expect(portsIn(await replayOf([dump, [record]]))).toEqual({ 'shop/web': 8150 });
    expect((await replayOf([dump])).notes).toEqual([expect.stringContaining('May hold other ports')]);
  });

  it('tell a Service that waits from one that is left to others', async () => {
    const knative = { ...service('fn'), apiVersion: 'serving.knative.dev/v1' };
    const astray = { ...config(), metadata: { name: 'edge', namespace: 'shop' } };
    const report = await replayOf([[astray, service('web'), service('theirs', { loadBalancerClass: 'x/y' }), knative]]);
    expect(report).toMatchObject({
      pending: [{ service: 'shop/web', reason: 'NoConfig' }],
      ignored: [{ service: 'shop/theirs', reason: 'OtherClass' }],
    });
    for (const said of ['Service.serving.knative.dev', 'only in paperlb-system: shop/edge', 'No Node is known']) {
      expect(report.notes.join('\n')).toContain(said);
    }
  });

  it('serve a Service with a hundred ports and thousands of ranges, as an updater does', async () => {
    const ports = Array.from({ length: 100 }, (_, at) => ({ name: `p${at}`, port: at + 1 }));
    const loadBalancerSourceRanges = Array.from({ length: 5000 }, (_, at) => `198.18.${at >> 8}.${at & 255}/32`);
    const wide = config({ portRange: { low: 8100, high: 8199 } });
    const { listeners, pending } = await replayOf([
      [wide, node(1), service('web', { ports, loadBalancerSourceRanges })],
    ]);
    expect([listeners.length, pending]).toEqual([100, []]);
    expect(listeners.at(-1)?.settings?.sourceRanges).toHaveLength(5000);
  });

  it('show what a plain updater cannot enforce', async () => {
    const files = [[...base, service('web', { loadBalancerSourceRanges: ['192.0.2.0/24'] })]];
    expect((await replayOf(files, { plainUpdaters: true })).pending).toMatchObject([{ reason: 'Unsupported' }]);
  });
});

describe('AdmissionReviews', () => {
  it('are marked as unconfirmed, until an audit event confirms them', async () => {
    const history = cluster().put(service('web'));
    const [before, created] = [history.events.slice(0, 3), history.events.slice(3)];
    const asked = [review('CREATE', history.stored.get('Service/web'))];
    expect(await replayOf([before, asked])).toMatchObject({
      listeners: [{ ...WEB, unconfirmed: true }],
      notes: [expect.stringMatching(/^Unconfirmed.*Service shop\/web$/)],
    });
    expect(await replayOf([before, asked, created])).toEqual({ listeners: [WEB], pending: [] });
  });

  it('change nothing as a dry run, or as a second create', async () => {
    const reviews = [
      review('DELETE', service('web'), { dryRun: true }),
      review('CREATE', service('web', { ports: [] })),
    ];
    expect((await replayOf([cluster().put(service('web')).events, reviews])).listeners).toEqual([WEB]);
  });

  it('delete an object, which a later event may show to live on', async () => {
    const history = cluster().put(service('web'));
    const files = [[...history.events], [review('DELETE', history.stored.get('Service/web'))]];
    expect((await replayOf(files)).listeners).toEqual([]);
    expect((await replayOf([...files, history.put(service('web')).events.slice(-1)])).listeners).toEqual([WEB]);
  });
});

describe('steps', () => {
  const { events } = cluster().put(service('web'), node(1), node(2, false)).remove(service('web'));

  it('show each change with its call, and no heartbeat', async () => {
    const put = { method: 'PUT', url: config().spec.httpUpdaterURL, set: [], removed: [] };
    expect((await replayOf([events], { steps: true })).steps.slice(3)).toEqual([
      { cause: 'file-1, line 4', changes: ['Service shop/web added'], calls: [{ ...put, set: [WEB] }] },
      {
        cause: 'file-1, line 6',
        changes: ['Node node-2 changed'],
        calls: [{ ...put, set: [{ ...WEB, targets: WEB.targets.slice(0, 1) }] }],
      },
      { cause: 'file-1, line 7', changes: ['Service shop/web removed'], calls: [{ ...put, removed: ['shop_web'] }] },
    ]);
  });

  it("show a plain updater's POST and DELETE", async () => {
    const { steps } = await replayOf([events], { steps: true, plainUpdaters: true });
    expect(steps.flatMap(({ calls }) => calls.map(({ method }) => method))).toEqual(['POST', 'POST', 'DELETE']);
  });

  it('show a move program the new host before it withdraws the old', async () => {
    const moved = config({ host: '127.0.0.9', httpUpdaterURL: 'http://127.0.0.9:3000/api/v1/lb' });
    const { steps } = await replayOf([cluster().put(service('web'), moved).events], { steps: true });
    expect(steps.at(-1).calls).toMatchObject([
      { url: moved.spec.httpUpdaterURL, set: [{ host: '127.0.0.9' }] },
      { url: config().spec.httpUpdaterURL, removed: ['shop_web'] },
    ]);
  });

  it('keep only the latest thousand', async () => {
    const history = cluster();
    for (let flap = 0; flap < 1100; flap++) history.put(node(1, flap % 2 === 1));
    const { steps, notes } = await replayOf([history.events], { steps: true });
    expect([steps.length, steps.at(-1).cause]).toEqual([1000, 'file-1, line 1103']);
    expect(notes).toContainEqual(expect.stringContaining('103 came before'));
  });
});

describe('an expected plan', () => {
  it('differs by its facts, and not by their order', () => {
    const expected = { listeners: [WEB], pending: [{ service: 'shop/db', reason: 'NoConfig' }] };
    expect(differences(expected, { ...expected, listeners: [{ ...WEB, targets: WEB.targets.toReversed() }] })).toEqual(
      [],
    );
    const actual = {
      listeners: [{ ...WEB, port: 8101, targets: WEB.targets.slice(1), settings: { proxyProtocol: true } }],
    };
    expect(differences(expected, { ...actual, pending: [] })).toEqual([
      'shop/db',
      '  - is pending: NoConfig',
      'shop/web',
      '  - shop_web listens on 127.0.0.1:8100/TCP',
      '  - shop_web on 127.0.0.1 sends to 127.0.1.1:30080',
      '  + shop_web listens on 127.0.0.1:8101/TCP',
      '  + shop_web on 127.0.0.1 has proxyProtocol=true',
    ]);
  });
});
