import type { MiddlewareHandler } from 'hono';
import { HTTPException } from 'hono/http-exception';
import { timingSafeEqual } from 'hono/utils/buffer';

/** As a function, it is asked at each request, and so can change while the server runs. */
export type Secret = string | (() => Promise<string>);

/** A secret may hold several tokens between commas, so that one can be rotated without a gap. */
export function tokensIn(secret: string | undefined): string[] {
  return (secret ?? '').split(/[\s,]+/).filter((token) => token !== '');
}

/** Compares in constant time. A missing secret matches nothing. */
export async function tokenMatches(presented: string | undefined, secret: string | undefined): Promise<boolean> {
  if (presented === undefined) return false;
  // It compares the texts themselves in constant time too. Its own hash would wait for a thread of the pool.
  const matches = await Promise.all(tokensIn(secret).map((token) => timingSafeEqual(token, presented, String)));
  return matches.includes(true);
}

export function bearerToken(authorization: string | undefined): string | undefined {
  return /^Bearer +(\S+) *$/i.exec(authorization ?? '')?.[1];
}

/** Answers 401 unless the request bears a token of the secret, which the message calls `name`. */
export function requireBearer(name: string, secret: Secret | undefined): MiddlewareHandler {
  return async (context, next) => {
    const current = typeof secret === 'function' ? await secret() : secret;
    if (await tokenMatches(bearerToken(context.req.header('authorization')), current)) return next();
    context.header('WWW-Authenticate', 'Bearer');
    throw new HTTPException(401, { message: `missing or wrong token: send "Authorization: Bearer <${name}>"` });
  };
}
