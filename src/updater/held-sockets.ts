import type { DriverListener } from './driver.ts';
import { readIfPresent, writeIfPossible } from './files.ts';
import { socketName, socketsOf } from './sockets.ts';

/**
 * The sockets that the balancer may hold, kept in a file for the updater that adopts it. That one must tell them from
 * another program's without a reload, because HAProxy pauses every listener while it retries a port that is taken.
 */
export class HeldSockets {
  private names: Set<string>;

  /** There is no `path` where there is no daemon to adopt. */
  constructor(private readonly path: string | undefined) {
    this.names = new Set(path && readIfPresent(path)?.split('\n'));
  }

  mayHold(name: string): boolean {
    return this.names.has(name);
  }

  areExactly(listeners: readonly DriverListener[]): boolean {
    const names = namesOf(listeners);
    return names.length === this.names.size && names.every((name) => this.names.has(name));
  }

  /** Before a change, which a crash may leave done or undone. */
  add(listeners: readonly DriverListener[]): void {
    this.write([...this.names, ...namesOf(listeners)]);
  }

  set(listeners: readonly DriverListener[]): void {
    this.write(namesOf(listeners));
  }

  private write(names: string[]): void {
    this.names = new Set(names);
    if (this.path) writeIfPossible(this.path, [...this.names].sort().join('\n'));
  }
}

function namesOf(listeners: readonly DriverListener[]): string[] {
  return listeners.flatMap(socketsOf).map(socketName);
}
