/** The verbs that commands need, on top of the controller's own client. */

import { Option } from '@commander-js/extra-typings';
import * as v from 'valibot';
import { splitRemedy } from '../../core/insight/check-result.ts';
import { messageOf } from '../../protocol/log.ts';
import { KubeError } from '../../runtime/kube.ts';
import type { Call } from '../../runtime/upstream.ts';
import { connect, type KubeConnection } from './access.ts';
import type { KubeconfigChoice } from './kubeconfig.ts';

export { KubeError };

const REQUEST_TIMEOUT_MS = 30_000;
const PAGE_SIZE = 500;

export const kubeconfigOption = new Option('--kubeconfig <file>', "how to reach the cluster (default: kubectl's)");
export const contextOption = new Option('--context <name>', "the kubeconfig's context (default: its current one)");

const PageSchema = v.object({
  metadata: v.object({ continue: v.optional(v.string()) }),
  items: v.nullish(v.array(v.unknown()), []),
});

/** The client's own remedies are about the controller's credential, and a person has another. */
const REMEDIES: Record<number, string> = {
  401: "the kubeconfig's credentials are wrong or have lapsed",
  403: "use an administrator's kubeconfig",
};

/** For `catch`: turns these statuses into undefined, and lets every other failure through. */
export function ignoring(...statuses: number[]): (error: unknown) => undefined {
  return (error) => {
    // Not `hasStatus`: for a kind that is not installed, the API server's own 404 is plain text.
    if (error instanceof KubeError && statuses.includes(error.status)) return undefined;
    throw error;
  };
}

/** Paths have no leading slash, as `pathOf` makes them. */
export class KubeClient {
  constructor(readonly connection: KubeConnection) {}

  static async open(choice: KubeconfigChoice): Promise<KubeClient> {
    return new KubeClient(await connect(choice));
  }

  /** A cluster is known by the UID of its kube-system namespace. */
  async clusterId(): Promise<string> {
    const schema = v.object({ metadata: v.object({ uid: v.string() }) });
    return v.parse(schema, await this.send('GET', 'api/v1/namespaces/kube-system')).metadata.uid;
  }

  /** Undefined where there is no such object. */
  async get<Output>(path: string, schema: v.GenericSchema<unknown, Output>): Promise<Output | undefined> {
    const object = await this.send('GET', path).catch(ignoring(404));
    return object === undefined ? undefined : v.parse(schema, object);
  }

  /** Empty where the kind is not installed. */
  async list<Output>(path: string, schema: v.GenericSchema<unknown, Output>, labelSelector = ''): Promise<Output[]> {
    const items: Output[] = [];
    let next = '';
    do {
      const query = new URLSearchParams({ limit: String(PAGE_SIZE), labelSelector, continue: next });
      const page = await this.get(`${path}?${query}`, PageSchema);
      items.push(...(page?.items ?? []).map((item) => v.parse(schema, item)));
      next = page?.metadata.continue ?? '';
    } while (next !== '');
    return items;
  }

  /** A server-side apply, which takes over fields that others own. */
  apply(path: string, object: object): Promise<unknown> {
    return this.send('PATCH', `${path}?fieldManager=kitelb&force=true`, object, 'application/apply-patch+yaml');
  }

  patch(path: string, patch: object): Promise<unknown> {
    return this.send('PATCH', path, patch, 'application/merge-patch+json');
  }

  /** Says whether there was anything to delete. With a UID, a newer object of that name is kept. */
  async delete(path: string, uid?: string): Promise<boolean> {
    const options = uid === undefined ? undefined : { preconditions: { uid } };
    return (await this.send('DELETE', path, options).catch(ignoring(404, 409))) !== undefined;
  }

  async send(method: Call['method'], path: string, json?: object, contentType = 'application/json'): Promise<unknown> {
    const { server, client } = this.connection;
    try {
      return await client.request(method, path, { json, contentType, timeoutMs: REQUEST_TIMEOUT_MS });
    } catch (cause) {
      if (!(cause instanceof KubeError))
        throw new Error(`cannot reach the API server at ${server}: ${messageOf(cause)}`, { cause });
      if (cause.status < 300)
        throw new Error(`${server} does not answer in JSON; check the server in the kubeconfig`, { cause });
      const remedy = REMEDIES[cause.status];
      if (remedy && cause.fromApiServer) cause.message = `${splitRemedy(cause.message, '')[0]}; ${remedy}`;
      throw cause;
    }
  }
}
