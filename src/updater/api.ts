import { Hono } from 'hono';
import { HTTPException } from 'hono/http-exception';
import * as v from 'valibot';
import { requireBearer, type Secret } from '../protocol/auth.ts';
import { limitBody } from '../protocol/body-limit.ts';
import type { UpdaterReport } from '../protocol/whole-state.ts';
import type { Change } from './changes.ts';
import type { Metrics } from './metrics.ts';
import { whyDown, whyIncomplete } from './readiness.ts';
import type { Reporter, ReportParts } from './report.ts';
import { BODY_MIB_MAX, clusterNamedIn, deleteChange, jsonBody, parse, postChange, putChange } from './requests.ts';
import { claimsOf, type State } from './state.ts';

export const API_PATH = '/api/v1/lb';
const REJECTIONS_LOGGED_MAX = 10;
const WAIT_SECONDS_MAX = 300;

const CountSchema = v.pipe(v.string(), v.digits('must be a whole number'), v.transform(Number));
const QuerySchema = v.object({
  cluster: v.optional(v.string()),
  revision: v.optional(v.string()),
  schema: v.optional(CountSchema, '1'),
  digest: v.optional(v.string()),
  waitSeconds: v.optional(CountSchema, '0'),
  traffic: v.optional(v.string()),
});
type Query = v.InferOutput<typeof QuerySchema>;

export interface ApiParts extends ReportParts {
  reporter: Reporter;
  metrics: Metrics;
  /** `false` lets everybody in. */
  token: Secret | false;
}

export function createApi(parts: ApiParts): Hono {
  const { updater, reporter, metrics, token, log } = parts;
  const { driver } = parts.balancer;
  const app = new Hono({ strict: false });

  /** The report, once its digest is another than the caller's or the caller's time is up. */
  async function awaitReport(query: Query, hungUp: AbortSignal): Promise<UpdaterReport> {
    const deadline = performance.now() + Math.min(query.waitSeconds, WAIT_SECONDS_MAX) * 1000;
    for (;;) {
      // A balancer that has just died is back before a controller could do anything about it.
      const down = updater.fault !== undefined || driver.isFrozen?.() ? whyDown(driver, updater.fault) : undefined;
      if (down !== undefined) throw new HTTPException(503, { message: down });
      const report = reporter.report(query);
      const waitMs = deadline - performance.now();
      if (report.digest !== query.digest || waitMs <= 0 || hungUp.aborted || reporter.isClosed) return report;
      await reporter.nextChange(waitMs);
    }
  }

  async function accept(change: Change): Promise<State> {
    const outcome = await updater.submit(change).finally(metrics.changeSeconds.startTimer());
    if (outcome.kind === 'accepted') return outcome.state;
    throw new HTTPException(outcome.kind === 'conflict' ? 409 : 422, { message: outcome.message });
  }

  app.get('/healthz', (context) => {
    const err =
      (driver.isRunning() ? whyDown(driver) : 'the balancer is not running') ??
      (updater.isHung ? 'the updater has stopped applying changes' : undefined) ??
      (context.req.query('listeners') === undefined ? undefined : whyIncomplete(updater));
    return err === undefined ? context.json({}) : context.json({ err }, 503);
  });

  app.use(API_PATH, async (context, next) => {
    await next();
    metrics.requests.inc({ method: context.req.method, code: context.res.status });
  });
  if (token !== false) app.use(requireBearer('KITELB_UPDATER_TOKEN', token));
  app.on(['PUT', 'POST', 'DELETE'], '*', limitBody(BODY_MIB_MAX, 'spread the Services over more updaters'));

  app.get(API_PATH, async (context) => {
    const query = parse(QuerySchema, context.req.query());
    if (query.cluster !== undefined) metrics.sawController(updater.state, query.cluster);
    const report = await awaitReport(query, context.req.raw.signal);
    if (report.cluster !== undefined && query.traffic === 'true') {
      const own = [...(await reporter.traffic())].filter(([{ cluster }]) => cluster?.id === query.cluster);
      report.cluster.traffic = Object.fromEntries(own.map(([{ source }, total]) => [source.name, total]));
    }
    return context.json(report);
  });

  app.put(API_PATH, async (context) => {
    const { schema } = parse(QuerySchema, context.req.query());
    const change = putChange(await jsonBody(context.req));
    const { cluster, controller, listeners } = change.put;
    const state = await accept(change);
    const report = reporter.report({ cluster: cluster.id, revision: change.nextRevision, schema }, state);
    const refused = report.cluster?.refused.slice(0, REJECTIONS_LOGGED_MAX) ?? [];
    metrics.sawController(state, cluster.id);
    const fields = { cluster: cluster.name, controller, listeners: listeners.length, refused };
    log(refused.length > 0 ? 'warn' : 'info', 'accepted a PUT', fields);
    return context.json(report);
  });

  app.post(API_PATH, async (context) => {
    const change = await postChange(await jsonBody(context.req));
    await accept(change);
    log('info', 'accepted a POST', { name: change.posted.name, port: change.posted.port });
    return context.json({});
  });

  app.delete(API_PATH, async (context) => {
    const change = deleteChange(await jsonBody(context.req));
    await accept(change);
    log('info', 'accepted a DELETE', { name: change.name });
    return context.json({});
  });

  app.post(`${API_PATH}/return-to-paperlb`, async (context) => {
    const record = clusterNamedIn(await jsonBody(context.req), updater.state);
    const before = new Set(updater.state.posted.map(({ name }) => name));
    const { posted } = await accept({ kind: 'return', clusterId: record.id });
    const kept = posted.map(({ name }) => name).filter((name) => !before.has(name));
    const closed = claimsOf(record).flatMap(({ name }) => (kept.includes(name) ? [] : [name]));
    log('warn', 'returned a cluster to PaperLB', { cluster: record.name, kept: kept.length, closed });
    return context.json({ kept, closed });
  });

  app.all(API_PATH, (context) =>
    context.json({ err: 'use GET, PUT, POST or DELETE' }, 405, { Allow: 'GET, PUT, POST, DELETE' }),
  );

  app.get('/metrics', async (context) =>
    context.body(await metrics.render(parts, reporter), 200, { 'Content-Type': metrics.contentType }),
  );

  app.notFound((context) => context.json({ err: `no such route; the updater's URL ends in ${API_PATH}` }, 404));
  app.onError((error, context) => {
    const status = error instanceof HTTPException ? error.status : 500;
    // Anybody can cause a 401, and must not be able to fill the disk with it.
    if (status !== 401) log('warn', 'a call failed', { method: context.req.method, status, error: error.message });
    return context.json({ err: error.message }, status);
  });
  return app;
}
