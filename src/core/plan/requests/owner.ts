/** All that the later stages know of a Service. Another source of listeners would have only this to supply. */

import * as v from 'valibot';
import { ProtocolSchema } from '../../../protocol/fields.ts';
import { describeSocket, firstListenerName, type PortId } from '../../claim.ts';
import { memoize } from '../../collections.ts';
import type { Targeting } from '../../config.ts';
import type { Family } from '../../ip.ts';
import { excessesOf } from '../../limits.ts';

import { keyOf } from '../../objects/metadata.ts';
import { addressOf, hasFinalizer, type Ingress, type Service } from '../../objects/service.ts';
import type { Problem } from '../../report.ts';
import { type BalancerRequest, editionOf, readRequest } from '../../request.ts';

export interface OwnerPort extends PortId {
  name: string;
  nodePort: number | undefined;
}

export interface Owner {
  uid: string;
  /** `namespace/name` */
  key: string;
  namespace: string;
  listenerName: string;
  ports: readonly OwnerPort[];
  families: readonly Family[];
  requiresAllFamilies: boolean;
  request: BalancerRequest;
  /** Why the request cannot be acted on. */
  invalid: Problem | undefined;
  /** Only nodes with an endpoint take its traffic. */
  local: boolean;
  healthCheckPort: number | undefined;
  /** It has kitelb's finalizer. */
  marked: boolean;
  /** Where its status sends clients. */
  shown: readonly { address: string; ports: Ingress['ports'] }[];
  /** Changes with every edit by its user. */
  edition(): string;
}

export function ownerOf(service: Service): Owner {
  const { metadata, spec, status } = service;
  return {
    uid: metadata.uid,
    key: keyOf(metadata),
    namespace: metadata.namespace,
    listenerName: firstListenerName(metadata),
    ports: spec.ports.flatMap(({ name, port, protocol, nodePort }) =>
      v.is(ProtocolSchema, protocol) ? { name, servicePort: port, protocol, nodePort } : [],
    ),
    families: spec.ipFamilies,
    requiresAllFamilies: spec.ipFamilyPolicy === 'RequireDualStack',
    request: readRequest(service),
    invalid: whyInvalid(service),
    local: spec.externalTrafficPolicy === 'Local',
    healthCheckPort: spec.healthCheckNodePort,
    marked: hasFinalizer(service),
    shown: status.loadBalancer.ingress.map((entry) => ({
      address: addressOf(entry),
      ports: entry.ports,
    })),
    edition: () => editionOf(service),
  };
}

function whyInvalid(service: Service): Problem | undefined {
  const [excess] = excessesOf(service);
  if (excess) return { reason: excess.reason, message: excess.message };
  const messages = readRequest(service).mistakes.map(({ message }) => message);
  return messages.length > 0 ? { reason: 'InvalidAnnotation', message: messages.join('; ') } : undefined;
}

export function needsEndpoints(
  { local }: Pick<Owner, 'local'>,
  targeting: Pick<Targeting, 'targetMode'> | undefined,
): boolean {
  return local || targeting?.targetMode === 'Pod';
}

/** As `address:port/protocol`, or as the bare address where the status lists no ports. */
export const socketsShown: (owner: Owner) => ReadonlySet<string> = memoize(
  ({ shown }) =>
    new Set(
      shown.flatMap(({ address, ports }) => ports?.map((port) => describeSocket({ address, ...port })) ?? address),
    ),
);

/** kube-proxy takes the traffic to these addresses, whatever the Service's type. */
export function externalIpsOf({
  metadata,
  spec,
}: Service): { address: string; holder: { uid: string; service: string } }[] {
  return (spec.externalIPs ?? []).map((ip) => ({
    address: addressOf({ ip }),
    holder: { uid: metadata.uid, service: keyOf(metadata) },
  }));
}
