import { LOAD_BALANCERS, SERVICES } from '../../../src/core/kinds.ts';
import { keyOf } from '../../../src/core/objects/metadata.ts';
import type { Json } from '../../support/kube-api.ts';
import type { Etcd } from '../etcd.ts';

const editionOf = ({ metadata, spec }: Json): string => JSON.stringify([spec, metadata.annotations]);

/** Rule 6's exception: what was adopted from PaperLB serves on as it was, until its Service is edited. */
export class Adoptions {
  /** By UID, the Service's editions for as long as its LoadBalancer object was still PaperLB's. */
  readonly #editions = new Map<string, Set<string>>();
  readonly #edited = new Set<string>();

  constructor(etcd: Etcd) {
    etcd.subscribers.add(({ kind, object }) => {
      if (kind !== SERVICES && kind !== LOAD_BALANCERS) return;
      const [service, recorded] = [SERVICES, LOAD_BALANCERS].map((one) => etcd.get(one, keyOf(object.metadata)));
      if (service && this.has(service) && !this.mayBeUnedited(service)) this.#edited.add(service.metadata.uid);
      if (!service || !recorded || recorded.spec.listeners) return;
      const { uid } = recorded.metadata.ownerReferences[0];
      this.#editions.set(uid, (this.#editions.get(uid) ?? new Set()).add(editionOf(service)));
    });
  }

  has(service: Json): boolean {
    return this.#editions.has(service.metadata.uid);
  }

  /** kitelb cannot tell an edit that came before its first look. */
  mayBeUnedited(service: Json): boolean {
    return this.#editions.get(service.metadata.uid)?.has(editionOf(service)) === true;
  }

  isUnedited(service: Json): boolean {
    return this.mayBeUnedited(service) && !this.#edited.has(service.metadata.uid);
  }
}
