import type * as v from 'valibot';
import { API_VERSION, SYSTEM_NAMESPACE, WATCH_ENDPOINTS_LABEL } from './names.ts';
import { type EndpointSlice, EndpointSliceSchema } from './objects/endpoint-slice.ts';
import { type LoadBalancer, LoadBalancerSchema } from './objects/load-balancer.ts';
import type { KubeObject } from './objects/metadata.ts';
import { type ClusterNode, NodeSchema } from './objects/node.ts';
import { isOrWasLoadBalancer, type Service, ServiceSchema } from './objects/service.ts';
import { type Setting, SettingSchema } from './objects/setting.ts';

export interface Resource {
  apiVersion: string;
  kind: string;
  /** The plural in API paths and audit events. */
  resource: string;
  namespaced: boolean;
}

/** A resource that is mirrored, and how much of it. */
export interface Kind<Slim extends KubeObject = KubeObject> extends Resource {
  schema: v.GenericSchema<unknown, Slim>;
  /** Objects anywhere else are never read. */
  onlyIn?: string;
  labelSelector?: string;
  /** Objects that fail this are left out of the mirror. */
  matters?(object: Slim): boolean;
}

export const SERVICES: Kind<Service> = {
  apiVersion: 'v1',
  kind: 'Service',
  resource: 'services',
  namespaced: true,
  schema: ServiceSchema,
  matters: (service) => isOrWasLoadBalancer(service) || Boolean(service.spec.externalIPs?.length),
};

export const NODES: Kind<ClusterNode> = {
  apiVersion: 'v1',
  kind: 'Node',
  resource: 'nodes',
  namespaced: false,
  schema: NodeSchema,
};

export const ENDPOINT_SLICES: Kind<EndpointSlice> = {
  apiVersion: 'discovery.k8s.io/v1',
  kind: 'EndpointSlice',
  resource: 'endpointslices',
  namespaced: true,
  schema: EndpointSliceSchema,
  labelSelector: WATCH_ENDPOINTS_LABEL,
};

export const CONFIGS: Kind<Setting> = {
  apiVersion: API_VERSION,
  kind: 'LoadBalancerConfig',
  resource: 'loadbalancerconfigs',
  namespaced: true,
  schema: SettingSchema,
  onlyIn: SYSTEM_NAMESPACE,
};

export const SUBNETS: Kind<Setting> = { ...CONFIGS, kind: 'Subnet', resource: 'subnets' };

export const LOAD_BALANCERS: Kind<LoadBalancer> = {
  apiVersion: API_VERSION,
  kind: 'LoadBalancer',
  resource: 'loadbalancers',
  namespaced: true,
  schema: LoadBalancerSchema,
};

export const BALANCER_KINDS: readonly Kind[] = [SERVICES, NODES, ENDPOINT_SLICES, CONFIGS, SUBNETS, LOAD_BALANCERS];

export const EVENTS: Resource = { apiVersion: 'v1', kind: 'Event', resource: 'events', namespaced: true };

export const SECRETS: Resource = { apiVersion: 'v1', kind: 'Secret', resource: 'secrets', namespaced: true };

/** Read access to the mirrored objects. */
export interface Cluster {
  all<Slim extends KubeObject>(kind: Kind<Slim>): readonly Slim[];
  get<Slim extends KubeObject>(kind: Kind<Slim>, key: string): Slim | undefined;
  /** Whether anything, even a deletion, was ever seen of this object or, with no key, of this kind. */
  hasSeen(kind: Kind, key?: string): boolean;
}

export function apiGroupOf({ apiVersion }: Resource): string {
  return apiVersion.includes('/') ? apiVersion.slice(0, apiVersion.indexOf('/')) : '';
}

/** The API path of a collection or, with a name, of one object. It has no leading slash. */
export function pathOf(resource: Resource, at: { namespace?: string | undefined; name?: string } = {}): string {
  const root = apiGroupOf(resource) === '' ? 'api' : 'apis';
  const scope = at.namespace ? `namespaces/${encodeURIComponent(at.namespace)}/` : '';
  const name = at.name === undefined ? '' : `/${encodeURIComponent(at.name)}`;
  return `${root}/${resource.apiVersion}/${scope}${resource.resource}${name}`;
}
