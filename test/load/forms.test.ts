// CSV as people and spreadsheets save it.
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { loadFixture, warningsOf } from './support.js';

const { db, tableOf } = await loadFixture();
const PEOPLE = 'id int, full_name text, note text';
const PLAIN = 'id,full_name,note\n1,Zoë,\n2,"Li, Bo",""\n';
const ROWS = ['(1,Zoë,)', '(2,"Li, Bo","")'];
const dividedBy = (separator: string) => PLAIN.replace(/,(?! )/g, separator);
const utf16 = (text: string) => Buffer.from(text, 'utf16le');

test.each<[string, string | Buffer, object?]>([
  ['commas', PLAIN],
  ['semicolons', dividedBy(';')],
  ['semicolons, and a comma without quotes', dividedBy(';').replace('"Li, Bo"', 'Li, Bo')],
  ['tabs', dividedBy('\t')],
  ['pipes', dividedBy('|')],
  ["Excel's sep= line", `sep=:\r\n${dividedBy(':')}`],
  ['a separator that is given', dividedBy('^'), { separator: '^' }],
  ['a BOM', `\ufeff${PLAIN}`],
  ['a BOM before a quote', `\ufeff${PLAIN.replace('id', '"id"')}`],
  ['UTF-16', utf16(`\ufeff${dividedBy('\t')}`)],
  ['big-endian UTF-16', utf16(`\ufeff${PLAIN}`).swap16()],
  ['UTF-16 without a BOM', utf16(PLAIN)],
  ['an encoding that is given', Buffer.from(PLAIN, 'latin1'), { encoding: 'latin1' }],
  ['CRLF', PLAIN.replaceAll('\n', '\r\n')],
  ['lone CR', PLAIN.replaceAll('\n', '\r')],
  ['mixed line ends, and none at the end', PLAIN.replace('\n', '\r\n').trimEnd()],
  ['a title', `Customers\n${PLAIN}`],
  ['a title with separators', `Customers, "new";;\nAs of;2024-03-01;\n;;\n${dividedBy(';')}`],
  ['a title as wide as the header', `Made by,Ann,today\n${PLAIN}`],
  ['a title whose end is given', `id,b\n1,2\n${PLAIN}`, { headerLine: 3 }],
  ['empty rows', `\n;;\n${dividedBy(';').replaceAll('\n', '\n\n;;;\n  \n')}`],
  ['trailing empty columns', PLAIN.replaceAll('\n', ',,\n')],
  ['trailing empty columns in the header alone', PLAIN.replace('\n', ',,\n')],
  ['a separator after every row', PLAIN.replaceAll('\n', ',\n').replace(',\n', '\n')],
  ['an empty first column', PLAIN.replace(/^(?=.)/gm, ',')],
  ["the header's case and spaces", PLAIN.replace('id,full_name,note', ' ID , Full Name,"NOTE "')],
  ['another order', 'note,id,full_name\n,1,Zoë\n"",2,"Li, Bo"\n'],
  ['spaces around quotes', PLAIN.replace('"Li, Bo"', ' "Li, Bo" ')],
  ['a pgfan_target column', 'pgfan_target,id,full_name,note\r\na,1,Zoë,\r\nb,2,"Li, Bo",""\r\n'],
])('it reads %s', async (_, file, options) => {
  const { load, rows } = await tableOf(PEOPLE);
  expect(await load(file, options)).toMatchObject({ status: 'ok', command: 'COPY', rowCount: 2 });
  expect(await rows()).toEqual(ROWS);
});

test('values stay as they are', async () => {
  const { load, table } = await tableOf('n serial, v text');
  await load('v\n\\.\n"a\r\n\\.\nb"\n\\N\n5" disk\n x \n"say ""hi"""\n');
  await load(Buffer.from('v\n\x80\x93\n', 'latin1'), { encoding: 'WIN1252' });
  const values = (await db.query(`select v from ${table} order by n`)).map(({ v }) => v);
  expect(values).toEqual(['\\.', 'a\r\n\\.\nb', '\\N', '5" disk', ' x ', 'say "hi"', '€“']);
});

test('what is left out is said', async () => {
  const { load } = await tableOf(PEOPLE);
  expect(warningsOf(await load(`Customers\n${PLAIN},,\n`))).toEqual([
    'pgfan: the text above the header on line 2 was taken for a title, and left out',
    'pgfan: left out 1 empty row',
  ]);
  expect(await load(`${PLAIN},,\n`, { emptyRows: 'null' })).toMatchObject({ rowCount: 3, notices: [] });
});

test('an empty row is a row of NULLs only where pgfan could have written it', async () => {
  const file = 'a,b\r\n,\r\n,\r\n1,2\r\n,\r\n3,4\r\n';
  const { load } = await tableOf('a int, b int check (b < 5)');
  expect(warningsOf(await load(file))).toEqual([expect.stringContaining('read 3 empty rows as NULLs')]);
  expect(await load(file, { decimal: 'point' })).toMatchObject({ rowCount: 5 });
  expect(await load(file, { emptyRows: 'skip' })).toMatchObject({ rowCount: 2 });
  for (const other of [file.toUpperCase(), file.replaceAll(',', ';'), `Title\r\n${file}`, `${file}\r\n`])
    expect(await load(other), other).toMatchObject({ rowCount: 2 });
  expect(await (await tableOf('a int primary key, b int')).load(file)).toMatchObject({ rowCount: 2 });
  expect((await load(`${file},\r\n5,6\r\n`)).error.message).toMatch(/^line 8, column "b"/);
  const strict = await tableOf('a int, b int, check (num_nulls(a, b) < 2)');
  expect((await strict.load('a,b\r\n1,2\r\n,\r\n3,4\r\n')).error.message).toMatch(/^line 3:/);
  expect((await load(`a,b\r\n${'1,\r\n,\r\n'.repeat(50_001)}`)).error.message).toContain('--empty-rows null');
});

test('a space after each separator is kept, with a warning', async () => {
  const { load, rows } = await tableOf(PEOPLE);
  expect(warningsOf(await load('id, note\n1, a\n'))).toEqual([expect.stringContaining('spaces were kept')]);
  expect(await rows()).toEqual(['(1,," a")']);
});

test('in one column an empty line is NULL, unless the column cannot be', async () => {
  const file = 'Our codes\nCode\na;b\n\nc\n';
  const nullable = await tableOf('code text');
  expect(warningsOf(await nullable.load(file))[1]).toContain('--empty-rows skip');
  expect(await nullable.rows()).toEqual(['()', '(a;b)', '(c)']);
  expect(await nullable.load(file, { emptyRows: 'skip' })).toMatchObject({ rowCount: 2 });
  const required = await tableOf('code text primary key');
  expect(await required.load(file)).toMatchObject({ rowCount: 2 });
  expect(await required.load(`${file}d\n`, { onConflict: 'ignore' })).toMatchObject({ rowCount: 1 });
});

test.each<[string | Buffer, RegExp]>([
  ['', /the file is empty/],
  ['\n,,\n', /the file is empty/],
  ['id,full_name;note\n1,a;b\n', /by semicolon or by comma.*--separator/],
  [Buffer.from(PLAIN, 'latin1'), /line 2 is not UTF-8.*--encoding windows-1252/],
  [Buffer.from('id,note\n1,"a\nb\n\xe9"\n', 'latin1'), /line 4 is not UTF-8/],
  [Buffer.concat([utf16(`\ufeff${PLAIN}`), Buffer.of(1)]), /not valid utf-16le/],
  [`${PLAIN}3,a\0,b\n`, /line 4 has a NUL/],
  [`${PLAIN}3,a\n`, /line 4 has 2 fields, but the header on line 1 has 3/],
  [`${PLAIN}3,a,b,c\n`, /line 4 has 4 fields/],
  [`${PLAIN}3,Li, Bo,\n`, /line 4 has 4 fields/],
  ['id,note\n1,a,b\n', /line 2 has 3 fields/],
  [`${PLAIN}3,"a,b\n4,c,d\n`, /line 4 has a quote that is never closed/],
  [`${PLAIN}3,"a "b" c",d\n`, /line 4 has text after a closing quote/],
  [',id\n0,1\n', /line 2 has "0" in column 1, which the header on line 1 does not name/],
  ['id,nte\n1,a\n', /names "nte", which the table "t\d+" lacks/],
  ['1,a,b\n2,c,d\n', /header on line 1 names "1", "a", "b"/],
  ['id,note,Note\n1,a,b\n', /one column twice, as "note" and "Note"/],
  [gzipSync(PLAIN), /gzip/],
  ['PK\x03\x04abc', /spreadsheet/],
])('bad file %# is refused, and loads nothing', async (file, cause) => {
  const { load, rows } = await tableOf(PEOPLE);
  expect((await load(file)).error.message).toMatch(cause);
  expect(await rows()).toEqual([]);
});

test('numbers that depend on the country need --decimal, but only in a column of numbers', async () => {
  await db.query('create domain price as numeric');
  const { load, rows } = await tableOf('p price, f float8, t text');
  for (const value of ['1,5', '1.234,50', '1,234', '1 234', '1.234', '1.234.567'])
    expect((await load(`t;p\n1,5;7\n;${value}\n`)).error.message).toMatch(
      new RegExp(`^line 3, column "p": "${value}" .*--decimal comma.*--decimal point`),
    );
  expect((await load('p;t\n1.5;a\n', { decimal: 'comma' })).error.message).toMatch(/line 2.*not a number/);
  expect((await load('p;t\n1,5;a\n', { decimal: 'point' })).error.message).toMatch(/line 2.*not a number/);
  expect(await rows()).toEqual([]);

  await load('p;f;t\n-1.234,50;1,5E+3;1,5\n1.234;;\n1\u00a0000;,5;\n', { decimal: 'comma' });
  await load('p,f\n"2,345.60",NaN\n"1,23,456",2\n', { decimal: 'point' });
  await load('p;f\n3.456;1\n3.5;1\n');
  await load('p,f\n4.567,1\n');
  expect(await rows()).toEqual([
    '(-1234.50,1500,"1,5")',
    '(1000,0.5,)',
    '(1234,,)',
    '(123456,2,)',
    '(2345.60,NaN,)',
    '(3.456,1,)',
    '(3.5,1,)',
    '(4.567,1,)',
  ]);
});

test('dates need --date-order unless the year is first', async () => {
  await db.query('create domain day as date; create type stay as (nights int, since day)');
  const { load, rows } = await tableOf('d day, ts timestamp, ds date[], r daterange, s stay, t text');
  for (const [column, value] of [
    ['d', '01/02/2024'],
    ['d', '1.2.24'],
    ['d', '1-12-2024'],
    ['d', '01 02 2024'],
    ['ts', '01-02-2024 10:00'],
    ['ts', 'Thu 10:00 01/02/2024'],
    ['ds', '{2024-01-01,01/02/2024}'],
    ['r', '[01/02/2024,)'],
    ['s', '(1,01/02/2024)'],
  ])
    expect((await load(`t,${column}\n01/02/2024,\nx,"${value}"\n`)).error?.message).toMatch(
      new RegExp(`^line 3, column "${column}".*--date-order dmy`),
    );
  await load('d,ts,t\n2024-01-02,2024-01-02 10:11:12.5,01/02/03\n');
  for (const dateOrder of ['dmy', 'mdy', 'ymd'] as const)
    await load(`d,t\n01/02/03,${dateOrder}\n`, { dateOrder });
  expect(await rows()).toEqual([
    '(2001-02-03,,,,,ymd)',
    '(2003-01-02,,,,,mdy)',
    '(2003-02-01,,,,,dmy)',
    '(2024-01-02,"2024-01-02 10:11:12.5",,,,01/02/03)',
  ]);
});

test('a long file keeps its values across pieces, and its line numbers', async () => {
  const { load, table } = await tableOf('id int, n numeric, t text');
  const lines = Array.from({ length: 30_000 }, (_, id) => `x;${id};1.000,5;"é\r\n${id}"\r\n;;;\r\n`);
  const long = `x;-1;0;"${'€\n'.repeat(300_000)}"\r\n`;
  const file = `pgfan_target;id;n;t\r\n${lines.join('')}${long}`;
  const failed = await load(utf16(`\ufeff${file}x;no;0;\r\n`), { decimal: 'comma' });
  expect(failed.error.message).toMatch(/^line 390003, column "id": invalid input/);
  expect(failed.error.context).toBe(`COPY ${table}, line 390003, column id: "no"`);
  await load(file, { decimal: 'comma' });
  expect(
    await db.query(`select count(*) filter (where n = 1000.5 and t = 'é' || e'\\r\\n' || id)::int as short,
      count(*) filter (where t = repeat(e'€\\n', 300000))::int as long from ${table}`),
  ).toEqual([{ short: 30_000, long: 1 }]);
});
