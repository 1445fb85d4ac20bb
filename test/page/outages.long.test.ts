/** In each of these states the page must not look healthier than kitelb is. */

import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { startRig } from '../hosts/rig.ts';
import { create, type Scene, service, startScene } from '../insight/scene.ts';
import { hasPrograms } from '../support/programs.ts';
import { SECRETS, startTestWorker } from '../support/worker.ts';
import { launch, openTab, type Tab } from './tab.ts';

const ALL_UNKNOWN = /^Services ready Unknown Listeners live Unknown Updaters up Unknown/;

describe.skipIf(!hasPrograms('chromium'))('the status page in an outage', () => {
  let scene: Scene;
  let browser: Browser;
  const open = () =>
    openTab(browser, `http://127.0.0.1:${scene.kitelb.port}/`, { viewport: { width: 1000, height: 400 } });
  const signIn = async () => (await open()).signIn(scene.kitelb.tokens.admin);

  async function expectStale(tab: Tab): Promise<void> {
    expect(await tab.text('#summary')).toMatch(ALL_UNKNOWN);
    expect(await tab.text('#identity')).toMatch(/^Stale/);
    await expect.poll(() => tab.page.title()).toMatch(/^Stale/);
    expect(await tab.page.locator('.good').count()).toBe(0);
  }

  beforeAll(async () => {
    [scene, browser] = await Promise.all([startScene(), launch()]);
  });
  afterAll(() => Promise.all([browser?.close(), scene?.dispose()]));

  it('keeps a banner in view while the Worker is down, with the age and a remedy, and recovers', async () => {
    const tab = await signIn();
    await scene.kitelb.stop();
    await tab
      .shows('#banner')
      .toMatch(
        /^This page is stale. The Worker cannot be reached. It shows the state of \d+ s ago. Check .*kitelb doctor/,
      );
    await expectStale(tab);
    expect(await tab.text('#services tbody')).toMatch(/^default\/web was Ready /);
    expect(await tab.violations()).toEqual([]);
    await tab.page.clock.fastForward('10:00');
    await expect.poll(() => tab.text('#banner')).toContain('the state of 10 min ago');
    await tab.page.locator('#changes').scrollIntoViewIfNeeded();
    expect(await tab.page.evaluate('scrollY')).toBeGreaterThan(100);
    expect((await tab.page.locator('#banner').boundingBox())?.y).toBeGreaterThanOrEqual(0);

    await scene.kitelb.start();
    await tab.shows('#identity').toMatch(/^Healthy/);
    expect(await tab.text('#banner')).toBe('');
  });

  it("repeats the Worker's own words, and tells them from a proxy's", async () => {
    const tab = await signIn();
    await tab.page.route('**/api/status', (route) =>
      route.fulfill({ status: 500, json: { error: 'the quota is used up' } }),
    );
    await tab.shows('#banner').toContain('The Worker says: the quota is used up.');
    await tab.page.route('**/api/status', (route) => route.fulfill({ status: 530, body: '<h1>Tunnel error</h1>' }));
    await tab.shows('#banner').toContain('Something in front of the Worker answers 530.');
  });

  it('goes stale while the Worker is frozen, signs out at once, and takes no token on trust', async () => {
    const tab = await signIn();
    const { pid } = scene.kitelb;
    process.kill(pid, 'SIGSTOP');
    onTestFinished(() => void process.kill(pid, 'SIGCONT'));
    await tab.page.clock.runFor(16_000);
    await expectStale(tab);

    await tab.page.getByRole('button', { name: 'Sign out' }).click();
    expect(await tab.page.content()).not.toContain('default/');
    await Promise.all([tab.page.waitForRequest('**/api/status'), tab.enter('wrong')]);
    expect(await tab.text('form button')).toBe('Checking the token…');
    await tab.page.clock.runFor(13_000);
    await expect
      .poll(() => tab.text('form [role=alert]'))
      .toContain('could not be checked. The Worker does not answer');
    expect(await tab.text('header')).not.toContain('Sign out');
    expect(await tab.page.evaluate('sessionStorage.length')).toBe(0);
  });

  it("does not count a stopped updater's listeners as live, and marks a pending address as reserved", async () => {
    const tab = await signIn();
    await scene.updater.stop();
    onTestFinished(() => scene.updater.start());
    await create(scene.kitelb, [service('default/new')]);
    await tab.shows('#summary').toContain('Listeners live Unknown Updaters up 0 of 1');
    await tab
      .shows('#services tbody')
      .toMatch(
        /^default\/web Degraded UpdaterUnreachable \S+ unknown .* default\/new Pending \w+( \S+ reserved)? edge/,
      );
    expect(await tab.text('#identity')).toMatch(/^\d problems/);
  });

  it('counts a Service that has no config as pending, and puts it first', async () => {
    const { spec } = (await (await scene.kitelb.fetch('/api/export')).json()).objects.find(
      ({ spec }) => spec?.portRange,
    );
    await create(scene.kitelb, [
      { kind: 'LoadBalancerConfig', metadata: { name: 'edge' }, spec: { ...spec, namespaces: ['default'] } },
    ]);
    await create(scene.kitelb, [service('team/lost')]);
    await scene.kitelb.resync();
    const tab = await signIn();
    await tab.shows('#summary').toContain('Services ready 2 of 3');
    expect(await tab.text('#attention')).toContain('team/lost is not ready: NoConfig');
    expect((await tab.names())[0]).toBe('team/lost');
    await tab.page.getByLabel('Filter').fill('pending');
    expect(await tab.text('#services tbody')).toBe('team/lost Pending NoConfig');
  });

  it('is stale once the controller has halted, and its ages go on growing', async () => {
    const { cluster } = await scene.updater.report('kubernetes');
    const rival = {
      cluster: { id: 'kubernetes', name: 'kubernetes' },
      controller: 'rival',
      revision: cluster?.revision,
    };
    expect((await scene.updater.call('PUT', { ...rival, listeners: [], nodeSets: {} })).status).toBe(200);
    await scene.kitelb.resync().catch(() => undefined);
    const tab = await signIn();
    await tab.shows('#banner').toMatch(/The controller has stopped \(Displaced\).*kitelb resync --takeover/);
    await expectStale(tab);
    const age = async () => Number(/Last resync (\d+) s/.exec(await tab.text('#summary'))?.[1]);
    await expect.poll(age).toBeGreaterThan(await age());
  });

  it('shows the published copy as stale when the Durable Object fails', async () => {
    const { host: worker, addService, dispose } = await startRig(startTestWorker);
    onTestFinished(dispose);
    await addService('web');
    const published = async () => (await worker.runtime.miniflare.getKVNamespace('STATE')).get('status');
    await expect.poll(published).toContain('"Ready"');
    await worker.stop();
    await worker.start({ KITELB_RESYNC_SECONDS: 'a value that the controller cannot start with' });

    const tab = await (await openTab(browser, String(worker.url))).signIn(SECRETS.KITELB_ADMIN_TOKEN);
    expect(await tab.text('#banner')).toMatch(
      /The controller does not answer; this is the copy that it published \d+ s ago/,
    );
    await expectStale(tab);
    await tab.page.getByRole('link', { name: 'default/web' }).click();
    await expect
      .poll(() => tab.text('#nodes'))
      .toMatch(/The nodes are unknown. The Worker says: .*KITELB_RESYNC_SECONDS/);
    expect(await tab.text('#addresses tbody')).toMatch(/^127.0.0.1:\d+\/TCP unknown 80 /);
    expect(await tab.violations()).toEqual([]);
  });
});
