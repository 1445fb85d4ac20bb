import { LEASES } from '../api-server.ts';
import type { World } from '../world.ts';

/** From the moment that one process takes the Lease, no other may send a write. */
export function requireOneWriter({ api, clock, network }: World): void {
  let holder: string | undefined;
  api.subscribers.add(({ kind, object, by }) => {
    if (kind === LEASES && by === 'controller') holder = object.spec.holderIdentity;
  });
  network.subscribers.add(({ method, url, caller }) => {
    if (method === 'GET' || caller.name === (holder ?? '') || url.pathname.includes('/leases')) return;
    // Thrown here, it would pass for a failed call.
    clock.after(0, () => {
      throw new Error(`leadership: ${caller.name}sent ${method} ${url}, while "${holder}" holds the Lease`);
    });
  });
}
