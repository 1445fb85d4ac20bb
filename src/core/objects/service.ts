import * as v from 'valibot';
import { canonicalHost, PortSchema, SecondsSchema, wholeNumber } from '../../protocol/fields.ts';
import { isForeignAnnotation } from '../foreign-annotations.ts';
import { FamilySchema } from '../ip.ts';
import { ANNOTATIONS, CONDITIONS, GROUP, SERVICE_FINALIZER, WATCH_ENDPOINTS_LABEL } from '../names.ts';
import { ConditionsSchema, FinalizersSchema, keysWhere, MetadataSchema } from './metadata.ts';

const KNOWN_ANNOTATIONS: readonly string[] = Object.values(ANNOTATIONS);

export function isNativeAnnotation(name: string): boolean {
  return name.startsWith(`${GROUP}/`) || KNOWN_ANNOTATIONS.includes(name);
}

const DnsLabelSchema = v.pipe(
  v.string(),
  v.regex(/^[a-z0-9][a-z0-9-]{0,62}$/, 'must be at most 63 lower-case letters, digits and "-"'),
);

/** In the API, 0 is another way to say "none". */
const OptionalPortSchema = v.optional(wholeNumber(0, 65_535));

const ServicePortSchema = v.object({
  name: v.optional(v.string(), ''),
  port: PortSchema,
  protocol: v.optional(v.string(), 'TCP'),
  nodePort: OptionalPortSchema,
});
export type ServicePort = v.InferOutput<typeof ServicePortSchema>;

const IngressSchema = v.object({
  ip: v.optional(v.string()),
  hostname: v.optional(v.string()),
  ipMode: v.optional(v.string()),
  ports: v.optional(v.array(v.object({ port: v.number(), protocol: v.string() }))),
});
export type Ingress = v.InferOutput<typeof IngressSchema>;

export const ServiceSchema = v.object({
  metadata: v.object({
    ...MetadataSchema.entries,
    name: DnsLabelSchema,
    namespace: DnsLabelSchema,
    finalizers: FinalizersSchema,
    labels: keysWhere((key) => key === WATCH_ENDPOINTS_LABEL),
    annotations: keysWhere((key) => isNativeAnnotation(key) || isForeignAnnotation(key)),
  }),
  spec: v.object({
    type: v.optional(v.string(), 'ClusterIP'),
    loadBalancerClass: v.nullish(v.string()),
    ports: v.nullish(v.array(ServicePortSchema), []),
    ipFamilies: v.nullish(v.array(FamilySchema), []),
    ipFamilyPolicy: v.optional(v.string()),
    loadBalancerIP: v.optional(v.string()),
    externalIPs: v.nullish(v.array(v.string())),
    loadBalancerSourceRanges: v.optional(v.array(v.string())),
    externalTrafficPolicy: v.optional(v.string()),
    healthCheckNodePort: OptionalPortSchema,
    sessionAffinity: v.optional(v.string()),
    sessionAffinityConfig: v.optional(
      v.object({ clientIP: v.optional(v.object({ timeoutSeconds: v.optional(SecondsSchema) })) }),
    ),
  }),
  status: v.nullish(
    v.object({
      loadBalancer: v.nullish(v.object({ ingress: v.nullish(v.array(IngressSchema), []) }), {}),
      conditions: ConditionsSchema,
    }),
    {},
  ),
});
export type Service = v.InferOutput<typeof ServiceSchema>;

/** In the spelling that configs and claims use. Only an IPv6 address has several. */
export function addressOf({ ip, hostname = '' }: Ingress): string {
  return ip?.includes(':') ? canonicalHost(ip) : (ip ?? hostname);
}

export function addressesShown(service: Service): string[] {
  return service.status.loadBalancer.ingress.map(addressOf);
}

export function hasFinalizer({ metadata }: { metadata: { finalizers: readonly string[] } }): boolean {
  return metadata.finalizers.includes(SERVICE_FINALIZER);
}

/** After a change of type, only kitelb's own marks show that there is something to clean up. */
export function isOrWasLoadBalancer(service: Service): boolean {
  const { metadata, spec, status } = service;
  return (
    spec.type === 'LoadBalancer' ||
    hasFinalizer(service) ||
    WATCH_ENDPOINTS_LABEL in metadata.labels ||
    status.conditions.some(({ type }) => type === CONDITIONS.serviceReady)
  );
}
