// A group whose databases differ in their settings and their types.
import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { jdbc } from '../support/jdbc.js';
import { createDatabase, sharedPostgres, startPostgres } from '../support/postgres.js';
import { serve, serveForFile } from '../support/service.js';
import { errorOf, frame, int32, rowsOf, send, WireClient, type Reply } from '../support/wire-client.js';
import { findPsql, psql } from './login-support.js';

const setup = (more: string) => `create type mood as enum ('calm', 'busy');
  create type pair as (n int, mood mood); create type plain as (n int);
  create table prices (amount numeric(10,2), label varchar(20), at timestamp(3), id int);
  insert into prices values (1.5, 'x', '2020-01-01', 1); ${more}`;
const a = await createDatabase(
  setup(`create table drift (amount numeric(10,2), label varchar(20)); create domain weight as int;
    create table parcel as select 7::int as kg`),
);
const b = await createDatabase(
  setup(`create table drift (amount numeric(12,4), label varchar(20)); create domain weight as real;
    create table parcel as select 7::real as kg`),
);
await b.query(
  Object.entries({
    intervalstyle: 'sql_standard',
    datestyle: 'SQL, DMY',
    timezone: 'Asia/Tokyo',
    timezone_abbreviations: 'India',
    standard_conforming_strings: 'off',
    bytea_output: 'escape',
    extra_float_digits: '-3',
    array_nulls: 'off',
    client_encoding: 'LATIN1',
  })
    .map(([name, value]) => `alter database ${b.name} set ${name} = '${value}'`)
    .join(';'),
);
const connections = [
  { name: 'a', dsn: a.dsn, groups: ['shards'] },
  { name: 'b', dsn: b.dsn, groups: ['shards'] },
];
const wire = { port: 0, auth: 'trust' };
const port = (await serveForFile({ connections, wire })).service.wirePort!;
const login = (parameters = {}) => WireClient.login(port, 'shards', parameters);
const loginDirectly = (parameters = {}) => WireClient.login(sharedPostgres().port, a.name, parameters);
const slowOn = ({ name }: { name: string }) =>
  `(select pg_sleep(case current_database() when '${name}' then 0.1 else 0 end)) as pause`;
const describeStatement = (sql: string, name = '') => [
  send.parse(name, sql),
  send.describe('S', name),
  send.sync,
];

/** Each column's OID, length and modifier. */
function columnsOf(replies: Reply[]): number[][] {
  const { body } = replies.find(({ type }) => type === 'T')!;
  let at = 2;
  return Array.from({ length: body.readUInt16BE() }, () => {
    at = body.indexOf(0, at) + 19;
    return [body.readUInt32BE(at - 12), body.readInt16BE(at - 8), body.readInt32BE(at - 6)];
  });
}

describe('format settings', () => {
  const VALUES = String.raw`select -interval '3 days 4 hours', interval '-1 2:03:04', '01/02/2025'::date,
    '2025-01-01 00:00'::timestamptz, extract(epoch from '2025-01-01 00:00 IST'::timestamptz), 'a\\b',
    decode('00ff', 'hex'), 1 / 3::float8, '{NULL}'::text[], 'é'`;
  const REPORTED = [
    'DateStyle',
    'IntervalStyle',
    'TimeZone',
    'standard_conforming_strings',
    'is_superuser',
    'application_name',
  ];

  async function expectSame(group: WireClient, direct: WireClient, step: string) {
    const told = ({ parameters }: WireClient) => REPORTED.map((name) => parameters[name]);
    expect(told(group), step).toEqual(told(direct));
    const [row] = await direct.rows(VALUES);
    expect((await group.rows(VALUES)).sort(), step).toEqual([
      [...row!, 'a'],
      [...row!, 'b'],
    ]);
  }

  test.each([
    {},
    { DateStyle: 'german', TimeZone: 'america/lima', bytea_output: 'escape' },
    { options: '-c intervalstyle=iso_8601 -c standard_conforming_strings=off -c extra_float_digits=0' },
  ])('every target reads and writes as the client is told, from %j on', async (startup) => {
    const parameters = { application_name: 'first', ...startup };
    const [group, direct] = [await login(parameters), await loginDirectly(parameters)];
    await expectSame(group, direct, 'login');
    for (const sql of [
      "set datestyle = 'german'; set datestyle = 'iso'; set intervalstyle = postgres_verbose",
      'reset datestyle; set intervalstyle to default',
      "set time zone -7; begin; set local timezone = 'Europe/Oslo'",
      'commit; set application_name = second; set role pg_monitor',
      'set time zone local; reset role; set bytea_output = hex',
      'begin; set standard_conforming_strings = off; set extra_float_digits = -5',
      'rollback; reset bytea_output; reset standard_conforming_strings',
      'set datestyle = ymd, sql; reset all',
    ]) {
      await Promise.all([group.rows(sql), direct.rows(sql)]);
      await expectSame(group, direct, sql);
    }
  });

  test('binary results come from input that was read in one way', async () => {
    const run = [
      send.parse('', 'select $1::date::text, $2::timestamptz'),
      send.bind('', ['01/02/2025', '2025-01-01'], '', { binaryResults: true }),
      send.execute(),
      send.sync,
    ];
    const [row] = rowsOf(await (await loginDirectly()).ask(...run));
    expect(rowsOf(await (await login()).ask(...run)).sort()).toEqual([
      [...row!, 'a'],
      [...row!, 'b'],
    ]);
  });

  test('backslashes are read as standard_conforming_strings was when they were sent', async () => {
    const client = await login();
    await client.rows('set standard_conforming_strings = off');
    expect(await client.value(String.raw`select 'a\'; b'`)).toBe("a'; b");
    await client.rows(String.raw`set my.path = 'd:\\x'; set standard_conforming_strings = on`);
    expect((await client.rows('show my.path')).map(([path]) => path)).toEqual(['d:\\x', 'd:\\x']);
  });

  test('RESET goes back to a startup parameter, and a bad one is refused at the login', async () => {
    const client = await login({ options: '-c search_path=shop' });
    expect(await client.value("set schema 'other'; reset search_path; show search_path")).toBe('shop');
    expect(await client.value('set search_path = "default"; show search_path')).toBe('"default"');
    await expect(client.rows('reset constructor')).rejects.toMatchObject({ code: '42704' });
    await expect(login({ TimeZone: 'Nowhere' })).rejects.toMatchObject({ code: '22023' });
  });

  test('money is refused where databases differ in lc_monetary', async ({ skip }) => {
    const hasLocales =
      existsSync('/usr/share/i18n/locales/ja_JP') && !spawnSync('localedef', ['--help']).error;
    skip(!hasLocales, 'localedef and its locale sources are not installed');
    const locales = mkdtempSync(join(tmpdir(), 'pgfan-locales-'));
    onTestFinished(() => rmSync(locales, { recursive: true }));
    chmodSync(locales, 0o755);
    execFileSync('localedef', ['-i', 'ja_JP', '-f', 'UTF-8', join(locales, 'yen.UTF-8')]);
    for (const program of ['initdb', 'postgres']) {
      const script = `#!/bin/sh\nLOCPATH='${locales}' exec '${join(sharedPostgres().binDir, program)}' "$@"\n`;
      writeFileSync(join(locales, program), script, { mode: 0o755 });
    }
    const cluster = await startPostgres({ binDir: locales });
    onTestFinished(() => cluster.destroy());
    const dsnWith = (locale: string) =>
      `host=${cluster.host} port=${cluster.port} user=postgres options=-clc_monetary=${locale}`;
    const { service } = await serve({
      wire,
      connections: [
        { name: 'c', dsn: dsnWith('C'), groups: ['same', 'mixed'] },
        { name: 'posix', dsn: dsnWith('POSIX'), groups: ['same'] },
        { name: 'yen', dsn: dsnWith('yen.UTF-8'), groups: ['mixed'] },
      ],
    });
    const to = (group: string) => WireClient.login(service.wirePort!, group);
    expect(await (await to('same')).value('select 5::money')).toBe('$5.00');
    const mixed = await to('mixed');
    for (const sql of ['select 5::money', 'select array[5::money]'])
      await expect(mixed.rows(sql)).rejects.toThrow('differ in lc_monetary');
    expect(await mixed.value('select 5::money::numeric::int')).toBe('5');
    expect(await mixed.value("set lc_monetary = 'C'; select 5::money")).toBe('$5.00');
  });
});

describe('type modifiers and lengths', () => {
  const TARGET = [25, -1, -1];

  test.each([
    ['a query', [send.query('table prices')]],
    ["a statement's Describe", describeStatement('table prices')],
    [
      "a portal's Describe",
      [send.parse('', 'table prices'), send.bind(), send.describe('P'), send.execute('', 1), send.sync],
    ],
  ])('%s has those of a direct connection', async (_, messages) => {
    const direct = columnsOf(await (await loginDirectly()).ask(...messages));
    expect(direct[0]).toEqual([1700, -1, (10 << 16) + 2 + 4]);
    expect(columnsOf(await (await login()).ask(...messages))).toEqual([...direct, TARGET]);
  });

  test('a modifier on which the targets differ is left out, whichever answers first', async () => {
    const client = await login();
    for (const slow of [a, b]) {
      const sql = `select drift.* from drift, ${slowOn(slow)}`;
      for (const messages of [[send.query(sql)], describeStatement(sql)])
        expect(columnsOf(await client.ask(...messages))).toEqual([[1700, -1, -1], [1043, -1, 24], TARGET]);
      expect(errorOf(await client.ask(send.bind(), send.execute(), send.sync))).toBeUndefined();
    }
  });

  const LARGE = `select repeat('x', 10000)::varchar(10000) from ${slowOn(b)}, generate_series(1, 1000)`;

  test('a large result waits for a slow target, and loses no row', async () => {
    const replies = await (await login()).ask(send.query(LARGE));
    expect([columnsOf(replies)[0], rowsOf(replies).length]).toEqual([[1043, -1, 10004], 2000]);
  });

  test.each([0, 2])('rows of several MB wait too, and come whole in fetches of %i', async (maxRows) => {
    const sql = `select n, repeat(n::text, 1 + n % 2 * 3000000)::varchar(3000001) from ${slowOn(b)}, generate_series(1, 3) n`;
    const fetches = Array.from({ length: maxRows ? 4 : 1 }, () => send.execute('', maxRows));
    const replies = await (
      await login()
    ).ask(send.parse('', sql), send.bind(''), send.describe('P'), ...fetches, send.sync);
    expect(columnsOf(replies)[1]).toEqual([1043, -1, 3000005]);
    expect(replies.map(({ type }) => type).join('')).toBe(maxRows ? '12TDDsDDsDDsCZ' : '12TDDDDDDCZ');
    const rows = rowsOf(replies).map(([n, text, target]) => [
      target,
      n,
      text === n!.repeat(1 + (+n! % 2) * 3e6),
    ]);
    expect(rows.sort()).toEqual(
      ['a', 'b'].flatMap((target) => ['1', '2', '3'].map((n) => [target, n, true])),
    );
  });

  test('a large result goes on without modifiers while a target has no backend', async () => {
    const narrow = connections.map((connection) => ({ ...connection, pool: { max: 1 } }));
    const { wirePort } = (await serve({ connections: narrow, wire })).service;
    const [holder, client] = [
      await WireClient.login(wirePort!, 'b'),
      await WireClient.login(wirePort!, 'shards'),
    ];
    await holder.rows('begin');
    client.write(send.query(LARGE));
    expect(columnsOf(await client.until('T'))[0]).toEqual([1043, -1, -1]);
    await holder.rows('commit');
    expect(rowsOf(await client.until())).toHaveLength(2000);
  });

  test('a statement fails as in Postgres once a modifier that it was told has changed', async () => {
    for (const db of [a, b]) await db.query('create table fee (amount numeric(5,1))');
    const client = await login();
    await client.ask(...describeStatement('table fee', 's'));
    await b.query('alter table fee alter amount type numeric(9,3)');
    expect(errorOf(await client.ask(send.bind('s'), send.execute(), send.sync))).toMatchObject({
      C: '0A000',
      R: 'RevalidateCachedQuery',
    });
  });
});

describe("a database's own types", () => {
  const inBinary = (sql: string) => [
    send.parse('', sql),
    send.bind('', [], '', { binaryResults: true }),
    send.describe('P'),
    send.execute(),
    send.sync,
  ];
  const firstFields = (replies: Reply[]) =>
    replies
      .filter(({ type }) => type === 'D')
      .map(({ body }) => body.subarray(6, 6 + body.readInt32BE(2)).toString('hex'));

  test.each([
    "'calm'::mood",
    "'{{calm},{NULL}}'::mood[]",
    "'{}'::mood[]",
    'array[row(1)::plain]',
    'row(1, 2)',
  ])("%s has the first target's OIDs, whichever answers first", async (value) => {
    const messages = inBinary(`select ${value} from ${slowOn(a)}`);
    const [group, direct] = [
      await (await login()).ask(...messages),
      await (await loginDirectly()).ask(...messages),
    ];
    expect(columnsOf(group)[0]).toEqual(columnsOf(direct)[0]);
    expect(firstFields(group)).toEqual([...firstFields(direct), ...firstFields(direct)]);
  });

  test("a binary array of several MB has the first target's OIDs, or is refused", async () => {
    const ofMany = (value: string) =>
      inBinary(`select array_fill(${value}, array[110000]) from ${slowOn(a)}`);
    const [direct] = firstFields(await (await loginDirectly()).ask(...ofMany('row(1)::plain')));
    const client = await login();
    const fields = firstFields(await client.ask(...ofMany('row(1)::plain')));
    expect(fields.map((field) => field === direct)).toEqual([true, true]);
    expect(errorOf(await client.ask(...ofMany("row(1, 'calm')::pair")))).toMatchObject({ C: '0A000' });
  });

  test("a binary composite that holds another database's OIDs is refused", async () => {
    const client = await login();
    for (const value of ["row(1, 'calm')::pair", "array[row(1, 'calm')::pair]", "row(row('calm'::mood))"]) {
      expect(errorOf(await client.ask(...inBinary(`select ${value}`)))).toMatchObject({
        C: '0A000',
        H: expect.stringContaining('Cast it to text'),
      });
      expect(await client.rows(`select ${value}`)).toHaveLength(2);
    }
  });

  test('arrays of domains with one name and two base types differ', async () => {
    await expect((await login()).rows("select '{7}'::weight[]")).rejects.toMatchObject({ code: '42804' });
  });

  test.each(['select count(*) from parcel where kg = $1', 'select ($1::weight = 7)::int'])(
    'a binary parameter has the described type on every target: %s',
    async (sql) => {
      const client = await login();
      await client.ask(...describeStatement(sql, 's'));
      const seven = frame('B', '', 's', Buffer.from([0, 1, 0, 1, 0, 1]), int32(4), int32(7), Buffer.alloc(2));
      expect(rowsOf(await client.ask(seven, send.execute(), send.sync)).sort()).toEqual([
        ['1', 'a'],
        ['1', 'b'],
      ]);
    },
  );
});

describe('a group is read-only', () => {
  test.for([
    ['read-write', /session is read-only|writable connection/],
    ['read-only', /^1\|[ab]\n1\|[ab]$/],
    ['primary', /^1\|[ab]\n1\|[ab]$/],
    ['standby', /not in hot standby/],
  ] as const)('to target_session_attrs=%s', async ([wanted, printed], { skip }) => {
    const program = findPsql(wanted === 'read-write' ? 0 : 14);
    skip(!program, 'no psql that knows this is installed');
    expect(
      await psql(program!, port, `user=app dbname=shards target_session_attrs=${wanted}`, 'select 1'),
    ).toMatch(printed);
  });

  test('in the one row that JDBC takes, whatever the client sets', async () => {
    const client = await login({ default_transaction_read_only: 'off' });
    await client.rows('set default_transaction_read_only = off');
    expect(await client.rows('SHOW transaction_read_only')).toEqual([['on', 'a']]);
    expect(await client.value('show default_transaction_read_only')).toBe('on');
    expect(client.parameters.default_transaction_read_only).toBe('on');
  });
});

describe('real clients', () => {
  test('dblink reads one interval from both', async ({ skip }) => {
    const available = await a.query(`select from pg_available_extensions where name = 'dblink'`);
    skip(available.length === 0, 'dblink is not installed');
    const rows = await a.query(`create extension dblink;
      select span::text from dblink('host=127.0.0.1 port=${port} dbname=shards', $$select -interval '3 days 4 hours'$$)
        as t(span interval, target text)`);
    expect(rows).toEqual([{ span: '-3 days -04:00:00' }, { span: '-3 days -04:00:00' }]);
  });

  test('JDBC sees modifiers, and takes a group for no primary', async (context) => {
    const body = `
      try (Connection client = DriverManager.getConnection(url + "&targetServerType=secondary")) {
        ResultSetMetaData described = client.prepareStatement("table prices").getMetaData();
        ResultSetMetaData run = client.createStatement().executeQuery("table prices").getMetaData();
        for (ResultSetMetaData each : new ResultSetMetaData[] {described, run})
          System.out.print(each.getPrecision(1) + "," + each.getScale(1) + " " + each.getPrecision(2) + " ");
      }
      try (Connection client = DriverManager.getConnection(url + "&targetServerType=primary")) {
        System.out.print("accepted");
      } catch (SQLException error) {
        System.out.print(error.getMessage());
      }`;
    expect(await jdbc(context)(body, `postgres://app@127.0.0.1:${port}/shards`)).toEqual([
      '10,2 20 10,2 20 Could not find a server with specified targetServerType: primary',
    ]);
  });
});
