// Decides who is calling, before anything else looks at a request.
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { hostname } from 'node:os';
import type { FastifyInstance } from 'fastify';
import { isLoopback } from '../config/auth.js';
import type { AuthConfig, HttpConfig } from '../config/types.js';
import { Refusal } from '../errors.js';
import { ANYONE, type Caller } from '../gateway/caller.js';

declare module 'fastify' {
  interface FastifyRequest {
    caller: Caller;
  }
  interface FastifyContextConfig {
    /** Where tokens are set, such a route has no `caller`. */
    needsNoToken?: boolean;
  }
}

const digestOf = (token: string): Buffer => createHash('sha256').update(token).digest();

export class AccessControl {
  private tokens: { digest: Buffer; caller: Caller }[] = [];
  private readonly ownNames: Set<string>;
  private readonly onLoopback: boolean;
  private lastOwnHost: string | undefined;

  constructor(http: HttpConfig, auth: AuthConfig) {
    this.onLoopback = isLoopback(http.host);
    const names = [http.host, ...http.allowedHosts, ...(this.onLoopback ? [] : [hostname()])];
    this.ownNames = new Set(names.map((name) => name.toLowerCase()));
    this.configure(auth);
  }

  configure(auth: AuthConfig): void {
    this.tokens = auth.tokens.map(({ token, ...caller }) => ({ digest: digestOf(token), caller }));
  }

  protect(app: FastifyInstance): void {
    app.decorateRequest('caller');
    app.addHook('onRequest', (request, _reply, done) => {
      const { headers } = request;
      if (this.tokens.length > 0 && request.routeOptions.config.needsNoToken) return done();
      const caller = this.identify(headers);
      if (caller instanceof Refusal) return done(caller);
      request.caller = caller;
      done();
    });
  }

  /** A long-lived request must call this again, since a reload may have changed their token. */
  identify(headers: IncomingHttpHeaders): Caller | Refusal {
    if (this.tokens.length === 0) return this.refuseWebPages(headers) ?? ANYONE;
    const token = /^Bearer +(\S+) *$/i.exec(headers.authorization ?? '')?.[1];
    if (token === undefined)
      return new Refusal('unauthorized', 'send a token, as "Authorization: Bearer TOKEN"');
    // Digests have one length, and every token is compared, so the time taken tells nothing.
    const digest = digestOf(token);
    const [match] = this.tokens.filter((known) => timingSafeEqual(known.digest, digest));
    return match?.caller ?? new Refusal('unauthorized', 'the token is not valid');
  }

  /** Stops cross-site requests, which the Origin header shows, and DNS rebinding, which the Host header shows. */
  private refuseWebPages({ host, origin }: IncomingHttpHeaders): Refusal | undefined {
    if (host !== undefined && host !== this.lastOwnHost) {
      if (!this.isOwnHost(host)) {
        return new Refusal(
          'foreign_origin',
          'the Host header is not a name of this gateway; add it to http.allowedHosts, or use tokens',
        );
      }
      this.lastOwnHost = host;
    }
    if (origin === undefined || origin.replace(/^https?:\/\//, '') === host) return undefined;
    return new Refusal(
      'foreign_origin',
      'without tokens, requests from a web page of another Origin are refused',
    );
  }

  private isOwnHost(header: string): boolean {
    const [, bracketed, plain] = /^(?:\[([^\]]+)\]|([^:]+))(?::\d*)?$/.exec(header.toLowerCase()) ?? [];
    const name = bracketed ?? plain ?? '';
    return isLoopback(name) || this.ownNames.has(name) || (!this.onLoopback && isIP(name) > 0);
  }
}
