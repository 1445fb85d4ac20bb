import { expect, it } from 'vitest';
import { KubeClient } from '../../src/runtime/kube.ts';
import { LeaderElector, type Role } from '../../src/runtime/leader-election.ts';
import { Upstream } from '../../src/runtime/upstream.ts';

/** Runs a round, a minute apart, for each Lease that the API server shows. Returns the role after the last. */
async function roleAfter(...specs: Record<string, string>[]): Promise<Role> {
  let role: Role;
  let uptimeMs = 0;
  let lease: object;
  const fetch = async () => Response.json(lease);
  const elector = new LeaderElector({
    kube: new KubeClient(new Upstream({ fetch, headers: {} }), 'https://api.kitelb.test'),
    clock: { now: () => 0, after: () => () => {} },
    uptimeMs: () => uptimeMs,
    identity: 'self',
    url: 'https://self.kitelb.test',
    isFit: () => true,
    onRound(election) {
      role = election.role;
    },
  });
  for (const [at, { version = String(at), ...spec }] of specs.entries()) {
    lease = { metadata: { resourceVersion: version }, spec };
    uptimeMs += 60_000;
    await elector.start();
  }
  return role;
}

it('succeeds the term that it followed, once that is released', async () => {
  const role = await roleAfter({ holderIdentity: 'other', acquireTime: 'b' }, { holderIdentity: '', acquireTime: 'b' });
  expect(role).toMatchObject({ kind: 'leader', succession: { previous: 'b' } });
});

it('does not succeed its own old term, which a restore of etcd has brought back', async () => {
  const restored = { holderIdentity: 'self', acquireTime: 'a' };
  expect(await roleAfter(restored)).toMatchObject({ kind: 'leader', succession: { previous: 'a' } });
  expect(await roleAfter({ holderIdentity: 'other', acquireTime: 'b' }, restored)).toMatchObject({
    kind: 'leader',
    succession: { previous: expect.not.stringMatching(/^[ab]$/) },
  });
});

it('does not take a renewed Lease for an expired one, when a restore of etcd has given it the same version', async () => {
  const seen = { version: '7', holderIdentity: 'other', acquireTime: 'a', renewTime: 'b' };
  expect(await roleAfter(seen, seen)).toMatchObject({ kind: 'leader' });
  expect(await roleAfter(seen, { ...seen, renewTime: 'c' })).toMatchObject({ kind: 'follower' });
});
