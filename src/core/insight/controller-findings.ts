/** What a status says about the controller, and about its ways to and from the API server. */

import { groupBy } from '../collections.ts';
import { isTrigger } from '../feeds.ts';
import type { ApiFailure, FeedHealth, Status } from '../report.ts';
import { type CheckResult, failure, ok, skipped, warning } from './check-result.ts';
import type { FullStatus } from './extension.ts';
import { isCurrent, isOverdue } from './liveness.ts';
import { ago, counted } from './wording.ts';

export const NEW_API_TOKEN =
  'run "kitelb credential --rotate"; serve picks the new token up, and a hosted Worker needs it as KITELB_KUBE_TOKEN';

const TAKEOVER = 'if this is the one controller that should run, "kitelb resync --takeover" starts it afresh';
const HALT_REMEDIES: Record<string, string> = {
  NewerFormat: 'deploy the newer release again',
  StoreFull: 'free space on the disk of its state folder; listeners serve meanwhile',
  StoreUnwritable: 'free space on the disk of its state folder, or make the folder writable; listeners serve meanwhile',
  StoreDamaged: '"kitelb resync --takeover" rebuilds the store from the cluster and the updaters, and moves no port',
};

const API_REMEDIES: Record<ApiFailure, string> = {
  Unreachable: 'check that the API server is up, and that the controller can reach it',
  Proxy:
    "something in front of the API server answered; check that proxy, Tunnel or Access policy, and the controller's headers for it",
  Unauthorized: NEW_API_TOKEN,
  Forbidden: 'run "kitelb install", which applies the RBAC role',
  NotFound: 'run "kitelb install", which applies the CRDs',
  Other: "read the API server's log",
};
const WRITE_REMEDIES: Record<ApiFailure, string> = {
  ...API_REMEDIES,
  Forbidden: 'check RBAC, quotas and other admission webhooks',
  Other: "check other admission webhooks, and read the API server's log",
};
const BY_STATUS: Record<string, ApiFailure> = { 401: 'Unauthorized', 403: 'Forbidden', 404: 'NotFound' };

/** The first release gives no reason. It quotes the API server's own answers after a colon, and no others. */
function reasonOf({ error = '', reason }: Pick<FeedHealth, 'error' | 'reason'>): ApiFailure {
  if (reason) return reason;
  const [, status, quoted] = / got (\d{3})(:)?/.exec(error) ?? [];
  if (status === undefined) return 'Unreachable';
  return quoted ? (BY_STATUS[status] ?? 'Other') : 'Proxy';
}

export function judgeController(status: Status, now: string): CheckResult[] {
  const { source, halted, synced, bookkeeping, time } = status;
  if (source === 'published') {
    const message = `the controller does not answer; this is the copy that it published ${ago(time, now)}`;
    return [failure(message, "read the controller's log, and restart it if it hangs; listeners serve on meanwhile")];
  }
  if (halted) {
    const message = `the controller has stopped (${halted.reason}): ${halted.message}`;
    return [failure(message, HALT_REMEDIES[halted.reason] ?? TAKEOVER)];
  }
  if (!synced) {
    const remedy = 'mend any feed that fails; a Worker that was just deployed starts with "kitelb resync"';
    return [failure('the controller has not listed the cluster yet, and programs nothing until it has', remedy)];
  }
  if (bookkeeping.error === undefined) return [judgeResync(status)];
  const stuck = `writes to the cluster fail, with ${counted(bookkeeping.pending, 'object')} waiting: ${bookkeeping.error}`;
  return [judgeResync(status), failure(stuck, `${WRITE_REMEDIES[reasonOf(bookkeeping)]}; traffic is not affected`)];
}

export function judgeElection({ election }: FullStatus): CheckResult[] {
  if (!election || election.role === 'alone') return [];
  const { role, identity, leader, error } = election;
  if (error !== undefined) {
    return [warning(`${identity} cannot use the Lease that elects the leader: ${error}`, API_REMEDIES.Unreachable)];
  }
  if (role === 'undecided') return [skipped('no leader is elected yet')];
  return [ok(role === 'leader' ? `${identity} leads` : `${identity} stands by, and ${leader} leads`)];
}

function judgeResync(status: Status): CheckResult {
  const age = ago(status.lastResyncAt, status.time);
  const failing = status.feeds.find((feed) => !isTrigger(feed) && feed.error !== undefined);
  if (failing) {
    const message = `it works from a copy of the cluster that may be old; the last resync that worked was ${age}`;
    return failure(message, API_REMEDIES[reasonOf(failing)]);
  }
  if (!isOverdue(status.lastResyncAt, status)) return ok(`${status.mode} and in sync; last resync ${age}`);
  return failure(
    `its timer has stopped: last resync ${age}`,
    'run "kitelb resync", and read its log; on Cloudflare, check the cron trigger and the quota',
  );
}

/** Feeds that fail for one cause make one finding. */
export function judgeFeeds(status: Status): CheckResult[] {
  const { feeds } = status;
  const watches = feeds.filter((feed) => !isTrigger(feed));
  const age = ({ name, lastSeenAt }: FeedHealth): string => `${name} ${ago(lastSeenAt, status.time)}`;
  const stateOf = (feed: FeedHealth): ApiFailure | 'stale' | 'fresh' =>
    feed.error === undefined
      ? isCurrent(status) && isOverdue(feed.lastSeenAt, status)
        ? 'stale'
        : 'fresh'
      : reasonOf(feed);

  const results = [...groupBy(watches, stateOf)].map(([state, group]) => {
    const ages = group.map(age).join(', ');
    if (state === 'fresh') return ok(`last read: ${ages}`);
    if (state === 'stale') return failure(`not read lately: ${ages}`, 'run "kitelb resync", and read the log');
    const names = group.map(({ name }) => name).join(', ');
    return failure(`cannot read ${names}: ${group[0]?.error}`, API_REMEDIES[state]);
  });
  return [...feeds.filter(isTrigger).map((feed) => judgeTrigger(feed, status)), ...results];
}

function judgeTrigger({ name, lastSeenAt, error }: FeedHealth, { time, mode }: Status): CheckResult {
  const setUp =
    name === 'audit'
      ? 'give the API server the audit kubeconfig that "kitelb install" writes, and restart it'
      : 'run "kitelb install" again, so that the webhooks hold the Worker\'s token and CA';
  if (error !== undefined) {
    return warning(
      `the ${name} webhook seems dead (last call ${ago(lastSeenAt, time)}): ${error}`,
      `${setUp}. Its next call clears this`,
    );
  }
  if (lastSeenAt !== undefined) return ok(`the ${name} webhook last called ${ago(lastSeenAt, time)}`);
  const needed = name === 'audit' && mode === 'detached';
  return needed
    ? warning('no audit event has come, and a detached controller has no other source', setUp)
    : skipped(`the ${name} webhook has never called`);
}
