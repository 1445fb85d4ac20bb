import type { MiddlewareHandler } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { HTTPException } from 'hono/http-exception';

/** Answers 413 to a larger body. */
export function limitBody(mebibytes: number, remedy: string, onRejection?: () => void): MiddlewareHandler {
  const maxSize = mebibytes * 2 ** 20;
  const count = bodyLimit({
    maxSize,
    onError() {
      onRejection?.();
      throw new HTTPException(413, { message: `the body is over the limit of ${mebibytes} MiB; ${remedy}` });
    },
  });
  return (context, next) => {
    // hono opens the body as a web stream before it reads these, which on Node costs more than the rest of the request.
    const fits = Number(context.req.header('content-length')) <= maxSize && !context.req.header('transfer-encoding');
    return fits ? next() : count(context, next);
  };
}
