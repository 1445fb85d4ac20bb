/** Reads a request's JSON within stated limits. */

import type { HonoRequest } from 'hono';
import { HTTPException } from 'hono/http-exception';
import * as v from 'valibot';
import { describeIssues } from '../protocol/issues.ts';
import { messageOf } from '../protocol/log.ts';

/** Far above any real object, and far below what overflows a stack. */
const NESTING_MAX = 256;

/** `what` is what the body should be, as in "an AdmissionReview". */
export async function readBody<Body>(
  request: HonoRequest,
  what: string,
  schema: v.GenericSchema<unknown, Body>,
): Promise<Body> {
  const result = v.safeParse(schema, parseJson(await request.text(), what));
  if (result.success) return result.output;
  throw new HTTPException(400, { message: `the body is not ${what}: ${describeIssues(result.issues)}` });
}

function parseJson(text: string, what: string): unknown {
  let json: unknown;
  try {
    json = JSON.parse(text.replace(/^\uFEFF/, ''));
  } catch (error) {
    throw new HTTPException(400, { message: `the body is not JSON (${messageOf(error)}); send ${what}` });
  }
  if (nestsWithin(json, NESTING_MAX)) return json;
  throw new HTTPException(400, { message: `the body nests deeper than the limit of ${NESTING_MAX} levels` });
}

function nestsWithin(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return true;
  return levels > 0 && Object.values(value).every((inner) => nestsWithin(inner, levels - 1));
}
