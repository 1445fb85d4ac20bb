/** What a Service holds, from one plan to the next, and the form in which that is stored. */

import * as v from 'valibot';
import { bracketed, type Protocol, ProtocolSchema } from '../protocol/fields.ts';
import { getOrInsert, sameJson } from './collections.ts';
import { AnnounceSpecSchema, TargetingSchema } from './config.ts';

/** One balancer host, under one of its addresses. */
const HostSchema = v.object({
  address: v.string(),
  bind: v.optional(v.string()),
  updaterURL: v.string(),
  subnet: v.optional(v.string()),
  zone: v.optional(v.string()),
});
export type Host = v.InferOutput<typeof HostSchema>;

const StoredHostSchema = v.object({
  ...HostSchema.entries,
  /**
   * The allocation's phase. An `inherited` one is published before an updater has accepted it: a LoadBalancer object
   * records it, it replaces a published one, or it has no targets and its updater takes no reservations.
   */
  standing: v.picklist(['provisional', 'inherited', 'accepted']),
  /** It serves on only until its successor does. */
  leaving: v.optional(v.literal(true)),
  /** On one that is leaving because the Service has moved to another config: the config that gave it. */
  formerConfig: v.optional(v.string()),
});
type StoredHost = v.InferOutput<typeof StoredHostSchema>;

const StoredPortSchema = v.object({
  name: v.string(),
  servicePort: v.number(),
  protocol: ProtocolSchema,
  port: v.number(),
  /** On a listener taken over from PaperLB: a fingerprint of the Service as it then was. */
  adopted: v.optional(v.string()),
});
type StoredPort = v.InferOutput<typeof StoredPortSchema>;

/** The room for one listener: a port of the Service, on a port of a host. */
export type Allocation = Omit<StoredHost, 'standing'> & StoredPort & { phase: StoredHost['standing'] };

const CommonSchema = v.object({
  uid: v.string(),
  service: v.string(),
  config: v.string(),
  /** Whether the Service named the config. One that got it as the default stays with it when the default changes. */
  named: v.boolean(),
  /** Whether its subnets were chosen for an internal balancer. A change of that forces a fresh choice. */
  internal: v.boolean(),
  /** The key that its addresses were chosen for. */
  sharingKey: v.optional(v.string()),
  /** These two are copies, which outlive the config. */
  targeting: TargetingSchema,
  announce: v.optional(AnnounceSpecSchema),
  /** Addresses published for this Service, now or lately, so that a lagging status is not taken for a stranger's. */
  gave: v.array(v.string()),
  /** Addresses that it has from its last controller, which may clear the status before kitelb can publish them. */
  takesOver: v.optional(v.array(v.string())),
  /** False until EndpointSlices are known to reach the mirror; before that, their absence proves nothing. */
  followsEndpoints: v.boolean(),
  /** The Service is no longer served. Its allocations are free, and say only where listeners may remain. */
  released: v.optional(v.literal(true)),
});
export type Claim = v.InferOutput<typeof CommonSchema> & { allocations: Allocation[] };

const ListedClaimSchema = v.object({
  ...CommonSchema.entries,
  seats: v.array(v.object({ ...StoredHostSchema.entries, ...StoredPortSchema.entries })),
});

/** Names each list of hosts once, so that the row grows with ports plus hosts, and not with their product. */
const PackedClaimSchema = v.object({
  ...CommonSchema.entries,
  hostLists: v.array(v.array(StoredHostSchema)),
  ports: v.array(v.object({ ...StoredPortSchema.entries, hostList: v.number() })),
});

export type StoredClaim = v.InferOutput<typeof ListedClaimSchema> | v.InferOutput<typeof PackedClaimSchema>;

/** Up to this many allocations, a claim is stored in the form that every release can read. */
const LISTED_MAX = 256;

export const ClaimSchema: v.GenericSchema<unknown, Claim> = v.pipe(
  v.union([ListedClaimSchema, PackedClaimSchema]),
  v.transform(openClaim),
);

function openClaim(stored: StoredClaim): Claim {
  const opened = ({ standing, ...rest }: StoredHost & StoredPort): Allocation => ({ ...rest, phase: standing });
  if ('seats' in stored) {
    const { seats, ...common } = stored;
    return { ...common, allocations: seats.map(opened) };
  }
  const { hostLists, ports, ...common } = stored;
  const allocations = ports.flatMap(({ hostList, ...port }) =>
    (hostLists[hostList] ?? []).map((host) => opened({ ...host, ...port })),
  );
  return { ...common, allocations };
}

/** A claim as it is stored and exported. `ClaimSchema` reads it back. */
export function storedClaim({ allocations, ...common }: Claim): StoredClaim {
  const seats = allocations.map(({ phase, ...rest }) => ({ ...rest, standing: phase }));
  if (seats.length <= LISTED_MAX) return { ...common, seats };

  const runs: { port: StoredPort; hosts: StoredHost[] }[] = [];
  for (const { name, servicePort, protocol, port: number, adopted, ...host } of seats) {
    const port = { name, servicePort, protocol, port: number, ...(adopted && { adopted }) };
    const last = runs.at(-1);
    if (last && sameJson(last.port, port)) last.hosts.push(host);
    else runs.push({ port, hosts: [host] });
  }
  const hostLists: StoredHost[][] = [];
  const positions = new Map<string, number>();
  const ports = runs.map(({ port, hosts }) => ({
    ...port,
    hostList: getOrInsert(positions, JSON.stringify(hosts), () => hostLists.push(hosts) - 1),
  }));
  return { ...common, hostLists, ports };
}

export interface PortId {
  servicePort: number;
  protocol: Protocol;
}

export function isPublished({ phase }: Allocation): boolean {
  return phase !== 'provisional';
}

export function isOn(allocation: Allocation, { address, updaterURL, bind }: Host): boolean {
  return allocation.address === address && allocation.updaterURL === updaterURL && allocation.bind === bind;
}

export function describePort({ servicePort, protocol }: { servicePort: number; protocol: string }): string {
  return `${servicePort}/${protocol}`;
}

export function describeSocket(socket: { address: string; port: number; protocol: string }): string {
  return `${bracketed(socket.address)}:${socket.port}/${socket.protocol}`;
}

/** Marks a listener that shares an updater with its successor, which has taken over the name. */
export const LEAVING_SUFFIX = /_old-[0-9a-f]{8}$/;

export function firstListenerName({ namespace, name }: { namespace?: string | undefined; name: string }): string {
  return `${namespace}_${name}`;
}
