// Serves the web console's built files. Every URL here is relative, so that a proxy may add a path prefix.
import { readdir, readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, extname, join } from 'node:path';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import type { FastifyReply, FastifyRequest } from 'fastify';
import Negotiator from 'negotiator';
import { Refusal } from '../../errors.js';
import type { FastifyApp } from '../route.js';

const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'self'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join('; ');

const SECURITY_HEADERS = {
  'content-security-policy': CONTENT_SECURITY_POLICY,
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'same-origin',
};

const MEDIA_TYPES: Record<string, string> = {
  '.js': 'text/javascript; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.svg': 'image/svg+xml',
};

interface Bundle {
  page: string;
  /** By their paths under /console/. */
  files: Map<string, { plain: Buffer; gzipped: Buffer }>;
}

/** Call this before the access control is added, since a browser comes without a token. */
export function redirectBrowsers(app: FastifyApp): void {
  app.addHook('onRequest', ({ url, method, headers }, reply, done) => {
    const isRoot = url === '/' || url.startsWith('/?');
    if (!isRoot || method !== 'GET' || !headers.accept?.includes('text/html')) return done();
    void reply.header('vary', 'accept').redirect('console');
  });
}

export function consoleRoutes(app: FastifyApp): void {
  let bundle: Promise<Bundle> | undefined;

  async function handler(request: FastifyRequest, reply: FastifyReply): Promise<FastifyReply> {
    const { page, files } = await (bundle ??= readBundle().catch((error: unknown) => {
      bundle = undefined;
      throw error;
    }));
    const path = request.url.split('?')[0]!;
    const name = path.slice('/console/'.length);
    const file = files.get(name);
    const isAsset = name.startsWith('assets/');
    if (isAsset && !file) throw new Refusal('not_found', `the console has no file ${name}`);

    // An asset's name holds a hash of its content.
    const caching = isAsset ? 'public, max-age=31536000, immutable' : 'no-cache';
    void reply.headers({ ...SECURITY_HEADERS, 'cache-control': caching });
    if (!file) return reply.type('text/html; charset=utf-8').send(pageAt(path, page));
    void reply
      .type(MEDIA_TYPES[extname(name)] ?? 'text/plain; charset=utf-8')
      .header('vary', 'accept-encoding');
    if (!new Negotiator(request.raw).encoding(['gzip'])) return reply.send(file.plain);
    return reply.header('content-encoding', 'gzip').send(file.gzipped);
  }

  for (const url of ['/console', '/console/*']) app.get(url, { config: { needsNoToken: true } }, handler);
}

/** Every view has the same page, whose base leads from the view's path back to /console/. */
function pageAt(path: string, page: string): string {
  const depth = path.split('/').length - 2;
  return page.replace('<head>', `<head><base href="${'../'.repeat(depth)}console/">`);
}

async function readBundle(): Promise<Bundle> {
  const pageFile = findPage();
  const folder = dirname(pageFile);
  const assets = (await readdir(join(folder, 'assets'))).map((name) => `assets/${name}`);
  const files: Bundle['files'] = new Map();
  for (const name of [...assets, 'licenses.txt']) {
    const plain = await readFile(join(folder, name));
    files.set(name, { plain, gzipped: await promisify(gzip)(plain) });
  }
  return { page: await readFile(pageFile, 'utf8'), files };
}

function findPage(): string {
  try {
    return createRequire(import.meta.url).resolve('#console/index.html');
  } catch {
    throw new Refusal('not_found', 'the console has not been built; run `npm run build`');
  }
}
