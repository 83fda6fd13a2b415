import { describe, expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { serveDatabase, serveForFile } from '../support/service.js';

const db = await createDatabase(`
  create domain qty as int check (value > 0);
  create domain big_id as int8;
  create domain doc as jsonb;
  create domain tags as text[];
  create domain moment as timestamp;
  create type mood as enum ('sad', 'so, so');
  create type pair as (a int, b text);
  create table docs (j json, b jsonb, a int[]);
  create table words (s text)`);
const { run, call, stream } = await serveForFile({
  connections: [{ name: 'db', dsn: db.dsn, pool: { max: 1 } }],
});

const rawAnswer = (fields: string) => call('POST', '/v1/query', `{"targets": "db", ${fields}}`);

describe('values', () => {
  test.each([
    [
      'int8 keeps every digit',
      `9007199254740993::int8, '-9223372036854775808'::int8, 5::int8, 2147483647`,
      ['9007199254740993', '-9223372036854775808', '5', 2147483647],
    ],
    [
      'floats outside JSON are strings',
      `'NaN'::float8, 'Infinity'::float8, '-Infinity'::float4, 0.1::float4, 0.1::float8 + 0.2::float8, 1e100::float8, null::float8`,
      ['NaN', 'Infinity', '-Infinity', 0.1, 0.30000000000000004, 1e100, null],
    ],
    [
      'times keep microseconds',
      `timestamp '2031-07-09 04:05:06.000007', timestamptz '2031-07-09 23:59:59.999999+00', time '04:05:06.123456', timestamp '2031-07-09 00:00'`,
      [
        '2031-07-09T04:05:06.000007',
        '2031-07-09T23:59:59.999999+00:00',
        '04:05:06.123456',
        '2031-07-09T00:00:00',
      ],
    ],
    [
      'infinite times',
      `'infinity'::timestamptz, '-infinity'::timestamp, 'infinity'::date, array['-infinity', '2001-02-03 04:05:06']::timestamp[]`,
      ['infinity', '-infinity', 'infinity', ['-infinity', '2001-02-03T04:05:06']],
    ],
    [
      'array elements are unquoted',
      String.raw`array[null, 'NULL', 'null', '', ' pad ', 'x,y', 'say "hi"', 'back\slash', '{}', E'two\nlines']`,
      [[null, 'NULL', 'null', '', ' pad ', 'x,y', 'say "hi"', 'back\\slash', '{}', 'two\nlines']],
    ],
    [
      'arrays lose bounds and keep dimensions',
      `'[0:1]={70,80}'::int[], '[-2:-1][5:6]={{a,b},{c,NULL}}'::text[], array['[1:1]={z}']`,
      [
        [70, 80],
        [
          ['a', 'b'],
          ['c', null],
        ],
        ['[1:1]={z}'],
      ],
    ],
    ['bytea is hex', `decode('00ff5c22', 'hex'), ''::bytea, null::bytea`, ['\\x00ff5c22', '\\x', null]],
    [
      'a domain is its base type',
      `12::qty, 9007199254740993::big_id, '{"k": [1]}'::doc, '{a,b}'::tags, '2030-01-02 03:04:05'::moment`,
      [12, '9007199254740993', { k: [1] }, ['a', 'b'], '2030-01-02T03:04:05'],
    ],
  ])('%s', async (_name, expressions, row) => {
    expect(await run(`set time zone 'UTC'; select ${expressions}`)).toMatchObject({
      status: 'ok',
      rows: [row],
    });
  });

  test('columns are named as in pg_type', async () => {
    expect((await run('select 1::int8 as a, array[2] as b')).columns).toEqual([
      { name: 'a', type: 'int8', oid: 20 },
      { name: 'b', type: '_int4', oid: 1007 },
    ]);
  });

  test('bare numbers keep every digit, in json too', async () => {
    const bare = await rawAnswer('"sql": "select 9007199254740993::int8, 5::int8", "bigNumbers": "number"');
    expect(bare.text).toContain('"rows":[[9007199254740993,5]]');
    const sql = `select '{"id": 123456789012345678901}'::jsonb, '{"x": 0.1000000000000000000000007}'::json`;
    expect((await rawAnswer(`"sql": ${JSON.stringify(sql)}`)).text).toMatch(
      /: ?123456789012345678901\b.*: ?0\.1000000000000000000000007\b/,
    );
  });

  test('values: text is what Postgres printed', async () => {
    const { rows } = await run(`select '[0:1]={70,80}'::int[], true, null::int`, { values: 'text' });
    expect(rows).toEqual([['[0:1]={70,80}', 't', null]]);
  });

  test('columns that share a name are all kept', async () => {
    const sql = 'select 1 as v, 2 as v, 3 as w';
    expect(await run(sql)).toMatchObject({
      rows: [[1, 2, 3]],
      columns: [{ name: 'v' }, { name: 'v' }, { name: 'w' }],
    });
    expect((await run(sql, { rowFormat: 'object' })).rows).toEqual([{ v: 1, v_2: 2, w: 3 }]);
    expect((await run('select 10, 20', { rowFormat: 'object' })).rows).toEqual([
      { '?column?': 10, '?column?_2': 20 },
    ]);
  });

  test('rows without columns are still rows', async () => {
    const sql = 'select from generate_series(1, 3)';
    expect(await run(sql)).toMatchObject({ rows: [[], [], []], columns: [], rowCount: 3, command: 'SELECT' });
    expect((await run(sql, { rowFormat: 'object' })).rows).toEqual([{}, {}, {}]);
  });

  test('a binary cursor gives hex', async () => {
    expect((await run('declare c binary cursor for select 258; fetch c')).rows).toEqual([['\\x00000102']]);
  });
});

describe("a database's own types", () => {
  const sql = `select 'sad'::mood, array['so, so']::mood[], array[1, 2]::qty[], (1, 'x y')::pair`;
  const row = ['sad', ['so, so'], [1, 2], '(1,"x y")'];

  test('are looked up, also for the statements after them', async () => {
    const result = await run(`${sql}; select 2`);
    expect(result.earlier[0].columns.map(({ type }) => type)).toEqual(['mood', '_mood', '_qty', 'pair']);
    expect(result).toMatchObject({ earlier: [{ rows: [row] }], rows: [[2]] });
  });

  test('are found when a dry run made them', async () => {
    const result = await run(`create type fresh as enum ('a'); select '{a}'::fresh[]`, { dryRun: true });
    expect(result).toMatchObject({ columns: [{ type: '_fresh' }], rows: [[['a']]] });
  });

  test('are text without a name once they are gone', async () => {
    const result = await run(`create type brief as enum ('a'); select '{a}'::brief[]; drop type brief`);
    expect(result.earlier[1]).toMatchObject({ columns: [{ type: null }], rows: [['{a}']] });
  });

  test('follow a rename', async () => {
    await run(`create type before as enum ('a'); select 'a'::before`);
    await run('alter type before rename to after');
    expect((await run(`select 'a'::after`)).columns[0].type).toBe('after');
  });

  test('are cached, so a rename by another client goes unseen at first', async () => {
    const own = await serveDatabase(`create type old_name as enum ('a'); create table t (v old_name)`);
    expect((await own.run('table t')).columns[0].type).toBe('old_name');
    await own.db.query('alter type old_name rename to new_name');
    expect((await own.run(`select 'a'::new_name`)).columns[0].type).toBe('old_name');
  });

  test('are looked up beside a stream too long to hold', async () => {
    const own = await serveDatabase(`create type mood as enum ('sad')`);
    const events = await own.stream({
      sql: `select array['sad']::mood[], repeat('x', 500) from generate_series(1, 8000)`,
    });
    expect(events[1].columns[0].type).toBe('_mood');
    expect(events.filter(({ row }) => row?.[0][0] === 'sad')).toHaveLength(8000);
  });

  test('wait for the end of a stream when its own transaction made them', async () => {
    const events = await stream({
      sql: `create type late as enum ('a'); select '{a}'::late[], repeat('x', 20000); select pg_sleep(0.3)`,
    });
    expect(events[1].columns[0].type).toBe('_late');
    expect(events[2].row[0]).toEqual(['a']);
  });
});

describe('output formats', () => {
  test('a changed DateStyle gives text and a warning', async () => {
    const result = await run(`set datestyle = 'SQL, DMY'; select timestamp '2024-03-04 05:06'`);
    expect(result.rows).toEqual([['04/03/2024 05:06:00']]);
    expect(result.notices).toMatchObject([
      { severity: 'WARNING', message: expect.stringContaining('DateStyle') },
    ]);
  });

  test('a changed encoding still gives valid UTF-8, and a warning', async () => {
    const result = await run(`set client_encoding = latin1; select 'a' || chr(233)`);
    expect(result.rows).toEqual([['a\ufffd']]);
    expect(result.notices).toMatchObject([
      { severity: 'WARNING', message: expect.stringContaining('client_encoding') },
    ]);
  });

  test("a database's own settings cost no digit, and its order of day and month holds", async () => {
    const own = await serveDatabase();
    await own.db.query(
      `alter database ${own.db.name} set datestyle = 'German, DMY'; alter database ${own.db.name} set extra_float_digits = -5`,
    );
    for (let round = 0; round < 2; round++) {
      expect(await own.run(`select '04/03/2024'::date, pi()`)).toMatchObject({
        rows: [['2024-03-04', Math.PI]],
        notices: [],
      });
    }
  });
});

describe('params', () => {
  test.each([
    [
      'a returned timestamp equals its source',
      `select $1::timestamp = timestamp '2031-07-09 04:05:06.000007'`,
      ['2031-07-09T04:05:06.000007'],
      [true],
    ],
    ['bytea is hex', 'select length($1::bytea), $1::bytea', ['\\x000a00'], [3, '\\x000a00']],
    [
      'a domain decides as its base type',
      'select $1::doc, $2::tags',
      [
        ['p', 'q'],
        ['p', 'q'],
      ],
      [
        ['p', 'q'],
        ['p', 'q'],
      ],
    ],
    [
      'an array is JSON or an array, by type',
      'insert into docs values ($1, $2, $3) returning j, b, a',
      [
        [3, 4],
        [3, 4],
        [3, 4],
      ],
      [
        [3, 4],
        [3, 4],
        [3, 4],
      ],
    ],
    [
      'empty and nested arrays',
      'select jsonb_typeof($1::jsonb), cardinality($2::int[]), array_dims($3::int[])',
      [
        [],
        [],
        [
          [1, 2],
          [3, 4],
        ],
      ],
      ['array', 0, '[1:2][1:2]'],
    ],
    [
      'only null is NULL',
      'select $1::text is null, $2::text, $3::text, $4::int, $5::bool, $6::int[] is null',
      [null, '', 'null', 0, false, null],
      [true, '', 'null', 0, false, true],
    ],
    ['text stays text', 'select $1::text', [`'); drop table docs; --`], [`'); drop table docs; --`]],
  ])('%s', async (_name, sql, params, row) => {
    expect(await run(sql, { params })).toMatchObject({ status: 'ok', rows: [row] });
  });

  test('a bare number keeps every digit', async () => {
    const exact = await rawAnswer(
      '"sql": "select $1::int8, $2::numeric, $3::numeric", "params": [9223372036854775807, 0.12345678901234567890123456789, 7.50]',
    );
    expect(exact.body.results[0].rows).toEqual([
      ['9223372036854775807', '0.12345678901234567890123456789', '7.50'],
    ]);
    const tooBig = await rawAnswer('"sql": "select $1::int8", "params": [9223372036854775808]');
    expect(tooBig.body.results[0]).toMatchObject({ status: 'error', rows: [], error: { code: '22003' } });
  });

  test('a NUL fails the target before anything is sent', async () => {
    const refused = { status: 'error', sent: false, safeToRetry: true, rows: [], error: { code: '22021' } };
    expect(await run('insert into words values ($1)', { params: ['left\0right'] })).toMatchObject(refused);
    expect(await run(`insert into words values ('a');\0 select 1`)).toMatchObject(refused);
    const list = [`insert into words values ('a')`, { sql: 'select $1::text', params: ['\0'] }];
    expect(await run(list, { transaction: false })).toMatchObject({ ...refused, error: { statement: 1 } });
    expect(await db.query('select * from words')).toEqual([]);
  });

  test('a list describes each statement after the ones before it ran', async () => {
    const list = [
      'create temp table fresh (a int[])',
      { sql: 'insert into fresh values ($1) returning a', params: [[1, 2]] },
    ];
    expect(await run(list)).toMatchObject({ status: 'ok', rows: [[[1, 2]]] });
  });

  test('all 65,535 can be used', async () => {
    const params = Array.from({ length: 65_535 }, (_, index) => index);
    const sql = `select cardinality(array[${params.map((index) => `$${index + 1}`)}]::text[])`;
    expect((await run(sql, { params })).rows).toEqual([[65_535]]);
  });
});
