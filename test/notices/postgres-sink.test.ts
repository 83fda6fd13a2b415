import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import pg from 'pg';
import { expect, it, onTestFinished } from 'vitest';
import { SetupError } from '../../src/errors.js';
import { Severity } from '../../src/wire/notice-fields.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { fixture, KB, MB, raise, raiseMany, range, startPipeline, until } from './support.js';

const TABLE_V1 = readFileSync(fixture('table-v1.sql'), 'utf8');
const tableSink = (dsn: string, table = 'pgfan_notices') => ({ name: 'table', type: 'postgres', dsn, table });

async function messagesIn(database, table = 'pgfan_notices') {
  return (await database.query(`select message from ${table} order by id`)).map(({ message }) => message);
}

/** A proxy to the shared server that can refuse connections, or lose the answer to the next COMMIT. */
async function startProxy(database: string) {
  const { host, port } = sharedPostgres();
  const proxy = { dsn: '', isDown: false, losesCommit: false };
  const server = createServer((client) => {
    if (proxy.isDown) return void client.destroy();
    const upstream = connect(port, host);
    for (const socket of [client, upstream]) socket.on('error', () => {});
    client.pipe(upstream);
    upstream.on('end', () => client.end());
    upstream.on('data', (data) => {
      if (!proxy.losesCommit || !data.includes('COMMIT')) return void client.write(data);
      proxy.losesCommit = false;
      for (const socket of [client, upstream]) socket.destroy();
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  proxy.dsn = `postgres://postgres@127.0.0.1:${(server.address() as any).port}/${database}?sslmode=disable`;
  return proxy;
}

it('creates a table with a quoted name, and stores every field as text', async () => {
  const database = await createDatabase('create schema "Logs"');
  const table = '"Logs"."a.b""; drop table x"';
  const { openLogger, drained } = await startPipeline([
    tableSink(database.dsn, 'Logs."a.b""; drop table x"'),
  ]);
  const message = "tab\t\\N\n\\.\r\n'); 世界";
  const more = {
    D: 'd',
    H: '',
    W: 'w',
    s: 's',
    t: 't',
    c: 'c',
    d: 'int4',
    n: 'n',
    F: 'f.c',
    L: '7',
    R: 'r',
    q: 'sql',
  };
  raise(
    openLogger('eu1', { queryId: 'q1', label: 'a\0b', verbosity: 'verbose' }),
    message,
    Severity.warning,
    more,
  );
  raiseMany(openLogger(), 3000, 200);
  await drained();

  const [first, second] = await database.query(`select * from ${table} order by id limit 2`);
  expect(first).toEqual({
    ...{
      id: '1',
      time: expect.any(Date),
      target: 'eu1',
      query_id: 'q1',
      label: 'a\\u{0}b',
      severity: 'WARNING',
    },
    ...{ code: '00000', message, detail: 'd', hint: '', context: 'w', schema_name: 's', table_name: 't' },
    ...{
      column_name: 'c',
      data_type: 'int4',
      constraint_name: 'n',
      file: 'f.c',
      line: 7,
      routine: 'r',
      dropped: null,
    },
  });
  expect(Math.abs(first.time - Date.now())).toBeLessThan(60_000);
  expect(second).toMatchObject({ query_id: null, detail: null });
  expect((await messagesIn(database, table)).slice(1).map((text) => parseInt(text))).toEqual(range(3000));
  expect(await database.query('select obj_description($1::regclass) as comment', [table])).toEqual([
    { comment: 'pgfan notices, format 1' },
  ]);
});

it('writes to a table of format 1, and makes it again if it is dropped', async () => {
  const database = await createDatabase(TABLE_V1);
  const { openLogger, drained } = await startPipeline([tableSink(database.dsn)]);
  raise(openLogger(), 'old table');
  await drained();
  expect(await messagesIn(database)).toEqual(['old table']);
  await database.query('drop table pgfan_notices');
  raise(openLogger(), 'new table');
  await drained();
  expect(await messagesIn(database)).toEqual(['new table']);
});

it('leaves a table of a newer format alone', async () => {
  const database = await createDatabase(TABLE_V1.replace('format 1', 'format 2'));
  const { openLogger, logsMatching } = await startPipeline([tableSink(database.dsn)]);
  raise(openLogger(), 'kept back');
  await until(() =>
    expect(logsMatching(/fails/)).toMatchObject([{ cause: expect.stringContaining('newer pgfan') }]),
  );
  expect(await messagesIn(database)).toEqual([]);
});

it('is refused for a bad DSN or table name, without showing the password', async () => {
  const badDsn = await startPipeline([tableSink('password=hunter2 sslmode=maybe')]).catch((error) => error);
  expect(badDsn).toBeInstanceOf(SetupError);
  expect(badDsn.message).toMatch(/sink "table".*sslmode/);
  expect(badDsn.message).not.toContain('hunter2');
  const { dsn } = await createDatabase();
  await expect(startPipeline([tableSink(dsn, 'a.b.c')])).rejects.toThrow(/"a.b.c" is not a name/);
  await expect(startPipeline([tableSink(dsn, 'n'.repeat(64))])).rejects.toThrow(/over 63 bytes/);
});

it('starts while the database is down, and repeats a batch whose COMMIT went unanswered', async () => {
  const database = await createDatabase();
  const proxy = await startProxy(database.name);
  proxy.isDown = true;
  const { openLogger, sink, logsMatching, drained } = await startPipeline([tableSink(proxy.dsn)]);
  raise(openLogger(), 'early');
  await until(() => expect(logsMatching(/fails/)).toHaveLength(1));
  proxy.isDown = false;
  await drained();

  proxy.losesCommit = true;
  raise(openLogger(), 'in doubt');
  await drained();
  expect(await messagesIn(database)).toEqual(['early', 'in doubt', 'in doubt']);
  expect(sink()).toMatchObject({ written: 2, dropped: 0 });
});

it('stores gaps as rows after a lock has stalled it', async () => {
  const database = await createDatabase(TABLE_V1);
  const locker = new pg.Client(database.dsn);
  await locker.connect();
  await locker.query('begin; lock table pgfan_notices');
  const { openLogger, sink } = await startPipeline([tableSink(database.dsn)], { bufferBytes: MB });
  raiseMany(openLogger(), 2000, KB);
  await locker.end();
  const sql = 'select count(severity)::int as written, sum(dropped)::int as dropped from pgfan_notices';
  await until(async () =>
    expect(await database.query(sql)).toEqual([{ written: 2000 - sink().dropped, dropped: sink().dropped }]),
  );
});

it('spells out the characters that a database cannot hold, and only those', async () => {
  const admin = await createDatabase();
  const name = `${admin.name}_latin1`;
  await admin.query(`create database ${name} encoding 'LATIN1' locale 'C' template template0`);
  const dsn = admin.dsn.replace(admin.name, name);
  const { openLogger, drained } = await startPipeline([tableSink(dsn)]);
  raise(openLogger(), 'naïve 世 🐘');
  await drained();
  const client = new pg.Client({ connectionString: dsn, client_encoding: 'UTF8' } as any);
  await client.connect();
  const { rows } = await client.query("select convert_to(message, 'UTF8') as message from pgfan_notices");
  await client.end();
  expect(rows[0].message.toString()).toBe('naïve \\u{4e16} \\u{1f418}');
});

it('drops only the rows that the table refuses, and leaves a gap for each', async () => {
  const database = await createDatabase(
    `${TABLE_V1}; alter table pgfan_notices add check (message !~ '^(7|40) ')`,
  );
  const { openLogger, sink, logsMatching, drained } = await startPipeline([tableSink(database.dsn)]);
  raiseMany(openLogger(), 100);
  await drained();
  const gap = 'notices dropped: the sink refused them';
  expect(await messagesIn(database)).toEqual(
    range(100).map((number) => ([7, 40].includes(number) ? gap : `${number} `)),
  );
  expect(sink()).toMatchObject({ written: 98, dropped: 2, healthy: true });
  expect(logsMatching(/refused a line/)).toHaveLength(1);
});
