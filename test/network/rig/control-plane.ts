/** The API server, the Worker, the network updater and the northbound database, all real and all on loopback. */

import { CLI, type Kitelb, type KitelbOptions, startKitelb } from '../../support/kitelb.ts';
import type { Json } from '../../support/kube-api.ts';
import { freePort } from '../../support/ports.ts';
import { type Running, start } from '../../support/processes.ts';
import { until } from '../../support/until.ts';
import { NorthboundDatabase } from './northbound.ts';

export const NODE_TOKEN = 'node-token-for-tests';
export const CONFIG = {
  podBlocks: ['10.128.0.0/16'],
  snatPool: ['203.0.113.100-203.0.113.119'],
  namespaceSelector: { matchExpressions: [{ key: 'tenant', operator: 'Exists' }] },
  uplink: {
    address: '203.0.113.2/24',
    gateway: '203.0.113.1',
    physicalNetwork: 'external',
    chassis: ['node-1'],
    directPeers: ['203.0.113.10/32'],
  },
};

export interface PodOptions {
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  ports?: Json[];
  spec?: Json;
}

export class ControlPlane {
  private updater: Running | undefined;

  private constructor(
    readonly kitelb: Kitelb,
    readonly northbound: NorthboundDatabase,
    private readonly listen: { host: string; port: number },
  ) {}

  /** `host` is where the network updater listens. */
  static async start(options: KitelbOptions = {}, host = '127.0.0.1'): Promise<ControlPlane> {
    const [kitelb, northbound] = await Promise.all([
      startKitelb({ installFlags: ['--network'], serveFlags: ['--network'], ...options }),
      new NorthboundDatabase().start(),
    ]);
    const plane = new ControlPlane(kitelb, northbound, { host, port: await freePort() });
    await plane.startUpdater();
    return plane;
  }

  get cluster() {
    return this.kitelb.cluster;
  }

  get updaterURL(): string {
    return `http://${this.listen.host}:${this.listen.port}/api/v1/network`;
  }

  get updaterLog(): string {
    return this.updater?.output() ?? '';
  }

  async startUpdater(program = CLI): Promise<void> {
    const flags = ['--northbound', this.northbound.remote, '--listen', `${this.listen.host}:${this.listen.port}`];
    const env = { ...this.kitelb.env, KITELB_NODE_TOKEN: NODE_TOKEN };
    const updater = start(process.execPath, [program, 'network', 'updater', ...flags, '--repair', '2'], { env });
    this.updater = updater;
    await updater.waitFor(() => updater.output().includes('is ready'));
  }

  async killUpdater(): Promise<void> {
    await this.updater?.stop('SIGKILL');
  }

  configure(spec: Json = {}): Promise<Json> {
    const whole = { updaterURL: this.updaterURL, ...CONFIG, ...spec };
    return this.cluster.create({ kind: 'NetworkConfig', metadata: { name: 'default' }, spec: whole });
  }

  addNamespace(name: string, labels: Record<string, string> = {}): Promise<Json> {
    return this.cluster.create({ kind: 'Namespace', metadata: { name, labels: { tenant: 'yes', ...labels } } });
  }

  /** With no `node`, it is unscheduled. No kubelet would ever confirm a deletion, so it has no grace period. */
  addPod(key: string, node: string | undefined, { labels, annotations, ports, spec }: PodOptions = {}): Promise<Json> {
    const [namespace, name] = key.split('/');
    const containers = [{ name: 'app', image: 'app', ports }];
    return this.cluster.create({
      kind: 'Pod',
      metadata: { namespace, name, labels, annotations },
      spec: { nodeName: node, containers, terminationGracePeriodSeconds: 0, ...spec },
    });
  }

  addPolicy(key: string, spec: Json): Promise<Json> {
    const [namespace, name] = key.split('/');
    return this.cluster.create({ kind: 'NetworkPolicy', metadata: { namespace, name }, spec });
  }

  async condition(kind: 'Node' | 'Namespace' | 'Pod', key: string): Promise<Json> {
    const object = await this.cluster.get(kind, key);
    return object?.status.conditions?.find(({ type }: Json) => type === 'lb.paperlb.com/Network');
  }

  /** What the object's own record says. */
  async claim(kind: 'Node' | 'Namespace' | 'Pod', key: string): Promise<Json> {
    const condition = await this.condition(kind, key);
    return condition?.status === 'True' ? JSON.parse(condition.message) : undefined;
  }

  /** The record is written after OVN has the claim, so even a pod that runs may not show it yet. */
  awaitClaim(kind: 'Node' | 'Namespace' | 'Pod', key: string): Promise<Json> {
    return until(() => this.claim(kind, key));
  }

  async ask(path: string): Promise<Json> {
    return (await this.kitelb.fetch(`/api/network/${path}`)).json();
  }

  async dispose(): Promise<void> {
    await Promise.all([this.kitelb.dispose(), this.killUpdater(), this.northbound.stop()]);
  }
}
