/** What is there only for the first release's sake: its controller, and the balancers that its updater started. */

import * as v from 'valibot';
import type { ClusterState } from '../protocol/whole-state.ts';
import { digestOf } from './digest.ts';
import type { DriverListener } from './driver.ts';
import { NoteFile } from './files.ts';
import { filterState } from './state.ts';

/** About what fills a PUT, so the first release's controller can never have sent more. */
const RANGES_SPELLED_OUT_MAX = 500_000;

/** A state that the first release's controller can parse. It knows no SCTP and no shared ranges, and refuses unknown fields. */
export function forFirstRelease(state: ClusterState): ClusterState {
  let rangeCount = 0;
  const { nodeSets, listeners: all } = filterState(state, ({ protocol }) => protocol !== 'SCTP');
  const listeners = all.filter(({ rangeSet }) => {
    if (rangeSet === undefined) return true;
    rangeCount += state.rangeSets?.[rangeSet]?.length ?? 0;
    return rangeCount <= RANGES_SPELLED_OUT_MAX;
  });
  return {
    nodeSets,
    listeners: listeners.map(({ forwarding: _, rangeSet, targets, ...listener }) => ({
      ...listener,
      targets: targets.map(({ nodeSet, port }) => ({ nodeSet, port })),
      ...(rangeSet !== undefined && { sourceRanges: state.rangeSets?.[rangeSet] }),
    })),
  };
}

const REPLACED = 'replaced';

/**
 * Workers that the first release configured end their connections 300 s after a reload. So an upgrade makes none:
 * an adopted balancer keeps that config until its listeners change.
 */
export class InheritedConfig {
  private readonly file: NoteFile<string>;
  /** A digest of the listeners that the config serves. Absent until the first look at them. */
  private serves: string | undefined;

  constructor(path: string) {
    this.file = new NoteFile(path, v.string());
    this.serves = this.file.read();
  }

  /** `isServed` tells whether a running balancer has exactly these listeners' sockets. Once false, it stays false. */
  covers(listeners: readonly DriverListener[], isServed: () => boolean): boolean {
    if (this.serves === REPLACED) return false;
    const digest = listeners.length > 0 && isServed() ? digestOf(listeners) : REPLACED;
    this.serves = (this.serves ?? digest) === digest ? digest : REPLACED;
    this.file.write(this.serves);
    return this.serves !== REPLACED;
  }
}
