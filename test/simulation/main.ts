/** `npm run simulate`. docs/simulation.md has the flags. */

import { once } from 'node:events';
import { parseArgs } from 'node:util';
import { isMainThread, Worker, workerData } from 'node:worker_threads';
import * as v from 'valibot';
import { FEATURES } from './scenario.ts';
import { SimulationError, simulate } from './simulate.ts';

/** Nearly all that a seed allocates dies with it, and costs nothing if it never leaves the young generation. */
const YOUNG_GENERATION_MB = 64;

const PROGRESS_EVERY = 250;

const CountSchema = v.pipe(v.string(), v.digits(), v.transform(Number), v.minValue(1));
const FeaturesSchema = v.pipe(
  v.string(),
  v.transform((text) => text.split(',')),
  v.array(v.picklist(FEATURES)),
);
const FlagsSchema = v.object({
  seed: v.optional(CountSchema),
  from: v.optional(CountSchema, '1'),
  seeds: v.optional(CountSchema, '1000'),
  jobs: v.optional(CountSchema, '1'),
  with: v.optional(FeaturesSchema),
  without: v.optional(FeaturesSchema),
  until: v.optional(v.string()),
});

const options = Object.fromEntries(Object.keys(FlagsSchema.entries).map((name) => [name, { type: 'string' as const }]));
const flags = v.parse(FlagsSchema, parseArgs({ options }).values);
const replaying = flags.seed !== undefined;
const [first, count] = [flags.seed ?? flags.from, replaying ? 1 : flags.seeds];
const overrides = (['with', 'without'] as const)
  .map((name) => (flags[name] ? ` --${name} ${flags[name]}` : ''))
  .join('');

/** The counters that the threads share. */
const [TAKEN, PASSED, FAILED] = [0, 1, 2];

function summary([, passed = 0, failed = 0]: Int32Array): string {
  const { user, system } = process.cpuUsage();
  const costMs = Math.round((user + system) / 1000 / (passed + failed));
  return `${passed} of ${passed + failed} seeds passed, from seed ${first}, in ${costMs} ms of processor time each`;
}

async function work(counters: Int32Array): Promise<void> {
  if (!replaying) Error.stackTraceLimit = 0;
  for (let at = Atomics.add(counters, TAKEN, 1); at < count; at = Atomics.add(counters, TAKEN, 1)) {
    const seed = first + at;
    const result = await simulate(seed, flags).catch((error: SimulationError) => error);
    if (replaying) console.log(result.trace.join('\n'));
    Atomics.add(counters, result instanceof SimulationError ? FAILED : PASSED, 1);
    if ((at + 1) % PROGRESS_EVERY === 0 && at + 1 < count) console.log(summary(counters));
    if (!(result instanceof SimulationError)) continue;
    console.log(`seed ${seed}: ${replaying ? (result.cause as Error).stack : result.message}`);
    if (!replaying) console.log(`Replay it with: npm run simulate -- --seed ${seed}${overrides}`);
    if (flags.until && result.message.includes(flags.until)) Atomics.store(counters, TAKEN, count);
  }
}

if (isMainThread) {
  const counters = new Int32Array(new SharedArrayBuffer(12));
  const resourceLimits = { maxYoungGenerationSizeMb: YOUNG_GENERATION_MB };
  const settings = { argv: process.argv.slice(2), workerData: counters, resourceLimits };
  const threads = Array.from({ length: flags.jobs }, () => new Worker(new URL(import.meta.url), settings));
  await Promise.all(threads.map((thread) => once(thread, 'exit')));
  console.log(summary(counters));
  process.exitCode = counters[PASSED] === count ? 0 : 1;
} else await work(workerData);
