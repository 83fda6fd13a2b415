import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readFolder } from '../../../src/cli/migrate/folder.js';
import { folderOf, type Files } from './support.js';

const SQL = 'select 1;\n';
const DBMATE = `-- migrate:up\n${SQL}-- migrate:down\n\\q\n`;

const named = (...paths: string[]): Files => Object.fromEntries(paths.map((path) => [path, SQL]));
const labelsIn = (folder: string) => readFolder(folder).map(({ version, name }) => `${version} ${name}`);

test.each<[string, Files, string[]]>([
  [
    'Flyway',
    named(
      ...['V1_10__c.sql', 'V1.2__b_x.sql', 'V1.sql', '2024/q1/V10__d.SQL', 'views/R__all_orders.sql'],
      ...['U1.2__b_x.sql', 'afterClean.sql', 'beforeEachUndo__log.sql', 'flyway.conf'],
    ),
    ['1 ', '1.2 b_x', '1_10 c', '10 d', 'R__all_orders all_orders'],
  ],
  [
    'golang-migrate',
    named('000002_b.up.sql', '000002_b.down.sql', '000001_a.up.sql', '000001_a.DOWN.SQL', 'embed.go'),
    ['000001 a', '000002 b'],
  ],
  ['dbmate', { '20240101120000_a.sql': DBMATE, 'schema.sql': SQL }, ['20240101120000 a']],
  [
    'goose',
    { '00001_a.sql': `-- +goose Up\n${SQL}-- +goose Down\n`, ...named('main.go', '00001_a_test.go') },
    ['00001 a'],
  ],
  [
    'Prisma',
    named(
      ...['20240101120000_add_2fa/migration.sql', '20240101120000_add_2fa/down.sql'],
      ...['0_init/migration.sql', 'migration_lock.toml'],
    ),
    ['0 init', '20240101120000 add_2fa'],
  ],
  [
    'Drizzle',
    named('0000_wild_storm.sql', 'meta/_journal.json', 'meta/0000_snapshot.json', 'schema.ts'),
    ['0000 wild_storm'],
  ],
  [
    'plain',
    {
      ...named('10-c.sql', '9_2024_b.sql', '007.sql', 'README.md', '9_2024_b.sql~', '9_notes.txt'),
      ...named('.hidden.sql', '._007.sql', '.git/1_x.sql'),
      '11_empty.sql': '',
    },
    ['007 ', '9 2024_b', '10 c', '11 empty'],
  ],
])('reads a folder of %s', (_, files, labels) => {
  expect(labelsIn(folderOf(files))).toEqual(labels);
});

test('gives the whole text, in whatever way it was saved', () => {
  const text = "-- migrate:up\r\nselect 'é';\r\n-- migrate:down\r\nselect 2;\r\n";
  const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le');
  const files = {
    '1_a.sql': text,
    '2_b.sql': `\ufeff${text}`,
    '3_c.sql': utf16,
    '4_d.sql': Buffer.from(utf16).swap16(),
  };
  expect(readFolder(folderOf(files)).map(({ sql }) => sql)).toEqual(Array(4).fill(text));
});

test("takes a file's Flyway settings, and what only looks like a placeholder or a psql command", () => {
  const folder = folderOf({
    'V1__a.sql': "select '${price}'",
    'V1__a.sql.conf': '# why\r\nexecuteInTransaction = false\r\nplaceholderReplacement=false\r\n',
    'V2__b.sql': '-- uses ${nothing}\nselect $${a}$$::text[];\ncopy t from stdin;\n\\N\n\\.\n',
  });
  expect(readFolder(folder).map(({ transaction }) => transaction)).toEqual([false, undefined]);
});

test('follows links, but not in a circle, and names one that leads nowhere', () => {
  const elsewhere = folderOf(named('x.sql', 'more/V2__b.sql'));
  const folder = folderOf({});
  symlinkSync(join(elsewhere, 'x.sql'), join(folder, 'V1__a.sql'));
  symlinkSync(join(elsewhere, 'more'), join(folder, 'more'));
  symlinkSync(folder, join(elsewhere, 'more', 'back'));
  expect(labelsIn(folder)).toEqual(['1 a', '2 b']);
  symlinkSync('gone', join(folder, 'V3__c.sql'));
  expect(() => readFolder(folder)).toThrow(/V3__c.sql: it is a link to nothing/);
});

test.each<[Files, RegExp]>([
  [named('seed.sql'), /seed.sql fits no layout/],
  [named('schema.sql'), /schema.sql fits no layout/],
  [named('V2_one_underscore.sql'), /V2_one_underscore.sql fits no layout/],
  [named('V01.0__twin.sql'), /1_a.sql and .*V01.0__twin.sql have the same version/],
  [named('2_b.go'), /2_b.go is named like a migration/],
  [named('java/V2__B.java'), /V2__B.java is named like a migration/],
  [named('2_b.sql.txt'), /2_b.sql.txt is named like a migration/],
  [named('afterMigrate__grants.sql'), /afterMigrate__grants.sql is a Flyway callback/],
  [named('B5__all.sql'), /B5__all.sql is a Flyway baseline/],
  [named('seeds/2_users.sql'), /2_users.sql is in a subfolder/],
  [named('2_b/migration.sql', '3_c/README.md'), /3_c has no migration.sql/],
  [named('V2__gone.sql.conf'), /settings for V2__gone.sql, which is missing/],
  [{ '1_a.sql.conf': '\nshouldExecute=false' }, /1_a.sql.conf:2: pgfan cannot honour "shouldExecute=false"/],
  [{ 'V2__b.sql': "\nselect '${owner}'" }, /V2__b.sql:2: .* placeholder \$\{owner\}/],
  [{ '2_b.sql': '-- +goose Up\n-- +goose ENVSUB ON\nselect 1' }, /2_b.sql:2: .*ENVSUB/],
  [{ '2_b.sql': `${SQL}\\i other.sql` }, /2_b.sql:2: \\i is a psql command/],
  [{ '2_b.sql': `${SQL}-- migrate:down\n` }, /2_b.sql has a down marker and no up marker/],
  [{ '2_b.sql': Buffer.from("\nselect 'é'", 'latin1') }, /2_b.sql:2: this line is not valid UTF-8/],
  [named('x.sql', 'y.sql'), /x.sql fits no layout.*\n.*y.sql fits no layout/],
])('refuses a folder by its faulty file: %#', (files, message) => {
  expect(() => readFolder(folderOf({ '1_a.sql': SQL, ...files }))).toThrow(message);
});

test('refuses what is no folder of migrations', () => {
  const folder = folderOf(named('README.md'));
  expect(() => readFolder(folder)).toThrow('holds no migrations');
  expect(() => readFolder(join(folder, 'gone'))).toThrow('there is no such folder');
  expect(() => readFolder(join(folder, 'README.md'))).toThrow('is a file');
  expect(() => readFolder('postgres://app:secret@db/app')).toThrow(/^expected a folder .* DSN or URL$/);
});
