import { once } from 'node:events';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';
import { spawnPgfan } from '../support/process.js';

/** Starts the command without the PGFAN_ variables of whoever runs the tests. */
export function start(args: string[], env: Record<string, string> = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('PGFAN_'));
  return spawnPgfan(args, { env: { ...Object.fromEntries(inherited), ...env } });
}

export function pgfan(args: string[], env?: Record<string, string>) {
  return start(args, env).exited;
}

/** Sleeps everywhere but in the database `name`. */
export function sleepUnlessIn(name: string): string {
  return `select pg_sleep(case current_database() when '${name}' then 0 else 600 end)`;
}

const SCREEN =
  'for (const s of [process.stdout, process.stderr]) Object.assign(s, { isTTY: true, columns: 100 })';

/** The variables that make the command take its pipes for a terminal. */
export const ON_SCREEN = {
  NODE_OPTIONS: `--import data:text/javascript,${encodeURIComponent(SCREEN)}`,
  NO_COLOR: '1',
  TERM: 'xterm',
};

/** An HTTP proxy that records paths, and answers by itself where `refusal` gives a status. */
export async function proxyTo(url: string, refusal: (path: string) => number | undefined) {
  const paths: string[] = [];
  const server = createServer((incoming, outgoing) => {
    const { method, headers, url: path = '' } = incoming;
    paths.push(path);
    const status = refusal(path);
    if (status) return void outgoing.writeHead(status).end();
    const forwarded = request(url + path, { method, headers }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode!, answer.headers)),
    );
    incoming.pipe(forwarded.on('error', () => outgoing.destroy()));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => server.close().closeAllConnections();
  onTestFinished(close);
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, paths, close };
}
