import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { copies, serve, serveForFile } from '../support/service.js';

const db = await createDatabase();
const api = await serveForFile({ connections: copies(6, db.dsn) });

const each = (...sqls: string[]) => ({
  compare: true,
  perTarget: Object.fromEntries(sqls.map((sql, index) => [`t${index + 1}`, { sql }])),
});
const groupsOf = async (body: object) => (await api.query(body)).groups.map(({ targets }: any) => targets);
const rows = (...values: number[]) => `select unnest(array[${values}]::int[]) n`;

test('groups by rows in any order: the largest first, ties and members in target order', async () => {
  const answer = await api.query(each(rows(9), rows(1, 2, 3), rows(8), rows(3, 2, 1), rows(2, 1, 3), rows()));
  expect(answer.groups).toEqual([
    { targets: ['t2', 't4', 't5'] },
    { targets: ['t1'] },
    { targets: ['t3'] },
    { targets: ['t6'] },
  ]);
  expect(answer.results[3].rows).toEqual([[3], [2], [1]]);
});

test.each([
  ['pairs of duplicates', rows(1, 1, 3), rows(2, 2, 3)],
  ['which row is repeated', rows(1, 1, 2), rows(1, 2, 2)],
  ['a pair and nothing', rows(1, 1), rows()],
  ['NULL and the empty string', `select null::text a`, `select '' a`],
  ['where one value ends', `select 'ab' a, 'c' b`, `select 'a' a, 'bc' b`],
  ['which row a value is in', `values (1, 2), (3, 4)`, `values (1, 4), (3, 2)`],
  ['names', 'select 1 a where false', 'select 1 b where false'],
  ['types', 'select 1::int4 a', 'select 1::int8 a'],
  ['the number of rows without columns', 'select', 'select from generate_series(1, 2)'],
])('tells apart %s', async (_, one, other) => {
  expect(await groupsOf(each(one, other, other))).toEqual([['t2', 't3'], ['t1']]);
});

test("a database's own types match by name, whatever their OIDs", async () => {
  const setUp = `create type mood as enum ('ok')`;
  const dbs = [await createDatabase(setUp), await createDatabase(setUp)];
  const two = await serve({ connections: dbs.map(({ dsn }, index) => ({ name: `d${index}`, dsn })) });
  const answer = await two.query({ sql: `select 'ok'::mood, array['ok'::mood]`, compare: true });
  expect(answer.results[0].columns[0].oid).not.toBe(answer.results[1].columns[0].oid);
  expect(answer.groups).toEqual([{ targets: ['d0', 'd1'] }]);
});

test('only the last statement counts, and failed or truncated targets are in no group', async () => {
  const body = each(`${rows(7)}; ${rows(1)}`, rows(1), rows(1, 2), `${rows(1)}; select 1/0`, 'select 1/0');
  expect(await groupsOf({ ...body, maxRows: 1 })).toEqual([['t1', 't2']]);
  expect(await groupsOf(each('select 1/0'))).toEqual([]);
  expect(await api.query({ sql: rows(1), compare: false })).not.toHaveProperty('groups');
});

test('goes with reduce, in JSON, in a stream and in a job', async () => {
  const body = {
    ...each(rows(5), rows(1, 2), rows(2, 1)),
    reduce: { on: 't6', sql: 'select sum(n) from results' },
  };
  const groups = [{ targets: ['t2', 't3'] }, { targets: ['t1'] }];
  const both = { groups, reduced: { status: 'ok', rows: [['11']] } };
  expect(await api.query(body)).toMatchObject(both);

  expect((await api.stream(body)).slice(-3)).toMatchObject([
    { type: 'reduced', ...both.reduced },
    { type: 'groups', groups },
    { type: 'end', status: 'ok' },
  ]);

  const { id } = (await api.call('POST', '/v1/jobs', body)).body;
  expect((await api.call('GET', `/v1/jobs/${id}/results?after=3`)).body).toMatchObject(both);
});
