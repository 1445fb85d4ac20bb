/**
 * Ports that no other test process will pick. They come in blocks that lie below both the NodePort range and the
 * kernel's ephemeral range. A process owns a block by listening on the block's lock port, which its exit releases.
 */

import { createSocket } from 'node:dgram';
import { createServer, type Server } from 'node:net';

/** The blocks and their locks start above 10256, where every updater sends kube-proxy's health checks. */
const FIRST_PORT = 10_500;
const BLOCK_SIZE = 100;
const BLOCK_COUNT = 195;

export interface PortRange {
  low: number;
  high: number;
}

let spare: PortRange = { low: 1, high: 0 };
let turn: Promise<unknown> = Promise.resolve();

/** A port that is free for TCP and UDP on every address, and is never handed out again while this process lives. */
export async function freePort(): Promise<number> {
  return (await freePortRange(1)).low;
}

/** `count` such ports in a row, in the shape of a config's `portRange`. */
export function freePortRange(count: number): Promise<PortRange> {
  const range = turn.then(async () => {
    if (spare.high - spare.low + 1 < count) spare = await reserve(count);
    spare.low += count;
    return { low: spare.low - count, high: spare.low - 1 };
  });
  turn = range.catch(() => undefined);
  return range;
}

/** A loopback address of this process's own, for a stand-in node or a host whose ports the test cannot choose. */
export async function freeLoopbackAddress(): Promise<string> {
  const port = await freePort();
  return `127.${port >> 8}.${port & 0xff}.1`;
}

async function reserve(count: number): Promise<PortRange> {
  const blocks = Math.ceil(count / BLOCK_SIZE);
  const starts = BLOCK_COUNT - blocks + 1;
  const offset = Math.floor(Math.random() * starts);
  for (let attempt = 0; attempt < starts; attempt++) {
    const first = (offset + attempt) % starts;
    const locks = await Promise.all(Array.from({ length: blocks }, (_, index) => listen(lockPortOf(first + index))));
    const low = FIRST_PORT + first * BLOCK_SIZE;
    const range = { low, high: low + blocks * BLOCK_SIZE - 1 };
    if (locks.every(Boolean) && (await isUnused(range))) return range;
    for (const lock of locks) lock?.close();
  }
  throw new Error(`found no ${count} free ports in a row from ${FIRST_PORT} on`);
}

function lockPortOf(block: number): number {
  return FIRST_PORT - BLOCK_COUNT + block;
}

/** A block's last owner may have left a child behind, and other programs know nothing of the locks. */
async function isUnused({ low, high }: PortRange): Promise<boolean> {
  for (let port = low; port <= high; port++) {
    const server = await listen(port, '0.0.0.0');
    if (!server) return false;
    await new Promise((resolve) => server.close(resolve));
    if (!(await bindsUdp(port))) return false;
  }
  return true;
}

function listen(port: number, host = '127.0.0.1'): Promise<Server | undefined> {
  return new Promise((resolve) => {
    const server = createServer().unref();
    server.once('error', () => resolve(undefined)).listen(port, host, () => resolve(server));
  });
}

function bindsUdp(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = createSocket('udp4');
    socket.once('error', () => socket.close(() => resolve(false))).bind(port, () => socket.close(() => resolve(true)));
  });
}
