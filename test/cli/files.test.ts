import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { readSql } from '../../src/cli/query/sql-source.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { serveForFile } from '../support/service.js';
import { pgfan, start } from './support.js';

const db = await createDatabase(`create type mood as enum ('fine')`);
const { url } = await serveForFile({ connections: [{ name: 'db', dsn: db.dsn }] });
const env = { PGFAN_URL: url };

function saved(files: Record<string, string>) {
  const folder = tempFolder();
  return Object.entries(files).map(([name, text]) => {
    const path = join(folder, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text);
    return path;
  });
}
const flagsFor = (files: Record<string, string>) => saved(files).flatMap((path) => ['-f', path]);
const run = (files: Record<string, string>, ...more: string[]) =>
  pgfan(['query', ...flagsFor(files), ...more], env);

test('files and stdin run in order, however each ends', async () => {
  const files = {
    '1.sql': 'create table seen (id serial, what text)',
    '2.sql': `\ufeffinsert into seen (what) values ('😀') -- no line break`,
    '3.sql': '-- only a comment',
    '4.sql': `insert into seen (what) values ('c:\\');\r\n`,
  };
  const last = flagsFor({ '5.sql': 'select what from seen order by id' });
  const { child, exited } = start(['query', ...flagsFor(files), '-f', '-', ...last, '--format', 'csv'], env);
  child.stdin!.end(`insert into seen (what) values ('piped')`);
  expect(await exited).toMatchObject({
    code: 0,
    stdout: 'pgfan_target,what\r\ndb,😀\r\ndb,c:\\\r\ndb,piped\r\n',
  });
});

test.each([
  ['a position', 'select 1;\nselect nope', [], /2\.sql:2: select nope\n +\^/],
  ['the end of a file', '\nselect 1 +\n\n', [], /2\.sql:2: select 1 \+\n +\^/],
  ['a position, in a dry run', '\n\nselect nope', ['--dry-run'], /2\.sql:3: select nope\n/],
  ['no position', 'select 1;\ndrop table nope', [], /2\.sql:2: drop table nope\n\n/],
  ['no position, with once', 'select 1;\ndrop table nope', ['--once', 'k'], /2\.sql:2: drop table nope\n\n/],
  [
    'no position, after a dump',
    '\\restrict k\ndrop table nope;\n\\unrestrict k',
    [],
    /2\.sql:2: drop table nope;\n\n/,
  ],
  ['a statement', 'select 1;\nselect 1 / 0', ['--no-transaction'], /2\.sql:2: select 1 \/ 0\n\n/],
  [
    'rows held back',
    `select 'fine'::mood;\ndrop table nope`,
    [],
    /2\.sql:2: |2\.sql:1: .*\n.*later statement/,
  ],
])('an error with %s names its file and line', async (_, text, flags, place) => {
  const { code, stderr } = await run(
    { '1.sql': `select\n'😀😀😀'`, '2.sql': text, '3.sql': 'select 3' },
    ...flags,
  );
  expect([code, stderr]).toEqual([1, expect.stringMatching(place)]);
});

test('files fail together, and namesakes are told apart', async () => {
  const { stderr } = await run({ 'a/up.sql': 'create table undone ()', 'b/up.sql': 'select nope' });
  expect(stderr).toContain('b/up.sql:1:');
  expect(await db.query(`select to_regclass('undone') as found`)).toEqual([{ found: null }]);
});

test.each([
  `select 'a`,
  `select 'it\\'s';`,
  'select "a',
  'do $$ begin',
  '/* a /* b */',
  'select (1',
  'create function f() returns int begin atomic select 1;',
])('a file that ends in %s does not run into the next', async (text) => {
  const paths = saved({
    '1.sql': `select '😀'`,
    '2.sql': `select '😀';\n${text}`,
    '3.sql': `' " $$ */ ) end`,
  });
  await expect(readSql(undefined, paths)).rejects.toThrow(/2\.sql:2: .* open at the end of the file/);
});

test("nor does a string that only the server's setting leaves open", async () => {
  const old = await createDatabase();
  await old.query(`alter database ${old.name} set standard_conforming_strings = off`);
  const files = { '1.sql': `select 'c:\\'`, '2.sql': `-- it's\n` };
  expect(await run(files, '-d', `old=${old.dsn}`)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('42601'),
  });
  const escaped = saved({ '1.sql': `select 'it\\'s'`, '2.sql': 'select 2' });
  expect((await readSql(undefined, escaped, { standard_conforming_strings: 'off' })).spans).toHaveLength(2);
});

test('SQL from two kinds of source, stdin twice and an empty file are refused', async () => {
  const [file, empty] = saved({ '1.sql': 'select 1', 'empty.sql': '\n' });
  await expect(readSql('select 2', [file])).rejects.toThrow('not both');
  await expect(readSql('2.sql', [file])).rejects.toThrow('its own -f');
  await expect(readSql(undefined, ['-', '-'])).rejects.toThrow('only once');
  await expect(readSql(undefined, [file, empty])).rejects.toThrow('empty.sql is empty');
});

test("pg_dump's two psql commands pass untouched, and no others", async () => {
  const text = '--\r\n\\restrict 9aB\r\nselect 1;\n\\unrestrict 9aB';
  expect(await readSql(text)).toEqual({ text });
  for (const line of ['\\connect x', '\\restricted k', '\\restrict k \\! ls', '\\restrict'])
    await expect(
      readSql(undefined, saved({ '1.sql': 'select 1', '2.sql': `${text}\n${line}\n` })),
    ).rejects.toThrow(/2\.sql:5: .* is a psql command/);
});

test('the output of pg_dump -s loads, alone and before another file', async () => {
  const dumpOf = ({ dsn }) =>
    execFileSync(join(sharedPostgres().binDir, 'pg_dump'), ['-s', dsn], { encoding: 'utf8' });
  const withoutKeys = (dump: string) => dump.replace(/^\\(un)?restrict .*$/gm, '');
  const dump = dumpOf(
    await createDatabase(`create table folder (id serial primary key, path text default 'd:\\');
      create function one() returns int language plpgsql as $$ begin return 1; end $$`),
  );
  for (const files of [{ 'dump.sql': dump }, { 'dump.sql': dump, 'then.sql': 'select public.one()' }]) {
    const copy = await createDatabase();
    expect(await run(files, '-q', '-d', `copy=${copy.dsn}`)).toMatchObject({ code: 0, stderr: '' });
    expect(withoutKeys(dumpOf(copy))).toBe(withoutKeys(dump));
  }
});

test('a file may set how the strings of the next are read', async () => {
  const files = {
    '1.sql': 'set standard_conforming_strings = off',
    '2.sql': `select 'it\\'s' as s`,
    '3.sql': `select 'd:\\\\' as s`,
  };
  expect(await run(files, '--format', 'csv')).toMatchObject({
    code: 0,
    stdout: `pgfan_target,s\r\ndb,it's\r\ndb,d:\\\r\n`,
  });
});
