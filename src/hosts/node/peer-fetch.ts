import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import tls from 'node:tls';
import type { Fetch, FetchRequest } from '../../runtime/upstream.ts';
import { bearerHeader } from '../variables.ts';
import { fetchVia } from './fetch.ts';

/** The timeout is below the 5 s after which a Node server drops an idle connection. */
const KEEP_ALIVE = { keepAlive: true, timeout: 4000 };

export interface PeerCredentials {
  token: string | undefined;
  /** Certificates as PEM, which are trusted beside the public CAs. They need not be roots. */
  trustBundle: string;
}

/** For calls to kitelb's other parts. `credentials` is asked just before each goes out, and may refuse by throwing. */
export function peerFetch(credentials: (request: FetchRequest) => PeerCredentials): Fetch {
  const plain = new http.Agent(KEEP_ALIVE);
  let secure: { trustBundle: string; agent: https.Agent } | undefined;

  function secureAgent(trustBundle: string): https.Agent {
    if (secure?.trustBundle !== trustBundle) {
      const secureContext = tls.createSecureContext({
        ca: [...defaultAuthorities(), trustBundle],
        allowPartialTrustChain: true,
      });
      secure = { trustBundle, agent: new https.Agent({ ...KEEP_ALIVE, secureContext }) };
    }
    return secure.agent;
  }

  return async (target, request) => {
    const { token, trustBundle } = credentials(request);
    const url = new URL(target);
    const agent = url.protocol === 'https:' ? secureAgent(trustBundle) : plain;
    return fetchVia({ url, agent, headers: bearerHeader(token) }, request);
  };
}

/** Naming one CA turns all of these off. */
function defaultAuthorities(): string[] {
  const { NODE_EXTRA_CA_CERTS: extra } = process.env;
  return [...tls.rootCertificates, ...(extra ? [readFileSync(extra, 'utf8')] : [])];
}
