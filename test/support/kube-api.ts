/** A small client for tests. An object is named by its kind and `namespace/name`; the namespace has a default. */

import { Agent } from 'node:https';
import { pathOf, type Resource } from '../../src/core/kinds.ts';
import { API_VERSION, SYSTEM_NAMESPACE } from '../../src/core/names.ts';
import { call } from './http.ts';

// biome-ignore lint/suspicious/noExplicitAny: tests reach into whatever the API server returns.
export type Json = any;

/** The API version and, for a namespaced kind, the default namespace. */
const KINDS = {
  ConfigMap: ['v1', 'default'],
  Event: ['v1', 'default'],
  Namespace: ['v1'],
  Node: ['v1'],
  Pod: ['v1', 'default'],
  Secret: ['v1', 'default'],
  Service: ['v1', 'default'],
  ServiceAccount: ['v1', 'default'],
  EndpointSlice: ['discovery.k8s.io/v1', 'default'],
  NetworkPolicy: ['networking.k8s.io/v1', 'default'],
  LoadBalancer: [API_VERSION, 'default'],
  LoadBalancerConfig: [API_VERSION, SYSTEM_NAMESPACE],
  NetworkConfig: [API_VERSION, SYSTEM_NAMESPACE],
  Subnet: [API_VERSION, SYSTEM_NAMESPACE],
  ClusterRole: ['rbac.authorization.k8s.io/v1'],
  CustomResourceDefinition: ['apiextensions.k8s.io/v1'],
  MutatingWebhookConfiguration: ['admissionregistration.k8s.io/v1'],
  ValidatingWebhookConfiguration: ['admissionregistration.k8s.io/v1'],
} satisfies Record<string, [string, string?]>;
export type KindName = keyof typeof KINDS;

export interface WriteOptions {
  subresource?: string;
  dryRun?: boolean;
}

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export class KubeApi {
  /** The admission warnings of the last write. */
  warnings = '';
  private readonly agent: Agent;

  constructor(
    readonly url: string,
    readonly ca: string,
    readonly token: string,
  ) {
    this.agent = new Agent({ ca, keepAlive: true, timeout: 30_000 });
  }

  /** Undefined where there is no such object. */
  get(kind: KindName, key: string): Promise<Json> {
    return this.request('GET', objectPath(kind, key)).catch((error) => {
      if (error.status !== 404) throw error;
    });
  }

  /** In every namespace, unless one is given. */
  async list(kind: KindName, where: { namespace?: string; labelSelector?: string; fieldSelector?: string } = {}) {
    const { namespace, ...selectors } = where;
    const list = await this.request(
      'GET',
      `${pathOf(resourceOf(kind), { namespace })}?${new URLSearchParams(selectors)}`,
    );
    return list.items as Json[];
  }

  /** Resolves once the API server's cache of this kind has reached the version. */
  async awaitCache(kind: KindName, resourceVersion: string): Promise<void> {
    await this.request('GET', `${pathOf(resourceOf(kind))}?resourceVersion=${resourceVersion}`);
  }

  /** Fills in `apiVersion`, and the namespace. */
  create(object: { kind: string; metadata: Json; [field: string]: unknown }, options?: WriteOptions): Promise<Json> {
    const kind = object.kind as KindName;
    const resource = resourceOf(kind);
    const path = pathOf(resource, { namespace: object.metadata.namespace ?? KINDS[kind][1] });
    return this.request('POST', path + suffixOf(options), { apiVersion: resource.apiVersion, ...object });
  }

  /** A merge patch, or a JSON patch if it is an array. */
  patch(kind: KindName, key: string, patch: object, options?: WriteOptions): Promise<Json> {
    const type = `application/${Array.isArray(patch) ? 'json' : 'merge'}-patch+json`;
    return this.request('PATCH', objectPath(kind, key) + suffixOf(options), patch, type);
  }

  patchStatus(kind: KindName, key: string, status: object): Promise<Json> {
    return this.patch(kind, key, { status }, { subresource: 'status' });
  }

  delete(kind: KindName, key: string, options?: WriteOptions): Promise<Json> {
    return this.request('DELETE', objectPath(kind, key) + suffixOf(options));
  }

  /** Any path, without its leading slash. A failure throws an ApiError with the server's message. */
  async request(method: string, path: string, body?: unknown, contentType = 'application/json'): Promise<Json> {
    const headers = { authorization: `Bearer ${this.token}`, 'content-type': contentType };
    const response = await call(`${this.url}/${path}`, { method, body, headers, agent: this.agent });
    if (method !== 'GET') this.warnings = response.headers.get('warning') ?? '';
    const isJson = response.headers.get('content-type')?.startsWith('application/json');
    const answer: Json = isJson ? await response.json() : await response.text();
    if (!response.ok) throw new ApiError(response.status, answer.message ?? answer);
    return answer;
  }
}

function resourceOf(kind: KindName): Resource {
  if (!(kind in KINDS)) throw new Error(`add ${kind} to the table of kinds in kube-api.ts`);
  const resource = `${kind.toLowerCase().replace(/y$/, 'ie')}s`;
  return { apiVersion: KINDS[kind][0], kind, resource, namespaced: KINDS[kind].length > 1 };
}

function objectPath(kind: KindName, key: string): string {
  const [name = '', namespace = KINDS[kind][1]] = key.split('/').reverse();
  return pathOf(resourceOf(kind), { namespace, name });
}

function suffixOf({ subresource, dryRun }: WriteOptions = {}): string {
  return (subresource ? `/${subresource}` : '') + (dryRun ? '?dryRun=All' : '');
}
