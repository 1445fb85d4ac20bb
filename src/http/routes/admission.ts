import { Hono, type MiddlewareHandler } from 'hono';
import { HTTPException } from 'hono/http-exception';
import { encodeBase64 } from 'hono/utils/encode';
import { mutateService } from '../../core/admission/mutate.ts';
import {
  type AdmissionRequest,
  type AdmissionResponse,
  isAbout,
  type PublishedSnapshot,
  ReviewSchema,
} from '../../core/admission/review.ts';
import { judgeService } from '../../core/admission/service.ts';
import { judgeSetting } from '../../core/admission/settings.ts';
import { BALANCER_KINDS, SERVICES } from '../../core/kinds.ts';
import { tokenMatches } from '../../protocol/auth.ts';
import { limitBody } from '../../protocol/body-limit.ts';
import { readBody } from '../body.ts';
import type { Host } from '../host.ts';
import { cachingReader } from '../published.ts';
import { throttledTrigger } from '../trigger.ts';

/** The API server takes objects of up to 3 MiB, and an update carries two. */
const REVIEW_MIB_MAX = 8;

type Judge = (request: AdmissionRequest) => AdmissionResponse | Promise<AdmissionResponse>;

export function admissionRoutes(host: Host): Hono {
  const app = new Hono();
  const trigger = throttledTrigger(host, 'admission');
  const read = cachingReader(host);
  const limit = limitBody(REVIEW_MIB_MAX, 'no API server sends that much');

  function webhook(name: string, judge: Judge): void {
    app.post(`/admission/:token/${name}`, requirePathToken(host), limit, async (context) => {
      const { apiVersion, request } = await readBody(context.req, 'an AdmissionReview', ReviewSchema);
      return context.json({ apiVersion, kind: 'AdmissionReview', response: responseTo(request, await judge(request)) });
    });
  }

  for (const [name, judge] of Object.entries({ validate, mutate: mutateService })) {
    webhook(name, (request) => {
      // First, so that the controller wakes while the API server is still waiting for the answer.
      if (!request.dryRun && BALANCER_KINDS.some((kind) => isAbout(request, kind))) trigger(host.controller);
      return judge(request, { policy: host.policy(), read });
    });
  }
  for (const extension of host.extensions) {
    webhook(extension.name, (request) => {
      const response = extension.judge(request);
      if (extension.isEnabled() && !request.dryRun && !response.denial) trigger(extension.controller);
      return response;
    });
  }
  return app;
}

function validate(request: AdmissionRequest, published: PublishedSnapshot): ReturnType<Judge> {
  return isAbout(request, SERVICES) ? judgeService(request, published) : judgeSetting(request, published);
}

function requirePathToken(host: Host): MiddlewareHandler {
  return async ({ req }, next) => {
    if (await tokenMatches(req.param('token'), host.secret('KITELB_ADMISSION_TOKEN'))) return next();
    throw new HTTPException(401, { message: 'missing or wrong token: the path must hold KITELB_ADMISSION_TOKEN' });
  };
}

function responseTo({ uid }: AdmissionRequest, { denial, warnings = [], patch = [] }: AdmissionResponse): object {
  if (denial) return { uid, allowed: false, status: { code: 422, reason: 'Invalid', message: denial } };
  const encoded = (): string => encodeBase64(new TextEncoder().encode(JSON.stringify(patch)).buffer);
  return {
    uid,
    allowed: true,
    ...(warnings.length > 0 && { warnings }),
    ...(patch.length > 0 && { patchType: 'JSONPatch', patch: encoded() }),
  };
}
