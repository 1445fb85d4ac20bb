import { Hono } from 'hono';
import { HTTPException } from 'hono/http-exception';
import * as v from 'valibot';
import { readAuditEvent } from '../../core/audit.ts';
import { BALANCER_KINDS } from '../../core/kinds.ts';
import { limitBody } from '../../protocol/body-limit.ts';
import { readBody } from '../body.ts';
import { guard } from '../guard.ts';
import { enabledExtensions, type Host } from '../host.ts';
import { throttledTrigger } from '../trigger.ts';

const BATCH_MIB_MAX = 16;

const EventListSchema = v.object({
  kind: v.optional(v.literal('EventList')),
  items: v.nullable(v.array(v.unknown()), []),
});

export function auditRoutes(host: Host): Hono {
  const trigger = throttledTrigger(host, 'audit');
  const limit = limitBody(BATCH_MIB_MAX, "lower the API server's --audit-webhook-batch-max-size", () => {
    // A batch too large to read still shows that much has happened.
    for (const { controller } of [host, ...enabledExtensions(host)]) trigger(controller);
  });

  return new Hono().post('/audit', guard(host, 'KITELB_AUDIT_TOKEN'), limit, async (context) => {
    const { items } = await readBody(context.req, 'an audit EventList', EventListSchema);
    for (const { isTriggeredBy, controller } of enabledExtensions(host)) {
      if (items.some(isTriggeredBy)) trigger(controller);
    }
    const relevant = items.map((item) => readAuditEvent(item, BALANCER_KINDS)).filter((reading) => reading.relevant);

    if (relevant.length > 0 && host.policy().detached) {
      // Nothing would repair a lost event, so the API server hears of success only once the batch is stored.
      const observations = relevant.flatMap((reading) => reading.observations);
      const problem = await host.controller.trigger('audit', observations);
      if (problem) throw new HTTPException(503, { message: problem.message });
    } else if (relevant.length > 0) {
      trigger(host.controller);
    }
    return context.json({ received: items.length, relevant: relevant.length });
  });
}
