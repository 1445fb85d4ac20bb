/** Turns request bodies into changes. Nothing gets past here unvalidated. */

import { randomUUID } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import type { HonoRequest } from 'hono';
import { HTTPException } from 'hono/http-exception';
import * as v from 'valibot';
import { canonicalHost, isIp } from '../protocol/fields.ts';
import { describeIssues, shortened } from '../protocol/issues.ts';
import { errorCode } from '../protocol/log.ts';
import { PaperDeleteSchema, PaperPostSchema } from '../protocol/paperlb.ts';
import {
  HostConfigSchema,
  type Listener,
  type ListenerId,
  ListenerIdSchema,
  ListenerSchema,
  NodeSetSchema,
  PutRequestSchema,
  RangeSetSchema,
  type Rejection,
  type Target,
} from '../protocol/whole-state.ts';
import type { Change } from './changes.ts';
import type { ClusterRecord, State } from './state.ts';

export const BODY_MIB_MAX = 8;
const TARGETS_PER_LISTENER_MAX = 10_000;
/** Shared node sets let a small body stand for more targets than fit in memory. */
const TARGETS_PER_PUT_MAX = 2_000_000;

const NamedSchema = v.array(v.looseObject({ name: v.string() }));
const TableSchema = v.record(v.string(), v.unknown());

/** Asks no more of a listener than a name, so that an invalid one can be refused alone. */
const PutEnvelopeSchema = v.object({
  ...PutRequestSchema.entries,
  nodeSets: TableSchema,
  rangeSets: v.optional(TableSchema, {}),
  configs: v.optional(TableSchema, {}),
  listeners: NamedSchema,
  reservations: v.optional(NamedSchema, []),
});

/** One of a PUT's tables of shared values. An invalid value is the problem of only the listeners that name it. */
class Table<Value> {
  readonly valid = new Map<string, Value>();
  readonly problems = new Map<string, string>();

  constructor(field: string, input: Record<string, unknown>, schema: v.GenericSchema<unknown, Value>) {
    for (const [name, value] of Object.entries(input)) {
      const result = v.safeParse(schema, value);
      if (result.success) this.valid.set(name, result.output);
      else this.problems.set(name, describeIssues(result.issues, `${field}.${name}`));
    }
  }
}

export async function jsonBody(request: HonoRequest): Promise<unknown> {
  // The parser's own message is left out, because it quotes the body, which may hold a BGP password.
  const json = v.safeParse(v.pipe(v.string(), v.parseJson()), await request.text());
  if (json.success) return json.output;
  throw new HTTPException(400, { message: `the body is not JSON; a ${request.method} takes one JSON object` });
}

export function putChange(body: unknown): Change & { kind: 'put' } {
  const envelope = parse(PutEnvelopeSchema, body);
  const nodeSets = new Table('nodeSets', envelope.nodeSets, NodeSetSchema);
  const rangeSets = new Table('rangeSets', envelope.rangeSets, RangeSetSchema);
  const configs = new Table('configs', envelope.configs, HostConfigSchema);
  const repeated = repeatedNames([...envelope.listeners, ...envelope.reservations]);
  const rejections = new Map<string, Rejection>();

  function readAll<Claim extends ListenerId>(
    inputs: { name: string }[],
    schema: v.GenericSchema<unknown, Claim>,
    problemOf?: (claim: Claim) => string | undefined,
  ): Claim[] {
    return inputs.flatMap((input) => {
      const refuse = (message: string): [] => {
        rejections.set(input.name, { name: shortened(input.name), reason: 'Rejected', message });
        return [];
      };
      if (repeated.has(input.name)) return refuse('several listeners have this name');
      const result = v.safeParse(schema, input);
      if (!result.success) return refuse(describeIssues(result.issues));
      const problem = configs.problems.get(result.output.owner.config) ?? problemOf?.(result.output);
      return problem === undefined ? [result.output] : refuse(problem);
    });
  }

  const listeners = readAll(envelope.listeners, ListenerSchema, (one) => listenerProblem(one, nodeSets, rangeSets));
  const reservations = readAll(envelope.reservations, ListenerIdSchema);
  const total = listeners.reduce((sum, listener) => sum + targetCount(listener, nodeSets), 0);
  if (total > TARGETS_PER_PUT_MAX) {
    const message = `${total} targets are over the limit of ${TARGETS_PER_PUT_MAX}; select fewer nodes, or use more updaters`;
    throw new HTTPException(413, { message });
  }
  const put = {
    ...envelope,
    nodeSets: Object.fromEntries(nodeSets.valid),
    rangeSets: Object.fromEntries(rangeSets.valid),
    configs: Object.fromEntries(configs.valid),
    listeners,
    reservations,
    refused: [...rejections.values()],
  };
  return { kind: 'put', put, nextRevision: randomUUID() };
}

function repeatedNames(claims: { name: string }[]): Set<string> {
  const [seen, repeated] = [new Set<string>(), new Set<string>()];
  for (const { name } of claims) (seen.has(name) ? repeated : seen).add(name);
  return repeated;
}

function listenerProblem(
  listener: Listener,
  nodeSets: Table<string[]>,
  rangeSets: Table<string[]>,
): string | undefined {
  const { targets, rangeSet, sourceRanges, proxyProtocol, protocol, forwarding } = listener;
  const nodeSet = targets.map((target) => target.nodeSet).find((name) => !nodeSets.valid.has(name));
  if (nodeSet !== undefined) {
    return nodeSets.problems.get(nodeSet) ?? `node set ${nodeSet} is not among the PUT's nodeSets`;
  }
  if (rangeSet !== undefined && !rangeSets.valid.has(rangeSet)) {
    return rangeSets.problems.get(rangeSet) ?? `range set ${rangeSet} is not among the PUT's rangeSets`;
  }
  if (rangeSet !== undefined && sourceRanges !== undefined) return 'give rangeSet or sourceRanges, not both';
  const count = targetCount(listener, nodeSets);
  if (count > TARGETS_PER_LISTENER_MAX) return `${count} targets are over ${TARGETS_PER_LISTENER_MAX}`;
  if (proxyProtocol && protocol !== 'TCP') return 'proxyProtocol works only with TCP';
  if (forwarding === 'Direct' && listener.bind === undefined) return 'forwarding: Direct needs a bind address';
  return undefined;
}

function targetCount({ targets }: Listener, nodeSets: Table<string[]>): number {
  return targets.reduce((sum, { nodeSet }) => sum + (nodeSets.valid.get(nodeSet)?.length ?? 0), 0);
}

export async function postChange(body: unknown): Promise<Change & { kind: 'post' }> {
  const post = parse(PaperPostSchema, body);
  if (post.upstreamServers.length > TARGETS_PER_LISTENER_MAX) {
    throw new HTTPException(400, { message: `upstreamServers: must hold at most ${TARGETS_PER_LISTENER_MAX}` });
  }
  const posted = {
    name: post.backendName,
    port: post.lbPort,
    protocol: post.lbProtocol,
    servers: (await Promise.all(post.upstreamServers.map(resolve))).flat(),
    idleTimeoutSeconds: post.proxyTimeoutSeconds,
    connectTimeoutSeconds: post.proxyConnectTimeoutSeconds,
  };
  return { kind: 'post', posted };
}

/** Names are resolved here, once. In a balancer's config, one that stopped resolving would block every reload. */
async function resolve({ host, port }: Target): Promise<Target[]> {
  if (isIp(host)) return [{ host, port }];
  try {
    const found = await lookup(host, { all: true });
    const servers = found.flatMap(({ address }) => (isIp(address) ? [{ host: canonicalHost(address), port }] : []));
    if (servers.length > 0) return servers;
  } catch (error) {
    throw new HTTPException(422, { message: `upstreamServers: ${host} does not resolve (${errorCode(error)})` });
  }
  throw new HTTPException(422, { message: `upstreamServers: ${host} has no usable address` });
}

export function deleteChange(body: unknown): Change & { kind: 'delete' } {
  return { kind: 'delete', name: parse(PaperDeleteSchema, body).backendName };
}

/** By its id, or by a name that only it has. */
export function clusterNamedIn(body: unknown, { clusters }: State): ClusterRecord {
  const { cluster } = parse(v.object({ cluster: v.string() }), body);
  const [record, another] = clusters.filter(({ id, name }) => id === cluster || name === cluster);
  if (record !== undefined && another === undefined) return record;
  const known = clusters.map(({ id, name }) => `${name} (id ${id})`).join(', ') || 'none';
  throw new HTTPException(422, { message: `cluster: must name exactly one of this updater's clusters: ${known}` });
}

export function parse<Schema extends v.GenericSchema>(schema: Schema, body: unknown): v.InferOutput<Schema> {
  const result = v.safeParse(schema, body);
  if (!result.success) throw new HTTPException(400, { message: describeIssues(result.issues) });
  return result.output;
}
