/** The contract of every driver: who gets how much, and how that is counted. */

import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { expect, it, onTestFinished } from 'vitest';
import { freeLoopbackAddress, freePort } from '../support/ports.ts';
import { run } from '../support/processes.ts';
import { askTcp, askUdp, openConnection, startBackend } from '../support/traffic.ts';
import { describeDrivers, itOnDrivers, sharedRig } from './rig.ts';

const CLIENTS = Array.from({ length: 120 }, (_, index) => `127.0.${index + 1}.${(index * 37) % 250}`);

describeDrivers((driver) => {
  it('shares connections by weight, and follows a change of weights', async () => {
    const { listener, put, nodePort: port } = await sharedRig(driver);
    const web = await listener('web');
    for (const [ofA, ofB] of [
      [3, 1],
      [1, 4],
    ]) {
      await put([
        {
          ...web,
          targets: [
            { nodeSet: 'a', port, weight: ofA },
            { nodeSet: 'b', port, weight: ofB },
          ],
        },
      ]);
      let toA = 0;
      for (let count = 0; count < 100; count++) if ((await askTcp(web)) === 'a') toA++;
      expect(Math.abs(toA - (100 * ofA) / (ofA + ofB))).toBeLessThan(8);
    }
  });

  it("sends a client to one node on all of a Service's ports, and moves only those of a node that leaves", async () => {
    const { listener, put, a, b, c } = await sharedRig(driver);
    const port = await freePort();
    for (const { name, host } of [a, b, c]) onTestFinished((await startBackend(name, host, port)).stop);
    const http = await listener('http', { affinitySeconds: 600 });
    const https = await listener('https', {
      affinitySeconds: 600,
      owner: http.owner,
      targets: [{ nodeSet: 'nodes', port }],
    });
    const nodesAt = (endpoint) => Promise.all(CLIENTS.map((from) => askTcp(endpoint, { from })));
    await put([http, https], [a, b, c]);
    const before = await nodesAt(http);
    expect(new Set(before).size).toBe(3);
    expect(await nodesAt(https)).toEqual(before);
    await put([http, https], [a, c]);
    const after = await nodesAt(https);
    expect(after.map((node, index) => (before[index] === 'b' ? 'b' : node))).toEqual(before);
    expect(await nodesAt(http)).toEqual(after);
  });

  it('admits only the ranges of a shared set', async () => {
    const { listener, put, a } = await sharedRig(driver);
    const both = [await listener('one', { rangeSet: 'office' }), await listener('two', { rangeSet: 'office' })];
    expect(await put(both, [a], 'one', { rangeSets: { office: ['127.0.5.0/24'] } })).toEqual({});
    for (const endpoint of both) {
      expect(await askTcp(endpoint, { from: '127.0.5.1' })).toBe('a');
      await expect(askTcp(endpoint, { from: '127.0.6.1' })).rejects.toThrow();
    }
  });

  it('holds a large set once, however many listeners share it', async () => {
    const { listener, put, a, updater } = await sharedRig(driver);
    const many = Array.from({ length: 5000 }, (_, at) => `198.18.${at >> 8}.${at & 255}/32`);
    const rangeSets = { office: [...many, '::/0', '127.0.5.9/24'] };
    const all = [];
    while (all.length < 20) all.push(await listener(`port-${all.length}`, { rangeSet: 'office' }));
    const mentions = async () =>
      (await run('grep', ['-roF', '--devices=skip', many[7], updater.stateDir])).stdout.split('\n').length - 1;

    expect(await put(all, [a], 'one', { rangeSets })).toEqual({});
    expect(await askTcp(all[19], { from: '127.0.5.1' })).toBe('a');
    await expect(askTcp(all[19], { from: '127.0.6.1' })).rejects.toThrow();
    // One is the updater's own state.
    expect(await mentions()).toBe(driver === 'builtin' ? 1 : 2);
    await put([await listener('open')], [a]);
    expect(await mentions()).toBe(0);
  });

  it.skipIf(driver === 'haproxy')('carries a UDP reply of 60,000 bytes whole', async () => {
    const { listener, put, nodePort } = await sharedRig(driver);
    const [host, server] = [await freeLoopbackAddress(), createSocket('udp4')];
    server.on('message', (_, client) => server.send('x'.repeat(60_000), client.port, client.address));
    await once(server.bind(nodePort, host), 'listening');
    onTestFinished(() => void server.close());
    const udp = await listener('udp', { protocol: 'UDP' });
    await put([udp], [{ host }]);
    expect((await askUdp(udp)).length).toBe(60_000);
  });
});

itOnDrivers("counts each listener's traffic, through changes to others", async (driver) => {
  const { updater, listener, put, a } = await sharedRig(driver);
  const owner = { uid: 'dns', service: 'kube-system/dns', servicePort: 53, config: 'default' };
  const [web, idle, busy] = [await listener('web'), await listener('idle'), await listener('busy')];
  const dns = await listener('dns', { protocol: 'UDP', owner });
  const traffic = async () => (await updater.report('one', '&traffic=true')).cluster.traffic;
  await put([web, idle, busy, dns], [a]);
  // Keeps HAProxy's old worker, whose last bytes would go uncounted if it ended.
  const keeper = await openConnection(busy);
  await keeper.ask();
  // Each exchange is "hello\n" and "a\n".
  for (const _ of [1, 2, 3]) await askTcp(web);
  const lasting = await openConnection(web);
  await lasting.ask();
  await put([web, idle, busy, dns, await listener('other')], [a]);
  await askTcp(web);
  lasting.close();
  if (driver !== 'haproxy') await askUdp(dns);

  await expect.poll(traffic).toMatchObject({
    web: { connections: 5, bytes: 40 },
    idle: { connections: 0, bytes: 0 },
    ...(driver !== 'haproxy' && { dns: { connections: 1, bytes: 6 } }),
  });
  if (driver === 'builtin')
    expect(await traffic()).toMatchObject({ web: { targets: { [a.host]: 5 } }, dns: { packets: 2 } });
  const labels =
    'cluster="prod",cluster_id="one",namespace="default",service="web",port="80",protocol="TCP",listener="web"';
  expect(await updater.metric(`kitelb_updater_service_bytes_total{${labels}}`)).toBe(40);
  expect(await updater.metric(`kitelb_updater_target_up{${labels},target="${a.host}"}`)).toBe(1);
  expect((await updater.report('one')).cluster.traffic).toBeUndefined();
  keeper.close();
});
