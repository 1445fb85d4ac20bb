/** Shows that the simulation can fail: each case builds the controller without one safeguard, and must be caught for it. */

import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { build, type Plugin } from 'esbuild';
import { expect, it } from 'vitest';
import { packagePath } from '../../src/cli/package-root.ts';
import { FEATURES, type Feature } from './scenario.ts';

const SEEDS_MAX = 100;

interface Sabotage {
  by: string;
  /** Part of the referee's complaint. */
  caught: string;
  /** The seeds have these features and no others, so that they are cheap and soon come to the point. */
  features: Feature[];
  /** The file, the text in it, and what replaces that text. */
  edits: [string, string, string][];
}

const SABOTAGES: Sabotage[] = [
  {
    by: 'forgets that two addresses can share a socket',
    caught: 'rule 1:',
    features: ['crash'],
    edits: [['core/plan/allocation/port-table.ts', 'this.#socketsOf(updaterURL).clashing(socket)', '[]']],
  },
  {
    by: 'takes the ports away when a config breaks',
    caught: 'rule 2:',
    features: ['crash'],
    edits: [
      [
        'core/plan/allocation/claims.ts',
        '.filter(isKept)',
        ".filter(isKept).map((one) => ({ ...one, phase: 'provisional' }))",
      ],
    ],
  },
  {
    by: 'publishes a port before an updater has it',
    caught: 'rule 3:',
    features: ['updaterOutage', 'updaterErrors', 'foreignPort'],
    edits: [['core/plan/allocation/allocate.ts', ": 'provisional'", ": 'inherited'"]],
  },
  {
    by: 'withdraws the listeners of a config that has gone',
    caught: 'rule 4:',
    features: ['crash'],
    edits: [['core/plan/allocation/claims.ts', 'before.allocations.filter(isKept)', '[]']],
  },
  {
    by: 'plans before every list has finished',
    caught: 'rule 4:',
    features: ['wipedStore', 'apiErrors'],
    edits: [
      ['runtime/informers.ts', 'every((reflector) => reflector.synced)', 'some((reflector) => reflector.synced)'],
    ],
  },
  {
    by: 'drops every node when none is Ready',
    caught: 'rule 5:',
    features: ['crash'],
    edits: [['core/plan/listeners/nodes.ts', 'if (met) for', 'if (met || wanted === isReady) for']],
  },
  {
    by: 'sends port 0 for a UDP listener',
    caught: 'rule 5:',
    features: ['crash'],
    edits: [['core/plan/listeners/targets.ts', 'port: targetPort', "port: port.protocol === 'UDP' ? 0 : targetPort"]],
  },
  {
    by: "lets one Service's source ranges fill a PUT",
    caught: 'rule 8: with manyRanges',
    features: ['manyRanges'],
    edits: [
      ['core/plan/listeners/settings.ts', "can('rangeSets')", 'false'],
      ['core/plan/listeners/size-budget.ts', 'bytes > LARGE_SERVICE_BYTES', 'false'],
    ],
  },
  {
    by: 'stores a huge claim in one row',
    caught: 'SQLITE_TOOBIG',
    features: ['manyListeners'],
    edits: [
      ['core/claim.ts', 'seats.length <= LISTED_MAX', 'true'],
      ['runtime/split-store.ts', 'text.length > CHARACTERS_MAX', 'false'],
    ],
  },
  {
    by: 'takes a slice that lost its label for a deleted one',
    caught: 'rule 4:',
    features: ['local', 'replace', 'webhooks'],
    edits: [['runtime/unwatched.ts', 'if (!copy || !this.#context.isNeeded(copy)) return false;', 'return false;']],
  },
  {
    by: 'gives a Service no address until it has a pod',
    caught: 'with room to spare',
    features: ['local'],
    edits: [['core/plan/listeners/listeners.ts', 'targetProblem?.reason === NO_TARGETS', 'false']],
  },
  {
    by: 'trusts its mirror after an etcd restore',
    caught: 'which does not show it',
    features: ['restore', 'resident'],
    edits: [['runtime/reflector.ts', 'this.#state.value.gapAtMs === undefined', 'true']],
  },
  {
    by: 'gives out an address that another Service shows',
    caught: 'rule 15:',
    features: ['foreignAddresses'],
    edits: [['core/plan/allocation/address-table.ts', 'if (showing)', 'if (false)']],
  },
  {
    by: 'publishes an address before it is probed',
    caught: 'another machine answers',
    features: ['announced', 'stranger'],
    edits: [['core/plan/allocation/phases.ts', 'isAnnounced(one.address)', 'true']],
  },
  {
    by: 'shares an address between different keys',
    caught: 'no key in common',
    features: ['keyed'],
    edits: [['core/plan/allocation/address-table.ts', 'if (!other)', 'if (true)']],
  },
  {
    by: 'writes on after its Lease has run out',
    caught: 'leadership:',
    features: ['standby'],
    edits: [['runtime/leader-election.ts', 'startMs + WRITE_DEADLINE_MS', 'Number.POSITIVE_INFINITY']],
  },
  {
    by: 'leads again with its old store',
    caught: 'Displaced',
    features: ['standby'],
    edits: [['runtime/term.ts', '!kept ||', '']],
  },
];

it.each(SABOTAGES)('catches a controller that $by', async ({ by, caught, features, edits }) => {
  const sources = new Map<string, string>();
  for (const [file, from, to] of edits) {
    const path = packagePath(`src/${file}`);
    const source = readFileSync(path, 'utf8');
    expect(source.includes(from), `"${from}" is no longer in ${file}`).toBe(true);
    sources.set(path, source.replaceAll(from, to));
  }
  const plugin: Plugin = {
    name: 'sabotage',
    setup: ({ onLoad }) =>
      onLoad({ filter: /\.ts$/ }, ({ path }) =>
        sources.has(path) ? { contents: sources.get(path) ?? '', loader: 'ts' } : undefined,
      ),
  };
  const outfile = packagePath(`node_modules/.cache/sabotage-${by.replaceAll(/\W/g, '-')}.mjs`);
  const entryPoints = [packagePath('test/simulation/main.ts')];
  await build({
    entryPoints,
    outfile,
    plugins: [plugin],
    bundle: true,
    format: 'esm',
    packages: 'external',
    logLevel: 'error',
  });

  const others = FEATURES.filter((feature) => !features.includes(feature));
  const flags = ['--seeds', SEEDS_MAX, '--with', features, '--without', others, '--until', caught].map(String);
  // So few seeds would be over before the optimizing compiler had paid for itself.
  const { stdout } = spawnSync(process.execPath, ['--no-opt', outfile, ...flags], { encoding: 'utf8' });
  expect(stdout).toContain(caught);
});
