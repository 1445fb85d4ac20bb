import { type Context, Hono } from 'hono';
import { HTTPException } from 'hono/http-exception';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import * as v from 'valibot';
import { requireBearer } from '../../protocol/auth.ts';
import { limitBody } from '../../protocol/body-limit.ts';
import { describeIssues } from '../../protocol/issues.ts';
import type { Log } from '../../protocol/log.ts';
import { NETWORK_PATH, type NetworkReport, type Update, UpdateSchema } from '../protocol/wire.ts';
import { MissingRowError } from './difference.ts';
import { ConflictError, readFence } from './fence.ts';
import type { Northbound } from './northbound.ts';
import { type Ovsdb, TransactionError } from './ovsdb.ts';
import { readBinding } from './survey.ts';

const BODY_MIB_MAX = 64;

export interface ApiParts {
  database: Ovsdb;
  northbound: Northbound;
  /** Nodes have a token of their own, which can change nothing. */
  tokens: { controller: string; node: string };
  log: Log;
}

export function createApi({ database, northbound, tokens, log }: ApiParts): Hono {
  const app = new Hono();

  async function accept(context: Context, apply: (update: Update) => Promise<NetworkReport>): Promise<Response> {
    const update = v.safeParse(v.pipe(v.string(), v.trim(), v.parseJson(), UpdateSchema), await context.req.text());
    if (!update.success) throw new HTTPException(400, { message: describeIssues(update.issues) });
    const report = await apply(update.output);
    const { parts, removed } = update.output;
    log('info', `accepted a ${context.req.method}`, { parts: parts.length, removed: removed.length });
    return context.json(report);
  }

  app.get('/healthz', (context) =>
    readFence(database).then(
      () => context.json({}),
      () => context.json({ err: 'the northbound database cannot be used' }, 503),
    ),
  );

  app.get(`${NETWORK_PATH}/bindings/:part{.+}`, requireBearer('KITELB_NODE_TOKEN', tokens.node), async (context) =>
    context.json({ binding: await readBinding(database, context.req.param('part')) }),
  );

  app.use(
    NETWORK_PATH,
    requireBearer('KITELB_UPDATER_TOKEN', tokens.controller),
    limitBody(BODY_MIB_MAX, 'the cluster has more pods and policies than tenant networks can carry'),
  );
  app.get(NETWORK_PATH, async (context) => context.json(await northbound.report(context.req.query('revision'))));
  app.put(NETWORK_PATH, (context) => accept(context, (update) => northbound.replace(update)));
  app.patch(NETWORK_PATH, (context) => accept(context, (update) => northbound.patch(update)));

  app.notFound((context) => context.json({ err: `no such route; this updater's URL ends in ${NETWORK_PATH}` }, 404));
  app.onError((error, context) => {
    const status = statusOf(error);
    if (status !== 401) log('warn', 'a call failed', { method: context.req.method, status, error: error.message });
    return context.json({ err: error.message }, status);
  });
  return app;
}

function statusOf(error: Error): ContentfulStatusCode {
  if (error instanceof HTTPException) return error.status;
  if (error instanceof ConflictError) return 409;
  return error instanceof MissingRowError || error instanceof TransactionError ? 422 : 503;
}
