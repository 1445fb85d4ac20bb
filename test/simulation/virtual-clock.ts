import { setImmediate } from 'node:timers/promises';
import type { Clock } from '../../src/runtime/clock.ts';

interface Timer {
  atMs: number;
  callback: () => void;
}

/** A tick that is asked for from inside a promise's callback comes after all other such callbacks, with no system call. */
function drainPromises(): Promise<void> {
  return new Promise((resolve) => process.nextTick(resolve));
}

/** Time passes only in `advance`. Between two timers, everything that the first set off runs to its next wait. */
export class VirtualClock implements Clock {
  readonly startMs = Date.UTC(2026, 0, 1);
  /** Called after every step. */
  afterStep = (): void => {};
  private nowMs = this.startMs;
  /** Latest first. */
  private readonly timers: Timer[] = [];

  now(): number {
    return this.nowMs;
  }

  after(delayMs: number, callback: () => void): () => void {
    const timer: Timer = { atMs: this.nowMs + Math.max(0, delayMs), callback };
    let [low, high] = [0, this.timers.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.timers[middle]?.atMs ?? 0) > timer.atMs) low = middle + 1;
      else high = middle;
    }
    this.timers.splice(low, 0, timer);
    return () => {
      const at = this.timers.lastIndexOf(timer);
      if (at >= 0) this.timers.splice(at, 1);
    };
  }

  async advance(durationMs: number): Promise<void> {
    const endMs = this.nowMs + durationMs;
    await setImmediate();
    let stepsAtOnce = 0;
    for (let timer = this.timers.at(-1); timer && timer.atMs <= endMs; timer = this.timers.at(-1)) {
      this.timers.pop();
      stepsAtOnce = timer.atMs === this.nowMs ? stepsAtOnce + 1 : 0;
      if (stepsAtOnce > 10_000) throw new Error('time stands still: something is due again at once, for ever');
      this.nowMs = timer.atMs;
      timer.callback();
      await drainPromises();
      this.afterStep();
    }
    this.nowMs = endMs;
  }
}
