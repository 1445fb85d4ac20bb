import * as v from 'valibot';
import { unique } from '../../core/collections.ts';
import { compareVersions, MetadataSchema } from '../../core/objects/metadata.ts';
import { messageOf } from '../../protocol/log.ts';
import { NEVER } from '../../runtime/clock.ts';
import type { KubeClient } from '../../runtime/kube.ts';
import type { KindStore } from '../../runtime/mirror.ts';
import { BACKOFF, backOff, type Retry } from '../../runtime/retry.ts';
import type { Runtime } from '../../runtime/runtime.ts';
import { POLICIES } from '../core/kinds.ts';
import type { Pod, Policy } from '../core/objects.ts';

const IdentitySchema = v.object({ metadata: MetadataSchema });

/**
 * Pods and policies come by separate watches, so a pod can arrive ahead of the policy that was made to guard it.
 * A list that starts after the pod was seen cannot miss that policy. Nothing here is stored: a restart lists again.
 */
export class PolicyBarrier {
  /** Why new pods are waiting, if the lists fail. */
  error: string | undefined;
  readonly #passed = new Set<string>();
  #waiting: Pod[] = [];
  #retry: Retry | undefined;
  #busy = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly kube: KubeClient,
    private readonly policies: KindStore<Policy>,
    private readonly onListed: (passed: readonly Pod[]) => void,
  ) {}

  has({ metadata }: Pod): boolean {
    return this.#passed.has(metadata.uid);
  }

  forget(uid: string): void {
    this.#passed.delete(uid);
  }

  want(pods: Iterable<Pod>): void {
    this.#waiting = [...pods];
    if (this.#waiting.length === 0) this.error = undefined;
  }

  add(pod: Pod): void {
    this.#waiting.push(pod);
    this.runtime.wake();
  }

  step(): number {
    const { clock, log } = this.runtime;
    const pods = this.#busy ? [] : this.#waiting.filter((pod) => !this.has(pod));
    if (pods.length === 0) return NEVER;
    if (this.#retry && this.#retry.atMs > clock.now()) return this.#retry.atMs;
    this.#busy = true;
    this.runtime.spawn(async () => {
      try {
        const namespaces = unique(pods.map(({ metadata }) => metadata.namespace));
        await this.#catchUp(namespaces.length === 1 ? namespaces[0] : undefined);
        for (const { metadata } of pods) this.#passed.add(metadata.uid);
        [this.#retry, this.error] = [undefined, undefined];
      } catch (error) {
        if (!this.error) log('warn', 'new pods wait for their policies to be read', { error: messageOf(error) });
        [this.#retry, this.error] = [backOff(this.#retry, clock.now(), BACKOFF.urgent), messageOf(error)];
      } finally {
        this.#busy = false;
        this.#waiting = this.#waiting.filter((pod) => !this.has(pod));
        this.onListed(pods.filter((pod) => this.has(pod)));
      }
    });
    return NEVER;
  }

  async #catchUp(namespace: string | undefined): Promise<void> {
    const { policies } = this;
    const { listings } = policies;
    const listed = new Set<string>();
    let version = '';
    for await (const { metadata, items } of this.kube.list({ ...POLICIES, onlyIn: namespace })) {
      if (policies.listings !== listings) throw new Error('the mirror was listed again meanwhile');
      version = metadata.resourceVersion;
      for (const item of items) {
        listed.add(v.parse(IdentitySchema, item).metadata.uid);
        policies.observe('put', item);
      }
    }
    for (const { metadata } of policies.all()) {
      const covered = (namespace ?? metadata.namespace) === metadata.namespace;
      const gone = covered && !listed.has(metadata.uid) && compareVersions(metadata.resourceVersion, version) <= 0;
      if (gone) policies.observe('delete', { metadata });
    }
  }
}
