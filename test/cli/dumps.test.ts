import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { pointAt } from '../../src/cli/query/error-lines.js';
import { decodeScript } from '../../src/cli/query/script-encoding.js';
import { readSql } from '../../src/cli/query/sql-source.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { serveForFile } from '../support/service.js';
import { pgfan } from './support.js';

const db = await createDatabase('create table t (id int primary key, body text)');
const { url, run } = await serveForFile({ connections: [{ name: 'db', dsn: db.dsn }] });

function saved(...contents: (string | Buffer)[]) {
  const folder = tempFolder();
  return contents.map((content, index) => {
    writeFileSync(join(folder, `${index + 1}.sql`), content);
    return join(folder, `${index + 1}.sql`);
  });
}
const dump = (dsn: string, ...flags: string[]) =>
  execFileSync(join(sharedPostgres().binDir, 'pg_dump'), [...flags, dsn]);
const contentOf = (dsn: string) => String(dump(dsn)).replace(/^\\(un)?restrict .*$/gm, '');

test('a dump with data loads as it was, in its own encoding and in several files', async () => {
  const { dsn } = await createDatabase(String.raw`
    create table note (id serial primary key, body text, raw bytea);
    create table "empty; one" (note int references note);
    insert into note (body, raw) values ('it''s $$ /* Ã©', '\x00ff'), (E'\n\\.\ncommit;\r\n\\connect x', null), ('', '');
    select lo_from_bytea(7000, 'large')`);
  for (const files of [
    [dump(dsn, '-E', 'LATIN1')],
    [dump(dsn, '--section=pre-data'), dump(dsn, '--section=data'), dump(dsn, '--section=post-data')],
  ]) {
    const copy = await createDatabase();
    const flags = saved(...files).flatMap((path) => ['-f', path]);
    expect(await pgfan(['query', '-q', '-d', `copy=${copy.dsn}`, ...flags])).toMatchObject({
      code: 0,
      stderr: '',
    });
    expect(contentOf(copy.dsn)).toBe(contentOf(dsn));
  }
});

test('every byte that an encoding defines is read as the server reads it', async () => {
  const encodings = await db.query(`
    create function pg_temp.decoded(byte int, encoding text) returns text language plpgsql as $$
      begin return convert_from(set_byte('x', 0, byte), encoding); exception when others then return null; end $$;
    select name, array(select pg_temp.decoded(byte, name) from generate_series(128, 255) byte) as characters
    from generate_series(0, 40) id, pg_encoding_to_char(id) name where name ~ '^(LATIN.$|ISO|WIN|KOI)'`);
  expect(encodings).toHaveLength(26);
  for (const { name, characters } of encodings) {
    const read = (byte: number) => {
      try {
        return decodeScript(Buffer.from([...Buffer.from(`set names '${name}';--`), byte]), 'f').at(-1);
      } catch {
        return null;
      }
    };
    expect([name, characters.map((known, index) => known && read(128 + index))]).toEqual([name, characters]);
  }
});

test('text that cannot be decoded is named with its line', () => {
  const decode = (text: string) => () => decodeScript(Buffer.from(text, 'latin1'), 'f');
  expect(decode("set client_encoding = 'EUC_JP';\nselect '\xa4\xa2'")).toThrow(/^f:2: .*pg_dump -E UTF8/);
  expect(decode("copy t from stdin;\nset names 'latin1';\n\xe9\n\\.\n")).toThrow(/^f:3: .*not valid UTF-8/);
  expect(decode("set names 'latin1';\ncopy t from stdin (encoding 'latin1');\n\xe9\n\\.")).toThrow(/^f:2: /);
});

test('data does not run on into the next file, and commands after it are refused', async () => {
  for (const open of ['copy t from stdin;\n1\ta\n', 'copy t from stdin'])
    await expect(readSql(undefined, saved(`select 1;\n${open}`, '2\tb\n'))).rejects.toThrow(
      /1\.sql:2: 0A000/,
    );
  await expect(readSql(undefined, saved('copy t from stdin;\n', 'copy t from stdin;\n\\.'))).rejects.toThrow(
    /1\.sql:1: /,
  );
  await expect(readSql("copy t from stdin;\n1\t'\n\\.\n\\i other")).rejects.toThrow(/line 4: \\i is a psql/);
});

test('a bad row is shown with its file and line', async () => {
  const files = saved('copy t from stdin;\n1\t😀\n\\.', '-- more\ncopy t from stdin;\n2\tb\nthree\tc\n\\.\n');
  const { code, stderr } = await pgfan(['query', '--url', url, ...files.flatMap((path) => ['-f', path])]);
  expect(code).toBe(1);
  expect(stderr).toContain('  2.sql:4: three c\n  CONTEXT: COPY t, line 2');
});

test.each([
  ['', '1\ta\\\nb\n2\t"\nbad\tc\n'],
  ['csv', '1,"a\nb"\n2,"c\n""\nd"\nbad,"e\nf"\n'],
  ['(format csv, header)', 'id,body\n1,"a\nb"\nbad,c\n'],
  ['csv', '1,"a\nb"\r\n2,"c\nd\r\ne"\r\nbad,f\r\n3,g\r\n'],
  [`csv quote as '''' escape E'\\\\'`, `1,'a\\'\nb'\n2,"\nbad,c\n`],
])('a bad row is found after rows of several lines: %s %j', async (options, data) => {
  const text = `copy t from stdin ${options};\n${data}\\.\n`;
  const line = text.slice(0, text.indexOf('bad')).split('\n').length;
  const [shown] = pointAt({ text }, (await run(text)).error, { width: 80 } as any);
  expect(shown).toContain(`LINE ${line}: bad`);
});
