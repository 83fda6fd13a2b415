// The shipped configurations of HAProxy, in front of two real replicas.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { freePort } from '../../src/local-postgres/free-port.js';
import { apiAt } from '../support/api.js';
import { createDatabase } from '../support/postgres.js';
import { serveProcess, tempFolder } from '../support/process.js';
import { findProgram, projectFile } from '../support/programs.js';
import { eventually } from '../support/service.js';

export const HAPROXY = findProgram('haproxy');

export async function startHaproxy(args: string[], env: Record<string, string>, pathPrefix = '') {
  const listen = `127.0.0.1:${await freePort()}`;
  const haproxy = spawn(HAPROXY!, ['-db', '-dW', ...args], { env: { ...env, PGFAN_LISTEN: listen } });
  let log = '';
  for (const output of [haproxy.stdout, haproxy.stderr])
    output.setEncoding('utf8').on('data', (text) => (log += text));
  const exited = once(haproxy, 'close');
  onTestFinished(async () => void (haproxy.kill('SIGKILL'), await exited));

  const api = apiAt(`http://${listen}${pathPrefix}`);
  await eventually(async () => {
    const answer = await api.call('GET', '/readyz').catch(() => undefined);
    expect(answer?.status, log).toBe(200);
  });
  return {
    ...api,
    /** Waits until HAProxy has marked a `backend/server` down. */
    markedDown: (server: string) => eventually(() => expect(log).toContain(`Server ${server} is DOWN`)),
    markedUp: (server: string) => eventually(() => expect(log).toContain(`Server ${server} is UP`)),
  };
}

/** `settingsOf` adds to the settings of the replica with that instance name. */
export async function startBalanced(file = 'haproxy.cfg', settingsOf?: (instance: string) => object) {
  const database = await createDatabase('create table writes (n int)');
  const replica = (instance: string) =>
    serveProcess({ instance, connections: [{ name: 'main', dsn: database.dsn }], ...settingsOf?.(instance) });
  const [a, b] = await Promise.all([replica('a'), replica('b')]);

  // In place of the distribution's own file, which is loaded first.
  const base = join(tempFolder(), 'base.cfg');
  writeFileSync(base, 'global\n  maxconn 200\n  log stderr format raw daemon notice\n');
  const haproxy = await startHaproxy(['-f', base, '-f', projectFile(`deploy/${file}`)], {
    PGFAN_REPLICA_A: new URL(a.url).host,
    PGFAN_REPLICA_B: new URL(b.url).host,
  });
  return {
    ...haproxy,
    a,
    b,
    database,
    /** Waits until this many statements sleep on the server. */
    sleepers: (count: number) =>
      eventually(async () => {
        const sql = `select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'`;
        expect(await database.query(sql)).toHaveLength(count);
      }),
  };
}
