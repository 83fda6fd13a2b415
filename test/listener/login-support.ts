import { execFile, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { onTestFinished, type TestContext } from 'vitest';
import { EXTRA_BIN_DIRS, sharedPostgres } from '../support/postgres.js';
import type { TestService } from '../support/service.js';

/** A psql of at least that version, from the shared server's installation or PGFAN_TEST_EXTRA_POSTGRES. */
export function findPsql(version = 0): string | undefined {
  return [sharedPostgres().binDir, ...EXTRA_BIN_DIRS]
    .map((binDir) => join(binDir, 'psql'))
    .filter(existsSync)
    .find((psql) => Number(/\d+/.exec(String(spawnSync(psql, ['--version']).stdout))?.[0]) >= version);
}

/** Runs one of Postgres's client programs. The test is skipped if it is missing. */
export function program(name: string, { skip }: TestContext) {
  const path = join(sharedPostgres().binDir, name);
  skip(!existsSync(path), `${name} is not installed beside the Postgres server`);
  return (...args: string[]) => promisify(execFile)(path, args);
}

/** What a program printed, errors last. It does not block, since pgfan runs in this process. */
export function output(program: string, ...args: string[]): Promise<string> {
  const env = { PATH: process.env.PATH, LC_ALL: 'C.UTF-8' };
  return new Promise((resolve) =>
    execFile(program, args, { env }, (_, stdout, stderr) => resolve((stdout + stderr).trim())),
  );
}

export function psql(program: string, port: number, conninfo: string, sql: string): Promise<string> {
  return output(program, '-XAtw', '-c', sql, `host=127.0.0.1 port=${port} gssencmode=disable ${conninfo}`);
}

/** A client of `pg` that is closed at the end of the test. */
export async function connectPg(port: number, config: pg.ClientConfig): Promise<pg.Client> {
  const client = new pg.Client({ host: '127.0.0.1', port, user: 'app', database: 'db', ...config });
  client.on('error', () => {});
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

export async function valueOf(client: pg.Client | Promise<pg.Client>, text: string): Promise<unknown> {
  return (await (await client).query({ text, rowMode: 'array' })).rows[0]?.[0];
}

export async function loginCounts({ call }: TestService) {
  const page: string = (await call('GET', '/metrics')).text;
  const read = (name: string) => Number(page.split(`\npgfan_${name} `)[1]?.split('\n')[0]);
  return {
    ok: read('logins_total{result="ok"}'),
    refused: read('logins_total{result="refused"}'),
    abandoned: read('logins_abandoned_total'),
    inFlight: read('logins_in_flight'),
    timed: read('login_duration_seconds_count'),
    clients: read('wire_clients'),
  };
}
