/** Finds an owner its addresses and ports, keeping what it holds wherever that is still allowed. */

import { type Allocation, describeSocket, type Host, isOn, isPublished, type PortId } from '../../claim.ts';
import { compareText, groupBy } from '../../collections.ts';
import { familyOf } from '../../ip.ts';
import { LISTENERS_MAX } from '../../limits.ts';
import { ANNOTATIONS } from '../../names.ts';
import { isProblem } from '../../problem.ts';
import type { Problem } from '../../report.ts';
import { type ConfigHost, inPool } from '../catalog.ts';
import type { Context } from '../context.ts';
import { socketsShown } from '../requests/owner.ts';
import { chooseInPool } from './pool.ts';
import { describeRejection } from './port-table.ts';
import { choosePorts, type PortChoice } from './ports.ts';
import { type AllocationRequest, dictatedPort, inRange, notOffered, PortList } from './request.ts';

export interface Allocated {
  allocations: Allocation[];
  problems: Problem[];
}

export function allocate(
  request: AllocationRequest,
  hosts: readonly ConfigHost[],
  context: Context,
): Allocated | Problem {
  const impossible = whyTooMany(request, hosts) ?? whyNotDirect(request, hosts);
  if (impossible) return impossible;
  const choose = request.config.spec.addresses ? chooseInPool : chooseOnHosts;
  const choices = choose(request, hosts, context);
  if (isProblem(choices)) {
    const lasting = choose({ ...request, conflicts: 'lasting' }, hosts, context);
    return withHiddenUse(isProblem(lasting) ? lasting : choices, request, hosts, context);
  }

  const chosen = new PortList(allocationsFor(request, choices));
  // What was published serves on until its successor does. A port that the owner has dropped just goes.
  const leaving = request.held.all.filter(
    (old) =>
      isPublished(old) &&
      request.ports.has(old) &&
      !chosen.of(old).some((next) => next.port === old.port && isOn(old, next)),
  );
  return {
    allocations: [...chosen.all, ...leaving.map((old): Allocation => ({ ...old, leaving: true }))],
    problems: choices.flatMap(({ skipped }) => skipped ?? []),
  };
}

function chooseOnHosts(
  request: AllocationRequest,
  all: readonly ConfigHost[],
  { ports }: Context,
): PortChoice[] | Problem {
  const hosts = all.filter((host): host is Host => host.address !== undefined);
  const missing = request.owner.request.addresses.find((address) => !hosts.some((host) => host.address === address));
  return missing ? notOffered(request.config, `the address ${missing}`) : choosePorts(request, hosts, ports);
}

function whyTooMany({ config, owner, ports }: AllocationRequest, hosts: readonly ConfigHost[]): Problem | undefined {
  const count = ports.all.length * hosts.length * ((config.spec.addresses && owner.families.length) || 1);
  if (count <= LISTENERS_MAX) return undefined;
  return {
    reason: 'TooManyListeners',
    message: `a Service may have ${LISTENERS_MAX} listeners at most, and its ports on the hosts of config ${config.name} make ${count}; split it`,
  };
}

function whyNotDirect({ config, owner }: AllocationRequest, hosts: readonly ConfigHost[]): Problem | undefined {
  if (config.spec.forwarding !== 'Direct') return undefined;
  const unsupported = (need: string): Problem => ({
    reason: 'Unsupported',
    message: `config ${config.name} hands packets to the nodes unchanged, so ${need}, or name a config with forwarding: Proxy`,
  });
  if ([...owner.request.ports].some(([servicePort, port]) => servicePort !== port)) {
    return unsupported(`it needs the Service's own ports; remove the annotation ${ANNOTATIONS.ports}`);
  }
  for (const { address, bind } of hosts) {
    if (address === undefined) continue;
    if (bind !== address)
      return unsupported(`${address} must be an IP address that the host itself receives; change it`);
    if (owner.families.length > 0 && !owner.families.includes(familyOf(address))) {
      return unsupported(`the Service needs the family of ${address}; add it to spec.ipFamilies`);
    }
  }
  return undefined;
}

/** What other programs and machines hold counts against a config's room, and no `kubectl get` would show it. */
function withHiddenUse(
  problem: Problem,
  { config, owner, ports }: AllocationRequest,
  hosts: readonly ConfigHost[],
  context: Context,
): Problem {
  if (problem.reason !== 'PoolExhausted') return problem;
  const dictated = new Set(ports.all.map(({ servicePort }) => dictatedPort(config, owner.request, servicePort)));
  const [rejection] = hosts
    .flatMap(({ updaterURL }) => context.ports.rejectionsOn(updaterURL))
    .filter(({ listener: { port } }) => inRange(config, port) && (dictated.has(port) || dictated.has(undefined)))
    .sort((a, b) => compareText(describeSocket(a.listener), describeSocket(b.listener)));
  const [conflict] = hosts
    .flatMap(({ updaterURL }) => Object.entries(context.updaters(updaterURL).addresses ?? {}))
    .filter(([address, { state }]) => state === 'Conflict' && inPool(config.spec, address))
    .sort(([a], [b]) => compareText(a, b));
  const remedies = [
    problem.message,
    rejection && `free a port: ${describeRejection(rejection.listener, rejection)}`,
    conflict && `free ${conflict[0]}: ${conflict[1].message ?? 'another machine answers for it'}`,
  ];
  return { ...problem, message: remedies.filter(Boolean).join(', or ') };
}

function allocationsFor(
  { config, owner, ports, held }: AllocationRequest,
  choices: readonly PortChoice[],
): Allocation[] {
  const publishedByPort = groupBy(held.all.filter(isPublished), ({ port }) => port);
  const keepsAName = held.all.some((one) => ports.has(one));
  const nameFor = (id: PortId, index: number): string =>
    held.of(id)[0]?.name.replace(/_IPv[46]$/, '') ??
    (index === 0 && !keepsAName ? owner.listenerName : `${owner.listenerName}_${id.servicePort}_${id.protocol}`);

  return choices.flatMap((choice, index) => {
    const { servicePort, protocol, port, hosts } = choice;
    const own = held.of(choice);
    const name = nameFor(choice, index);
    const adopted = own.find((one) => one.adopted)?.adopted;
    return hosts.map((host): Allocation => {
      const same = own.find((one) => one.port === port && isOn(one, host));
      // A port that replaces another on the same socket is no news to clients.
      const replaces = publishedByPort.get(port)?.some((one) => one.protocol === protocol && isOn(one, host));
      // Nor is one that the status still shows, whose host was read only after the claim had been rebuilt.
      const isShown = socketsShown(owner).has(describeSocket({ ...host, port, protocol }));
      // In a dual-stack pool one updater has two listeners for a port, and they need two names.
      const isSecond = config.spec.addresses && familyOf(host.address) !== familyOf(hosts[0]?.address ?? '');
      const hostName = isSecond ? `${name}_${familyOf(host.address)}` : name;
      if (
        same &&
        !same.leaving &&
        same.subnet === host.subnet &&
        same.zone === host.zone &&
        same.name === hostName &&
        same.adopted === adopted
      )
        return same;
      return {
        ...host,
        name: hostName,
        servicePort,
        protocol,
        port,
        phase: same?.phase ?? (replaces || isShown ? 'inherited' : 'provisional'),
        ...(adopted && { adopted }),
      };
    });
  });
}
