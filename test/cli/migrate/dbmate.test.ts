import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { dbmateArgs, findDbmate } from '../../support/dbmate.js';
import { createDatabase } from '../../support/postgres.js';
import { pgfan } from '../support.js';
import { folderOf, rowsOf } from './support.js';

const dbmate = findDbmate();

const adding = (column: string) =>
  `-- migrate:up\nalter table t add ${column} int;\n\n-- migrate:down\nalter table t drop ${column};\n`;

test('adopts the histories that dbmate wrote, and carries on from each', async ({ skip }) => {
  skip(!dbmate, "dbmate's binary is missing for this platform");
  const folder = folderOf({
    '20240101000000_create.sql': '-- migrate:up\ncreate table t (a int);\n-- migrate:down\ndrop table t;\n',
    '20240102000000_index.sql':
      '-- migrate:up transaction:false\ncreate index concurrently on t (a);\n-- migrate:down\n',
    '20240103000000_b.sql': adding('b'),
  });
  const dbs = await Promise.all([createDatabase(), createDatabase(), createDatabase()]);
  const [ahead, behind] = dbs;
  for (const { dsn } of [ahead, behind]) execFileSync(dbmate!, [...dbmateArgs(dsn, folder), 'up']);
  execFileSync(dbmate!, [...dbmateArgs(behind.dsn, folder), 'rollback']);
  folderOf({ '20240104000000_c.sql': adding('c') }, folder);
  const targets = ['ahead', 'behind', 'fresh'].flatMap((name, at) => ['-d', `${name}=${dbs[at].dsn}`]);
  const migrate = (...args: string[]) => pgfan(['migrate', ...args, folder, ...targets]);

  const refused = await migrate('up', '-x', 'fresh');
  expect(refused.code).toBe(1);
  expect(refused.stderr).toMatch(/^ahead, behind: .*schema_migrations .* pgfan migrate adopt\n\n/);

  const adopted = await migrate('adopt');
  expect(adopted.code, adopted.stderr).toBe(0);
  expect(rowsOf(adopted.stdout)).toEqual([
    ['20240103000000', '1', 'adopted', '3 files', '20240104000000', 'ahead'],
    ['20240102000000', '1', 'adopted', '2 files', '2 files', 'behind'],
    ['none', '1', 'unchanged', '4 files', 'fresh'],
  ]);

  const { code, stdout } = await migrate('up', '--format', 'json');
  expect(code).toBe(0);
  expect(
    JSON.parse(stdout).results.map(({ migration }) => migration.applied.map(({ name }) => name)),
  ).toEqual([['c'], ['b', 'c'], ['create', 'index', 'b', 'c']]);
  for (const db of dbs) {
    expect(await db.query('select count(a + b + c)::int n from t')).toEqual([{ n: 0 }]);
    expect(await db.query("select from pg_indexes where tablename = 't'")).toHaveLength(1);
  }
  expect(await behind.query('select from schema_migrations')).toHaveLength(2);
});
