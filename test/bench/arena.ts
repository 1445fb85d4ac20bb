/** A fresh API server and nginx for one contender, with stand-in nodes and the means to see what the contender does. */

import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { availableParallelism } from 'node:os';
import { text } from 'node:stream/consumers';
import { answerJson, endToEnd, relay } from '../../src/cli/hosting/relay.ts';
import { SERVICES } from '../../src/core/kinds.ts';
import { type Kitelb, prepareKitelb } from '../support/kitelb.ts';
import type { Json } from '../support/kube-api.ts';
import { freeLoopbackAddress, freePort, freePortRange } from '../support/ports.ts';
import { until } from '../support/until.ts';
import { startUpdater, type TestUpdater } from '../support/updater.ts';
import { watch } from './watch.ts';

export const NODE_COUNT = 100;
const PORT_COUNT = 1100;
const NGINX_WORKERS = Math.min(availableParallelism(), 4);
export const WAIT_MS_MAX = 10 * 60_000;

export interface UpdaterWrite {
  calledAtMs: number;
  answeredAtMs?: number;
}

export class Arena {
  /** Every PUT, POST and DELETE, as a relay in front of the updater saw it. */
  readonly updaterWrites: UpdaterWrite[] = [];
  /** When each Service first showed an address. */
  readonly publishedAtMs = new Map<string, number>();
  readonly nodes: string[] = [];
  config: Json;
  private readonly closers: (() => unknown)[] = [];

  private constructor(
    readonly kitelb: Kitelb,
    readonly updater: TestUpdater,
  ) {}

  static async open({ webhooks }: { webhooks: boolean }): Promise<Arena> {
    const nodePorts = await freePortRange(PORT_COUNT);
    const kitelb = await prepareKitelb({ cluster: { nodePorts }, webhooks });
    await kitelb.install();
    const host = await freeLoopbackAddress();
    // Another controller may send no token.
    const arena = new Arena(kitelb, await startUpdater({ driver: 'nginx', bind: host, token: false }));
    for (let port = nodePorts.low; port <= nodePorts.high; port++) {
      await arena.listen(
        net.createServer((socket) => socket.on('error', () => {}).end(socket.localAddress ?? '')),
        port,
        '0.0.0.0',
      );
    }
    await arena.populate(host);
    return arena;
  }

  get cluster() {
    return this.kitelb.cluster;
  }

  createService(name: string): Promise<Json> {
    const spec = { type: 'LoadBalancer', ports: [{ port: 80 }] };
    return this.cluster.create({ kind: 'Service', metadata: { name }, spec });
  }

  setReady(node: number, ready: boolean): Promise<Json> {
    const condition = { type: 'Ready', status: ready ? 'True' : 'False', lastHeartbeatTime: new Date().toISOString() };
    return this.cluster.patchStatus('Node', `node-${node}`, { conditions: [condition] });
  }

  /** The nodes that connections to the first listener reach. With this many, some worker's round robin goes all the way round. */
  async nodesReached(): Promise<Set<string>> {
    const { host, portRange } = this.config;
    const reached = new Set<string>();
    for (let count = 0; count < NGINX_WORKERS * NODE_COUNT; count++)
      reached.add(await text(net.connect(portRange.low, host)));
    return reached;
  }

  /** By the API server's own counters. Writes to nodes and leases are the stand-in nodes' and its own. */
  async counters(): Promise<{ apiWrites: number; admissionCalls: number }> {
    const lines: string[] = (await this.cluster.request('GET', 'metrics')).split('\n');
    const sum = (pattern: RegExp): number =>
      lines.filter((line) => pattern.test(line)).reduce((total, line) => total + Number(line.split(' ').at(-1)), 0);
    return {
      apiWrites: sum(
        /^apiserver_request_total.*resource="(services|events|loadbalancer\w+)".*verb="(POST|PUT|PATCH|DELETE)"/,
      ),
      admissionCalls: sum(/^apiserver_admission_webhook_request_total/),
    };
  }

  /** Waits until neither the cluster nor the updater has been written to for two seconds. */
  async untilQuiet(): Promise<void> {
    let last = -1;
    await until(
      async () => {
        const before = last;
        last = (await this.counters()).apiWrites + this.updaterWrites.length;
        return last === before && this.updaterWrites.every(({ answeredAtMs }) => answeredAtMs);
      },
      { intervalMs: 2000, timeoutMs: WAIT_MS_MAX },
    );
  }

  async close(): Promise<void> {
    for (const close of this.closers) close();
    await this.kitelb.dispose();
    await this.updater.dispose();
  }

  private async populate(host: string): Promise<void> {
    for (let node = 0; node < NODE_COUNT; node++) {
      const address = host.replace(/\d+$/, `${node + 2}`);
      const addresses = ['InternalIP', 'ExternalIP'].map((type) => ({ type, address }));
      const status = { addresses, conditions: [{ type: 'Ready', status: 'True' }] };
      await this.cluster.create({ kind: 'Node', metadata: { name: `node-${node}` }, status });
      this.nodes.push(address);
    }
    const portRange = await freePortRange(PORT_COUNT);
    this.config = { default: true, host, httpUpdaterURL: await this.openRelay(), portRange };
    await this.cluster.create({ kind: 'LoadBalancerConfig', metadata: { name: 'bench' }, spec: this.config });
    const stop = await watch(this.cluster, SERVICES, ({ metadata: { name }, status }) => {
      if (status.loadBalancer.ingress && !this.publishedAtMs.has(name)) this.publishedAtMs.set(name, performance.now());
    });
    this.closers.push(stop);
  }

  private async openRelay(): Promise<string> {
    const agent = new http.Agent({ keepAlive: true, timeout: 2000 });
    const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
      const write: UpdaterWrite = { calledAtMs: performance.now() };
      if (request.method !== 'GET') this.updaterWrites.push(write);
      response.once('close', () => Object.assign(write, { answeredAtMs: performance.now() }));
      const options = { agent, method: request.method, headers: endToEnd(request.headers) };
      const upstream = http.request(new URL(request.url ?? '', this.updater.url), options);
      relay(request, response, upstream, ({ message }) => answerJson(response, 502, { err: message }));
    });
    const port = await freePort();
    await this.listen(server, port, '127.0.0.1');
    return `http://127.0.0.1:${port}/api/v1/lb`;
  }

  private async listen(server: net.Server, port: number, host: string): Promise<void> {
    await once(server.listen(port, host).unref(), 'listening');
    this.closers.push(() => server.close());
  }
}
