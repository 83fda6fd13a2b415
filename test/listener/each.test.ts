// pgfan_each through HTTP, the command line and a group, held against one database that has all the shards' rows.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import pg from 'pg';
import postgres from 'postgres';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { jobsOf, openSession } from '../support/jobs.js';
import { createDatabase, queryOnce, startPostgres } from '../support/postgres.js';
import { runPgfan } from '../support/process.js';
import { serveSchemas } from '../support/schemas.js';
import { jsonLines, serve, serveForFile } from '../support/service.js';
import { errorOf, int32, rowsOf, send, typesOf, WireClient } from '../support/wire-client.js';
import { connectPg } from './login-support.js';

const SCHEMA = `create type mood as enum ('sad', 'calm', 'busy'); create domain cents as int; create type place as (x int, y text);
  do $$ begin create collation digits (provider = icu, locale = 'en-u-kn');
    exception when feature_not_supported then create collation digits from "C"; end $$;
  create table items (id int, mood mood, price numeric(6, 2), code text collate digits, cents cents, place place);
  create type size as enum ('small', 'large'); create type pair as (low int, high int);
  create type grade as enum ('pass', 'fail');
  create function grade(text) returns grade language sql as $$ select case $1 when 'P' then 'pass'::public.grade end $$;
  create cast (text as grade) with function grade(text);
  create table results as select 'permanent' as kind; create table log (n int);
  create table sample (id int, big int8, amount numeric, fixed numeric(12, 3), ratio float8, small float4, flag bool,
    word text, short varchar(8), padded char(4), bytes bytea, day date, at timestamptz, local timestamp, span interval,
    key uuid, doc jsonb, list int[], words text[])`;
const ITEMS = [
  `(1, 'busy', 1.5, 'a10', 100, (1, 'x'))`,
  `(2, 'sad', 2.25, 'a9', 200, (2, 'y')), (3, 'calm', 4, 'a100', 300, (3, 'z'))`,
];
const fill = (...rows: string[]) => createDatabase(`${SCHEMA}; insert into items values ${rows.join()}`);
const [a, b, whole] = [await fill(ITEMS[0]!), await fill(ITEMS[1]!), await fill(...ITEMS)];
const hub = await createDatabase(`create table names as select 2 as id, 'two' as name;
  create type size as enum ('large', 'small'); create type pair as (high int, low int); create type place as (x int, y text)`);
const standby = await startPostgres();
afterAll(() => standby.destroy());
await queryOnce(standby.dsn('postgres'), `${SCHEMA}; insert into items values ${ITEMS[0]}`);
await standby.stop();
writeFileSync(join(standby.dataDir, 'standby.signal'), '');
await standby.restart();
const connections = [
  { name: 'a', dsn: a.dsn, groups: ['shards'], pool: { max: 1 } },
  { name: 'b', dsn: b.dsn, groups: ['shards'], pool: { max: 1 } },
  { name: 'hub', dsn: hub.dsn },
  { name: 'standby', dsn: standby.dsn('postgres'), pool: { max: 1 } },
];
const users = [{ name: 'postgres' }, { name: 'app' }, { name: 'narrow', targets: ['shards'] }];
const api = await serveForFile({ connections, wire: { port: 0, auth: 'trust', users } });
const port = api.service.wirePort!;
const login = (parameters = {}) => WireClient.login(port, 'shards', parameters);

const ITEMS_CTE = 'with pgfan_each as (select * from items)';
const TOTAL = `${ITEMS_CTE} select sum(price) from pgfan_each`;
const AS_TEXT = { getTypeParser: () => (text: string) => text } as pg.CustomTypesConfig;

async function connectWhole(): Promise<pg.Client> {
  const client = new pg.Client(whole.dsn);
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

async function answerOf(client: pg.Client, text: string, values: unknown[] = []) {
  const { fields, rows } = await client.query({ text, values, rowMode: 'array', types: AS_TEXT });
  // A database's own types have other OIDs in each.
  const columns = fields.map((field) => [
    field.name,
    Math.min(field.dataTypeID, 16384),
    field.dataTypeModifier,
  ]);
  return { columns, rows };
}

async function expectAsOnOne(
  group: pg.Client,
  one: pg.Client,
  sql: string,
  params: unknown[] = [],
  more = {},
) {
  const expected = await answerOf(one, sql, params);
  expect(await answerOf(group, sql, params), sql).toEqual(expected);
  const { status, reduced } = await api.query({ targets: 'shards', sql, params, values: 'text', ...more });
  expect({ status, error: reduced.error, rows: reduced.rows }, sql).toEqual({
    status: 'ok',
    rows: expected.rows,
  });
  expect(reduced.columns.map(({ name }: any) => name)).toEqual(expected.columns.map(([name]) => name));
}

describe.each(['a', 'standby'])('on %s, it equals the same statement on one database', (on) => {
  const connectGroup = () => connectPg(port, { database: 'shards', options: `-c pgfan.reduce_on=${on}` });
  const reduce = { on };
  const text = (maxLength: number) =>
    fc.string({
      maxLength,
      unit: fc.constantFrom('a', 'B', ' ', '\\', 'N', '\t', '\n', '"', ',', '{', 'é', '😀'),
    });
  const moment = fc.date({ min: new Date('0100-01-01'), max: new Date('9000-01-01'), noInvalidDate: true });
  const instant = fc.oneof(
    moment.map((date) => date.toISOString()),
    fc.constantFrom('infinity', '0044-03-15 BC'),
  );
  const small = fc.integer({ min: -99, max: 99 });
  const VALUES = {
    big: fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }).map(String),
    amount: fc.oneof(
      fc.tuple(fc.bigInt(), small).map(([n, e]) => `${n}e${e}`),
      fc.constant('NaN'),
    ),
    fixed: fc.integer({ min: -1e9, max: 1e9 }).map((n) => `${n / 1000}`),
    ratio: fc.double().map(String),
    small: fc.float().map(String),
    flag: fc.boolean().map(String),
    word: text(6),
    short: text(8),
    padded: text(4),
    bytes: fc.uint8Array().map((bytes) => `\\x${Buffer.from(bytes).toString('hex')}`),
    day: instant,
    at: instant,
    local: instant,
    span: fc.tuple(small, small, small).map(([m, d, s]) => `${m} months ${d} days ${s}.25 seconds`),
    key: fc.uuid(),
    doc: fc.dictionary(text(2), fc.oneof(small, text(3))),
    list: fc.array(fc.option(small), { maxLength: 3 }),
    words: fc.array(fc.option(text(3)), { maxLength: 3 }),
  };
  const NAMES = Object.keys(VALUES) as (keyof typeof VALUES)[];
  const row = fc.record(Object.fromEntries(NAMES.map((name) => [name, fc.option<unknown>(VALUES[name])])));
  const filter = fc.oneof(
    fc
      .constantFrom('true', 'false', 'flag', 'id % 3 <> 1', 'ratio > 0', `word like '%a%'`)
      .map((sql) => ({ sql, params: [] })),
    fc
      .constantFrom('big', 'fixed', 'word', 'at', 'span')
      .chain((name) => VALUES[name].map((value) => ({ sql: `${name} >= $1`, params: [value] }))),
  );
  const OUTER = [
    (list: string) => `select id, ${list} from pgfan_each order by id`,
    (list: string, first: string) => `select ${list} from pgfan_each order by ${first} desc, id limit 3`,
    (_: string, first: string) =>
      `select count(*), count(distinct ${first}), array_agg(${first}::text order by id) from pgfan_each`,
    (_: string, first: string) => `select id, rank() over (order by ${first}) from pgfan_each order by id`,
    (_: string, first: string) =>
      `select x.id, y.id from pgfan_each x join pgfan_each y on x.${first} <= y.${first} order by 1, 2`,
  ];
  const statement = fc
    .tuple(fc.shuffledSubarray(NAMES, { minLength: 1 }), filter, fc.constantFrom(...OUTER))
    .map(([names, { sql, params }, outer]) => ({
      sql: `with pgfan_each as (select id, ${names} from sample where ${sql}) ${outer(`${names}`, names[0]!)}`,
      params,
    }));

  test('for any rows, filter and projection of built-in types', async () => {
    const [group, one] = [await connectGroup(), await connectWhole()];
    const store = (db: typeof a, rows: object[]) =>
      db.query(
        `with gone as (delete from sample) insert into sample select * from json_populate_recordset(null::sample, $1)`,
        [JSON.stringify(rows)],
      );
    const rows = fc.array(fc.tuple(fc.boolean(), row), { maxLength: 12 });
    const property = fc.asyncProperty(
      rows,
      fc.array(statement, { minLength: 5, maxLength: 5 }),
      async (placed, statements) => {
        const all = placed.map(([, values], id) => ({ id, ...values }));
        const shard = (isFirst: boolean) => all.filter(({ id }) => placed[id]![0] === isFirst);
        await Promise.all([store(a, shard(true)), store(b, shard(false)), store(whole, all)]);
        for (const { sql, params } of statements) await expectAsOnOne(group, one, sql, params, { reduce });
      },
    );
    const { PGFAN_TEST_SEED: seed = 17, PGFAN_TEST_RUNS: runs = on === 'a' ? 12 : 4 } = process.env;
    await fc.assert(property, { seed: Number(seed), numRuns: Number(runs) });
  });

  test('however it is written, and whatever its types are', async () => {
    const [group, one] = [await connectGroup(), await connectWhole()];
    const cases: [string, unknown[]?][] = [
      [`${ITEMS_CTE} select percentile_cont(0.5) within group (order by price) from pgfan_each;`],
      [
        `/* ) */ WITH -- (\n "pgfan_each" AS MATERIALIZED (select ')' p, $$($$ q, id from items -- )\n) select p, q, max(id) from PGFAN_EACH group by 1, 2`,
      ],
      [
        '((with pgfan_each (n) as not materialized (select id, price from items) select sum(n), sum(price) from pgfan_each))',
      ],
      ['with U&"pgfan_each" as (table items) select sum(price) from pgfan_each'],
      ['with u&"pgfan\\005F\\+000065ach" (n) as (table items) select sum(n) from U&"pgf\\0061n_each"'],
      ...[`'!'`, '$x$!$x$', `E'\\x21'`].map((escape): [string] => [
        `with U&"pgfan!005feach" /* ' */ UESCAPE ${escape} as (table items) select sum(id) from pgfan_each`,
      ]),
      [`with U&"ppgfanp005feach" uescape 'p' as (table items) select sum(id) from pgfan_each`],
      [`${ITEMS_CTE}, top as (select max(id) from pgfan_each) select * from top, results`],
      [
        `with recursive pgfan_each (n) as (select id from items union all select n + 10 from pgfan_each where n < 20),
        down (n) as (select max(n) from pgfan_each union all select n - 10 from down where n > 9) select * from down`,
      ],
      [
        `with pgfan_each as (select id, id + 1, id + 2, xmin is null as xmin from items) select id, xmin, e.c from pgfan_each e (id, b, c) order by 1`,
      ],
      ['with pgfan_each as (select from items) select count(*) from pgfan_each'],
      [`${ITEMS_CTE} select mood, price, cents, (place).y from pgfan_each where mood > 'sad' order by mood`],
      [`with pgfan_each as (select array[mood] moods from items) select max(moods) from pgfan_each`],
      [
        `with pgfan_each as (select id, case when id > 1 then grade 'fail' end as grade from items) select id, grade from pgfan_each order by grade, id`,
      ],
      [`${ITEMS_CTE} select code from pgfan_each order by code`],
      [
        `with pgfan_each as (select id::text::name as n, current_user as u from items) select pg_collation_for(n), pg_collation_for(u) from pgfan_each`,
      ],
      [`with pgfan_each as (select code collate "C" from items) select code from pgfan_each order by code`],
      [
        'with pgfan_each as (select id from items where id > $2) select id + $3 from pgfan_each order by 1 limit $1',
        [1, 1, 10],
      ],
      [
        'with pgfan_each as (select id from items where price < $1) select id, $1 / 2 from pgfan_each order by 1',
        [3],
      ],
      [
        'with pgfan_each as (select * from items where mood > $1) select count(*) from pgfan_each where mood <> $1',
        ['sad'],
      ],
      [
        `with pgfan_each as (select id from items where mood >= $2) select $2 > 'calm', count(*) + $1 from pgfan_each`,
        [1, 'sad'],
      ],
      [`${ITEMS_CTE} select count(*) from pgfan_each where id = any ($1)`, [[1, 3]]],
    ];
    for (const [sql, params] of cases) await expectAsOnOne(group, one, sql, params, { reduce });
  });

  test("under the caller's settings, in both halves", async () => {
    const [group, one] = [await connectGroup(), await connectWhole()];
    const settings = {
      TimeZone: 'Asia/Kolkata',
      DateStyle: 'SQL, DMY',
      extra_float_digits: -9,
      IntervalStyle: 'sql_standard',
      search_path: 'information_schema',
    };
    for (const client of [group, one])
      for (const [name, value] of Object.entries(settings)) await client.query(`set ${name} = '${value}'`);
    const sql = `with pgfan_each as (
        select at, at::text as shown, id / 3::float8 as third, interval '-1 day +1 hour' as span, (select count(*) > 0 from schemata) as found
        from public.items, cast('01/02/2020 23:30' as timestamptz) as at)
      select at::text, shown, third * 3 = round(third * 3), span::text, found, (select count(*) > 0 from schemata) from pgfan_each`;
    await expectAsOnOne(group, one, sql, [], { settings, reduce });
    const sorted = 'with pgfan_each as (table public.items) select code, mood from pgfan_each order by 1';
    await expectAsOnOne(group, one, sorted, [], { settings, reduce });
  });
});

describe('through HTTP', () => {
  const post = (body: object, accept = 'application/json') =>
    api.call('POST', '/v1/query', { targets: 'shards', ...body }, { headers: { accept } });

  test('it is a reduce on the first target, in every form of answer', async () => {
    const sql =
      'with pgfan_each as (select count(*) n, 1 n from items) select * from pgfan_each order by pgfan_target';
    const rows = [
      ['1', 1, 'a'],
      ['2', 1, 'b'],
    ];
    expect((await post({ sql })).body).toMatchObject({ status: 'ok', reduced: { target: 'a', rows } });
    expect((await post({ sql: [{ sql }] })).body.reduced.rows).toEqual(rows);
    expect((await post({ sql }, 'text/csv')).text).toBe('n,n,pgfan_target\r\n1,1,a\r\n2,1,b\r\n');
    expect(jsonLines((await post({ sql }, 'application/x-ndjson')).text).at(-2)).toMatchObject({
      type: 'reduced',
      rows,
    });
    const jobs = jobsOf(api);
    const id = await jobs.finish({ targets: 'shards', sql });
    expect((await jobs.get(`${id}/results`)).reduced.rows).toEqual(rows);
    expect((await api.call('GET', '/v1/jobs?sql=true')).body.jobs[0].sql).toBe(sql);
  });

  test.each([5_000, 100_000])('a body of %i bytes keeps every digit of its parameters', async (size) => {
    const sql = `with pgfan_each as (select $2::numeric n /*${' '.repeat(size)}*/) select sum(n) + $1 from pgfan_each`;
    const text = `{"targets": "shards", "sql": "${sql}", "params": [0.10000000000000000001, 9007199254740993]}`;
    const { reduced } = (await api.call('POST', '/v1/query', text)).body;
    expect(reduced.rows).toEqual([['18014398509481986.10000000000000000001']]);
  });

  test('reduce.on joins its own tables, and uses its own types', async () => {
    const sql =
      'with pgfan_each as (select id, mood::text, place from items) select name, mood, (place).y from pgfan_each join names using (id)';
    expect((await post({ sql, reduce: { on: 'hub' } })).body.reduced).toMatchObject({
      target: 'hub',
      rows: [['two', 'sad', 'y']],
    });
  });

  test("text sorts by the targets' locale, which must be one where the CTE chooses by it", async ({
    skip,
  }) => {
    const [{ has }] = await a.query(
      `select current_setting('server_version_num')::int >= 150000 and count(*) > 0 as has from pg_collation where collname = 'en-x-icu'`,
    );
    skip(!has, 'a database with an ICU locale needs Postgres 15 and ICU');
    const withLocale = async (name: string, locale: string) => {
      const database = `${hub.name}_${name}`;
      await a.query(
        `create database ${database} template template0 locale_provider icu icu_locale '${locale}'`,
      );
      return { name, dsn: hub.dsn.replace(hub.name, database) };
    };
    const { query } = await serve({
      connections: [await withLocale('en', 'en'), await withLocale('rare', 'en-u-kn'), connections[2]],
    });
    const sql = `with pgfan_each as (values ('a'), ('B'::varchar(2))) select min(column1) from pgfan_each`;
    const reducedOf = async (targets: string, on?: string) =>
      (await query({ targets, sql, reduce: { on } })).reduced;
    expect((await reducedOf('en', 'hub')).rows).toEqual([['a']]);
    expect((await reducedOf('hub', 'en')).rows).toEqual((await reducedOf('hub')).rows);
    expect((await reducedOf('rare', 'hub')).error).toMatchObject({
      code: '42804',
      message: expect.stringContaining('en-u-kn'),
    });

    const words = `(values ('a9', 'x', 1), ('a10', 'x', 2)) t (word, kind, n)`;
    const mixed = async (cte: string, outer: string) => {
      const sql = `with pgfan_each as (${cte.replace('words', words)}) ${outer.replace('$', 'from pgfan_each')}`;
      const { rows, error } = (await query({ targets: ['en', 'rare'], sql })).reduced;
      return error ? `${error.code} ${error.message}` : rows.join(' ');
    };
    for (const [cte, outer] of [
      ['select word from words order by word limit 1', 'select word $ order by word desc limit 1'],
      ['select n, word as w from words order by kind, word desc fetch first row only', 'select max(w) $'],
      ['select min(word) as n from words', 'select max(n) $'],
      ['select distinct on (kind) word from words order by kind, 1', 'select word $ order by 1'],
      ['select word, rank() over (order by word) from words', 'select min(word) $ where rank = 1'],
    ] as const)
      expect(await mixed(cte, outer), cte).toMatch(
        /^42804 .*: rare \(.* sorts by "i en-u-kn", but by "i en" on en\)$/,
      );
    for (const [cte, outer, rows] of [
      [
        'select word, sum(n) n from words group by 1 order by 1',
        'select word, sum(n) $ group by 1 order by 1',
        'a10,4 a9,2',
      ],
      [
        'select word, max(n) as top from words group by 1',
        'select word, max(top) $ group by 1 order by 1',
        'a10,2 a9,1',
      ],
      [
        'select word, n from words order by n desc limit 1',
        'select word, n $ order by 2 desc, word limit 1',
        'a10,2',
      ],
      ['select word, count(*) from words group by 1 order by sum(n) limit 1', 'select max(word) $', 'a9'],
      ['select word, n from words order by word limit 1', 'select word $ order by n', 'a9 a10'],
      ['select word collate "C" as w, kind from words order by 1 limit 1', 'select max(w) $', 'a10'],
    ] as const)
      expect(await mixed(cte, outer), cte).toBe(rows);
    const alike = `with pgfan_each as (select min(code) as code from items) select min(code) from pgfan_each`;
    expect((await post({ sql: alike })).body.reduced.rows).toEqual([['a9']]);
  });

  test('a type that would be read in another way fails the reduce', async () => {
    const onHub = { reduce: { on: 'hub' } };
    const cases: [string, object, string][] = [
      ['mood v from items', onHub, '"v" has the type "mood", which this database lacks'],
      [`'small'::size v`, onHub, '"size", whose labels or fields differ'],
      [`array['small'::size] v`, onHub, '"_size", whose labels or fields differ'],
      ['(1, 2)::pair v', onHub, '"pair", whose labels or fields differ'],
      [`$1 > 'small'::size v`, { ...onHub, params: ['large'] }, 'the parameter $1 has the type "size"'],
      ['(1, 2) v', {}, '"v" holds anonymous records'],
      ['array[(1, 2)] v', {}, '"v" holds anonymous records'],
      ['(1, 2)::pair v', { targets: ['a', 'b', 'hub'] }, 'this database and hub (it has other fields)'],
    ];
    for (const [list, more, message] of cases) {
      const sql = `with pgfan_each as (select ${list}) select v, ${'params' in more ? '$1' : 1} from pgfan_each order by v`;
      expect((await post({ sql, ...more })).body.reduced.error, sql).toMatchObject({
        code: '42804',
        message: expect.stringContaining(message),
      });
    }
  });

  test("targets may differ in an enum's labels, but not in their order", async () => {
    const create = (labels: string, rows: string) =>
      `create type level as enum (${labels}); create type span as range (subtype = level);
      create type task as (level level); create table tasks as select unnest('{${rows}}'::level[]) as level`;
    await Promise.all([
      a.query(create(`'low', 'high'`, 'low, high')),
      b.query(create(`'low', 'mid', 'high'`, 'mid, high')),
      hub.query(create(`'high', 'low'`, 'low, high')),
    ]);
    const top = async (query: string, more = {}) => {
      const sql = `with pgfan_each (v) as (${query} order by 1 desc limit 2) select v::text from pgfan_each order by pgfan_each.v desc limit 3`;
      const { rows, error } = (await post({ sql, ...more })).body.reduced;
      return error ? `${error.code} ${error.message}` : rows.join();
    };
    for (const value of ['level', 'array[level]', 'row(level)::task', `span(level, level, '[]')`])
      expect(await top(`select ${value} from tasks`, { targets: ['a', 'hub'] })).toMatch(
        /^42804 .* this database and hub \(it sorts "high" before "low"\)$/,
      );
    expect(await top('select level::text from tasks', { targets: ['a', 'hub'] })).toBe('low,low,high');
    expect(await top('table tasks', { reduce: { on: 'b' } })).toBe('high,high,mid');
    expect(await top('table tasks', { targets: 'a', reduce: { on: 'b' } })).toBe('high,low');
    expect(await top(`select * from tasks where level::text <> 'mid'`)).toBe('high,high,low');
    expect(await top('table tasks')).toMatch(/^42804 .* lacks labels of b \("mid"\)$/);
  });

  test('maxRows cuts the answer, and not what it is computed from', async () => {
    const { reduced } = (
      await post({ sql: `${ITEMS_CTE} select count(*) over () from pgfan_each`, maxRows: 1 })
    ).body;
    expect(reduced).toMatchObject({ rows: [['3']], truncated: true });
  });

  test('a failed target leaves no answer, unless allowPartial asks for one', async () => {
    const sql = 'with pgfan_each as (select 2 / (id - 1) n from items) select sum(n) from pgfan_each';
    expect((await post({ sql })).body).toMatchObject({
      status: 'partial',
      reduced: { error: { code: '55000' } },
    });
    expect((await post({ sql, reduce: { allowPartial: true } })).body).toMatchObject({
      status: 'partial',
      reduced: { rows: [['3']], partial: true, missingTargets: ['a'] },
    });
  });

  test('a CTE that writes does so once on each target', async () => {
    const sql = `with pgfan_each as (insert into log values (1) returning n, 'x' word) select sum(n) from pgfan_each`;
    expect((await post({ sql })).body.reduced.rows).toEqual([['2']]);
    expect(await a.query('table log')).toEqual([{ n: 1 }]);
  });

  test('a CTE that writes keeps its collations and the types of its parameters', async () => {
    const sql = `with pgfan_each as (update items set id = id + 0 * nextval('calls') where price < $1 and mood >= $2 returning code)
      select code, $1 / 2, $2 > 'calm' from pgfan_each order by code`;
    await Promise.all([a, b, whole].map((db) => db.query('create sequence calls')));
    const { rows } = await answerOf(await connectWhole(), sql, [9, 'sad']);
    expect((await post({ sql, params: [9, 'sad'], values: 'text' })).body.reduced).toMatchObject({ rows });
    expect(await a.query('select last_value::int from calls')).toEqual([{ last_value: 1 }]);
  });

  test('what cannot be split is refused, and runs nowhere', async () => {
    const session = await openSession(api, { targets: 'hub' });
    const cases: [object, string][] = [
      [{ sql: `select 1; ${TOTAL}` }, 'must be the only one'],
      [{ sql: [TOTAL, 'select 1'] }, 'must be the only one'],
      [{ sql: `explain ${TOTAL}` }, 'EXPLAIN the query of the CTE alone'],
      [
        { sql: 'with x as (select 1), pgfan_each (n) as (table x) table pgfan_each' },
        'first CTE of a statement that begins with WITH (at character 23)',
      ],
      [{ sql: `select * from (${TOTAL}) x` }, 'must be the first CTE'],
      [{ sql: 'select * from (with U&"pgfan\\005feach" as (select 1) select 1) x' }, 'must be the first CTE'],
      [{ sql: `create view v as ${TOTAL}` }, 'must be the first CTE'],
      [{ sql: `${ITEMS_CTE} select (${TOTAL})` }, 'only once'],
      [
        { sql: 'with recursive pgfan_each as (table items), items as (select 1) table pgfan_each' },
        'cannot read the CTE "items"',
      ],
      [{ sql: 'with pgfan_each as (select (1)' }, 'ends before'],
      [{ sql: TOTAL, params: [1] }, 'takes 0, but the request gives 1'],
      [{ sql: TOTAL, reduce: { on: 'a', sql: 'select 1' } }, 'reduce.sql'],
      [{ sql: TOTAL, reduce: { params: [] } }, 'reduce.params'],
      [{ sql: 'select 1', reduce: { on: 'a', sql: TOTAL } }, 'reduce.sql'],
      [{ sql: 'select 1', reduce: { on: 'a' } }, 'reduce.sql: is required'],
      [{ sql: 'select 1', perTarget: { a: { sql: TOTAL } } }, 'perTarget.a.sql'],
      [{ migrations: [{ version: '1', name: 'a', sql: TOTAL }] }, 'migrations'],
      [{ sql: TOTAL, session: session.id, targets: undefined }, 'session'],
    ];
    for (const [body, detail] of cases)
      expect((await post(body)).body, JSON.stringify(body)).toMatchObject({
        status: 400,
        detail: expect.stringContaining(detail),
      });
    await session.close();
  });

  test('a schedule runs it', async () => {
    const scheduled = await serve({
      connections: connections.slice(0, 2),
      schedules: [{ name: 'yearly', cron: '0 0 29 2 *', request: { targets: 'shards', sql: TOTAL } }],
    });
    const { id } = (await scheduled.call('POST', '/v1/schedules/yearly/run')).body;
    await jobsOf(scheduled).wait([id]);
    expect((await jobsOf(scheduled).get(`${id}/results`)).reduced.rows).toEqual([['7.75']]);
  });

  test('the name alone is nothing special', async () => {
    const sql = `with "PGFAN_EACH" as (select '${ITEMS_CTE}') select 1, 2 as pgfan_each from "PGFAN_EACH" -- ${TOTAL}`;
    expect((await post({ sql })).body.results).toMatchObject([{ rows: [[1, 2]] }, { rows: [[1, 2]] }]);
  });
});

test("errors point into the caller's own text", async () => {
  const client = await login();
  for (const sql of [
    ` (with pgfan_each (n) as (select '😀', nope from items) table pgfan_each)`,
    `with pgfan_each (n) as materialized (select '😀' from items) select '😀', nope from pgfan_each`,
  ]) {
    const position = [...sql.slice(0, sql.indexOf('nope'))].length + 1;
    const { results, reduced } = await api.query({ targets: 'shards', sql });
    expect(results[0].error ?? reduced.error).toMatchObject({ code: '42703', position });
    expect(errorOf(await client.ask(send.query(`select;${sql}`)))).toMatchObject({
      C: '42703',
      P: `${position + 7}`,
    });
    expect(errorOf(await client.ask(send.parse('', sql), send.describe('S'), send.sync))?.P).toBe(
      `${position}`,
    );
  }
});

test('the command line prints the answer, and points at an error in it', async () => {
  const query = (...args: string[]) =>
    runPgfan(['query', '--url', api.service.url, '-t', 'shards', '--format', 'csv', ...args]);
  const [total, failed, stored] = await Promise.all([
    query(`${ITEMS_CTE} select id + $1 as n from pgfan_each order by 1 desc`, '-p', '10', '--max-rows', '1'),
    query(`${ITEMS_CTE}\nselect nope from pgfan_each`, '--reduce-on', 'b'),
    query(
      'select 1 n',
      '--reduce',
      'insert into log select sum(n) + $1 from results',
      '--reduce-param',
      '40',
      '--reduce-on',
      'b',
      '--reduce-write',
    ),
  ]);
  expect(total).toMatchObject({ code: 0, stdout: expect.stringMatching(/^n\r?\n13\r?\n$/) });
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringContaining('LINE 2: select nope') });
  expect(stored).toMatchObject({ code: 0, stderr: expect.stringContaining('The reduce on b committed.') });
  expect(await b.query('select from log where n = 42')).toHaveLength(1);
});

describe('on a standby', () => {
  const reducedOf = async (sql: string, more = {}) =>
    (await api.query({ targets: ['standby', 'b'], sql, ...more })).reduced;

  test('the outer query runs although the first target is one', async () => {
    expect(await reducedOf(TOTAL)).toMatchObject({ target: 'standby', rows: [['7.75']] });
    const sql = postgres({ host: '127.0.0.1', port, user: 'app', database: 'stand*', max: 1 });
    onTestFinished(() => sql.end());
    expect([
      ...(await sql`with pgfan_each as (select mood from items where mood > ${'sad'}) table pgfan_each`),
    ]).toEqual([{ mood: 'busy', pgfan_target: 'standby' }]);
    const wrong = `${ITEMS_CTE} select nope from pgfan_each`;
    const position = wrong.indexOf('nope') + 1;
    expect((await reducedOf(wrong)).error).toMatchObject({ code: '42703', position });
    await expect(sql.unsafe(`${wrong} where id = $1`, [1])).rejects.toMatchObject({
      position: `${position}`,
    });
  });

  test('values are read as their target meant them', async () => {
    const spans = `with pgfan_each as (select set_config('IntervalStyle', 'sql_standard', true), - interval '1 day 2 hours' as span)
      select distinct span::text from pgfan_each`;
    expect((await reducedOf(spans)).rows).toEqual([['-1 days -02:00:00']]);
    const long = `with pgfan_each as (select repeat('é"', n) word from unnest('{0, 1, 400000}'::int[]) n)
      select sum(length(word))::int, bool_and(word ~ '^(é")*$') from pgfan_each`;
    expect((await reducedOf(long)).rows).toEqual([[1_600_004, true]]);
    const nothing = 'with pgfan_each as (select null::text word) select count(word) from pgfan_each';
    expect((await reducedOf(nothing, { settings: { array_nulls: 'off' } })).error.message).toContain(
      'needs array_nulls',
    );
  });

  test('rows of several batches stay whole', async () => {
    const sql = `with pgfan_each as (
        select n, nullif(n % 3, 0) as rest, repeat('é{', n) as word, array[n * interval '-1 day +1 hour'] as spans from generate_series(0, 1200) n)
      select count(*)::int, bool_and((rest, word, spans[1]) is not distinct from (nullif(n % 3, 0), repeat('é{', n), n * interval '-1 day +1 hour'))
      from pgfan_each`;
    expect((await reducedOf(sql)).rows).toEqual([[2402, true]]);
  });

  test('what it cannot run fails with the way to choose another target', async () => {
    const hint = expect.stringMatching(/reduce\.on.*SET pgfan\.reduce_on/);
    const large = `with pgfan_each as (select repeat('x', 9000) from generate_series(1, 1000)) select count(*) from pgfan_each`;
    expect((await reducedOf(large)).error).toMatchObject({ code: '54000', hint });
    for (const [sql, reduce] of [
      [TOTAL, { on: 'standby', write: true }],
      ['select 1', { on: 'standby', sql: 'table results' }],
    ] as const)
      expect((await reducedOf(sql, { reduce })).error).toMatchObject({ code: '0A000', hint });
  });
});

describe('on a group', () => {
  test('a script may mix it with other statements', async () => {
    const replies = await (await login()).ask(send.query(`begin; ${TOTAL}; select 1; commit`));
    expect(rowsOf(replies).sort()).toEqual([['1', 'a'], ['1', 'b'], ['7.75']]);
  });

  test('Describe comes before Execute, values are binary, and rows come in batches', async () => {
    const client = await login();
    const sql =
      'with pgfan_each as (select id, price from items where id >= $2) select id * $2 + $1, price from pgfan_each order by id';
    const described = await client.ask(send.parse('s', sql), send.describe('S', 's'), send.sync);
    expect(typesOf(described)).toBe('1tTZ');
    expect(described[1]!.body).toEqual(Buffer.concat([Buffer.from([0, 2]), int32(23), int32(23)]));
    expect(described[2]!.body.readInt16BE()).toBe(2);
    const bind = send.bind('s', ['10', int32(1)], '', { binaryResults: true });
    const replies = await client.ask(bind, send.execute('', 2), send.execute('', 2), send.sync);
    expect(typesOf(replies)).toBe('2DDsDCZ');
    expect(replies.filter(({ type }) => type === 'D').map(({ body }) => body.readInt32BE(6))).toEqual([
      11, 12, 13,
    ]);
    expect(errorOf(await client.ask(send.bind('s', ['1']), send.execute(), send.sync))?.C).toBe('08P01');
  });

  test('a driver that describes first reads an enum, and a cursor', async () => {
    const sql = postgres({ host: '127.0.0.1', port, user: 'app', database: 'shards', max: 1 });
    onTestFinished(() => sql.end());
    const batches = [];
    const query = sql`with pgfan_each as (select * from items where mood >= ${'sad'}) select mood, price from pgfan_each order by 1`;
    for await (const batch of query.cursor(2)) batches.push(batch.map(({ mood }) => mood));
    expect(batches).toEqual([['sad', 'calm'], ['busy']]);
  });

  test("a failed target fails it with that target's error, and nothing may be written", async () => {
    const client = await login();
    const replies = await client.ask(
      send.query('with pgfan_each as (select 2 / (id - 1) from items) select count(*) from pgfan_each'),
    );
    expect(typesOf(replies)).toBe('EZ');
    expect(errorOf(replies)).toMatchObject({
      C: '22012',
      M: expect.stringContaining('1 of 2 targets failed'),
    });
    for (const [sql, code] of [
      [`${ITEMS_CTE} insert into log select id from pgfan_each`, '25006'],
      ['with pgfan_each as (delete from items returning id) table pgfan_each', '25006'],
      [`explain ${TOTAL}`, '0A000'],
    ])
      expect(errorOf(await client.ask(send.query(sql!)))?.C, sql).toBe(code);
  });

  test("pgfan.reduce_on chooses among the user's targets, and follows transactions", async () => {
    const where =
      'with pgfan_each as (select id from items) select distinct current_database() from pgfan_each';
    const client = await login();
    await client.rows(`begin; set local pgfan.reduce_on = 'hub'`);
    expect(await client.value(where)).toBe(hub.name);
    expect(errorOf(await client.ask(send.parse('', TOTAL), send.describe('S'), send.sync))?.C).toBe('42804');
    await client.rows('commit');
    expect(await client.value(where)).toBe(a.name);
    await client.rows('set pgfan.reduce_on to b');
    expect(await client.value(where)).toBe(b.name);
    await client.rows('reset pgfan.reduce_on');
    expect(await client.value(where)).toBe(a.name);

    const options = '-c pgfan.reduce_on=hub';
    expect(await (await login({ options })).value(where)).toBe(hub.name);
    const narrow = await login({ user: 'narrow', options });
    for (const sql of [where, 'set pgfan.reduce_on = hub'])
      expect(errorOf(await narrow.ask(send.query(sql)))?.M).toBe('pgfan.reduce_on: there is no target "hub"');
  });

  test("of schemas, the outer query runs in the first one's", async () => {
    const client = await (await serveSchemas()).login('legacy');
    const sql = 'with pgfan_each as (table t) select max(who), (select who from t) from pgfan_each';
    const replies = await client.ask(
      send.parse('', sql),
      send.describe('S'),
      send.bind(),
      send.execute(),
      send.sync,
    );
    expect(rowsOf(replies)).toEqual([['t_3', 't_1']]);
  });

  test('the wait for the backend of the outer query has its own limit', async () => {
    const limited = await serve({
      connections: [connections[0], { ...connections[2], pool: { max: 1 } }],
      wire: { port: 0, auth: 'trust', waitTimeoutMs: 300 },
    });
    const client = await WireClient.login(limited.service.wirePort!, 'a*', {
      options: '-c pgfan.reduce_on=hub',
    });
    await openSession(limited, { targets: 'hub' });
    const sql = 'with pgfan_each as (select 1 from pg_sleep(0.4)) table pgfan_each';
    expect(errorOf(await client.ask(send.query(sql)))?.C).toBe('53300');
  });
});

test('on one target, the pooler leaves it an ordinary CTE', async () => {
  expect(await (await WireClient.login(port, 'b')).value(TOTAL)).toBe('6.25');
});
