import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/connection/connect.js';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import { inspectJournal } from '../../src/gateway/journal/inspect.js';
import { jobsOf } from '../support/jobs.js';
import { createDatabase, queryOnce } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { serve } from '../support/service.js';
import { pgfan } from './support.js';

const SCHEMA = 'My "jobs" x';
const QUOTED = '"My ""jobs"" x"';

async function setUp() {
  const role = `role_${randomBytes(4).toString('hex')}`;
  const db = await createDatabase(`create role ${role} login`);
  const dsn = db.dsn.replace('postgres@', `${role}@`);
  return { db, role, dsn, connections: [{ name: 'db', dsn: db.dsn }] };
}

async function inspect(dsn: string, schema = SCHEMA) {
  const backend = await connect(parseConninfo(dsn), { timeoutMs: 10_000, maxMessageBytes: 1 << 20 });
  onTestFinished(() => backend.close());
  return inspectJournal(backend, schema).catch(({ code, message, fields }) => ({ code, message, ...fields }));
}

test('check reports on the journal in both formats, and does not create it', async () => {
  const { db, role, dsn, connections } = await setUp();
  const file = join(tempFolder(), 'pgfan.json');
  const check = (journalDsn: string, ...flags: string[]) => {
    writeFileSync(file, JSON.stringify({ connections, journal: { dsn: journalDsn } }));
    return pgfan(['check', '--config', file, ...flags]);
  };
  const denied = await check(dsn);
  expect(denied.code).toBe(1);
  expect(denied.stdout).toMatch(
    /journal pgfan +FAILED[^]*may not create the schema[^]*GRANT CREATE ON DATABASE/,
  );

  const gone = await check(dsn.replace('@', ':hunter2@') + '_gone', '--format', 'json');
  expect([gone.code, gone.stdout.includes('hunter2')]).toEqual([1, false]);
  expect(JSON.parse(gone.stdout)).toMatchObject({
    ok: false,
    checks: [
      { name: 'db', kind: 'target', ok: true, tls: 'none' },
      { kind: 'journal', ok: false, error: { code: '3D000', fix: expect.stringContaining('database name') } },
    ],
  });

  await db.query(`grant create on database ${db.name} to ${role}`);
  expect(await check(dsn)).toMatchObject({ code: 0, stdout: expect.stringContaining('ok, to be created') });
  expect(await db.query(`select from pg_namespace where nspname = 'pgfan'`)).toEqual([]);

  await serve({ connections, journal: { dsn } });
  expect(JSON.parse((await check(dsn, '--format', 'json')).stdout)).toMatchObject({
    ok: true,
    checks: [{}, { name: 'journal pgfan', ok: true, format: 1 }],
  });
});

test('the grants that check advises are enough to create a journal, or to use that of another role', async () => {
  const { db, dsn, connections } = await setUp();
  await db.query(`create schema ${QUOTED}`);
  const other = (await setUp()).dsn.replace(/[^/]*$/, db.name);
  for (const [login, grants, format] of [
    [dsn, 1, null],
    [other, 2, 1],
  ] as const) {
    for (let i = 0; i < grants; i++) await db.query(/^Run (.*)\.$/.exec((await inspect(login)).hint)![1]);
    expect(await inspect(login)).toBe(format);
    const jobs = jobsOf(await serve({ connections, journal: { dsn: login, schema: SCHEMA } }));
    const id = await jobs.submit({ sql: 'select 1', queue: { name: 'q', concurrency: 1 } });
    expect(await jobs.results(id)).toMatchObject([{ status: 'ok' }]);
  }
});

test('a journal that cannot be used is named with its cause', async () => {
  const { db, connections } = await setUp();
  await (await serve({ connections, journal: { dsn: db.dsn, schema: SCHEMA } })).close();
  const failure = (text: string) => ({ message: expect.stringContaining(text), hint: expect.any(String) });
  await db.query(`drop table ${QUOTED}.job_notices; create table public.jobs ()`);
  expect(await inspect(db.dsn)).toMatchObject(failure("lacks the journal's job_notices"));
  await db.query(`update ${QUOTED}.format set version = 99`);
  expect(await inspect(db.dsn)).toMatchObject(failure('has format 99'));
  expect(await inspect(db.dsn, 'public')).toMatchObject(failure('names that one needs: jobs'));
  expect(await inspect(db.dsn, 'pg_fan')).toMatchObject(failure('reserves'));

  await db.query(`create database ${db.name}_latin encoding 'LATIN1' locale 'C' template template0`);
  expect(await inspect(`${db.dsn}_latin`)).toMatchObject(failure('needs UTF8'));
  await queryOnce(db.dsn, `alter database ${db.name} set default_transaction_read_only = on`);
  expect(await inspect(db.dsn)).toMatchObject(failure('read-only'));
});
