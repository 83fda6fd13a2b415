import { parse } from 'csv-parse/sync';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CsvScanner } from '../../src/gateway/load/csv/scanner.js';
import { loadFixture } from './support.js';

const { db, client, tableOf } = await loadFixture();
const unit = fc.constantFrom(...'a1 ,;|\t"\\.N\r\né😀=', '\\.', '\\N', '01/02/03', '1,5');
const text = fc.string({ unit, maxLength: 6 });
const value = fc.option(text);

test('the scanner reads what csv-parse reads, wherever its input is cut', () => {
  const file = fc.record({
    rows: fc.array(fc.array(fc.tuple(value, fc.boolean()), { minLength: 2, maxLength: 4 }), { maxLength: 5 }),
    separator: fc.constantFrom(...',;|\t'),
    lineEnd: fc.constantFrom('\n', '\r\n', '\r'),
    cut: fc.nat(),
  });
  const property = fc.property(file, ({ rows, separator, lineEnd, cut }) => {
    const field = ([text, quotes]: [string | null, boolean]) =>
      text !== null && (quotes || /["\r\n]/.test(text) || text.includes(separator))
        ? `"${text.replaceAll('"', '""')}"`
        : (text ?? '');
    const bytes = Buffer.from(rows.map((row) => row.map(field).join(separator) + lineEnd).join(''));
    const found: (string | null)[][] = [];
    const scan = (input: Buffer, isLast: boolean) => {
      const scanner = new CsvScanner(input, separator.charCodeAt(0), isLast);
      while (scanner.next()) found.push(Array.from({ length: scanner.fields }, (_, at) => scanner.value(at)));
      return scanner.at;
    };
    scan(bytes.subarray(scan(bytes.subarray(0, cut % (bytes.length + 1)), false)), true);
    const cast = (text: string, { quoting }: { quoting: boolean }) => (text === '' && !quoting ? null : text);
    expect(found).toEqual(parse(bytes, { delimiter: separator, relax_column_count: true, cast }));
  });
  fc.assert(property, { seed: 14, numRuns: 500 });
});

/** Exports `from` as CSV, loads that into `to`, and compares the two. */
async function expectRoundTrip(from: any, to: any, reduce?: { on: string; sql: string }) {
  const chunks = client.csv({
    targets: 'db',
    sql: `table ${from.table}`,
    reduce,
    csv: { escapeFormulas: false },
  });
  expect(await to.load(chunks, { replace: true })).toMatchObject({ status: 'ok' });
  expect(await to.rows()).toEqual(await from.rows());
}

test('a CSV that pgfan wrote loads back exactly', async () => {
  const columns = `t text, "a;b" text[], b bytea, j json, f float8, n numeric, m money, at timestamptz, pgfan_target text`;
  const [from, to] = [await tableOf(columns), await tableOf(columns)];
  const row = fc.tuple(
    value,
    fc.option(fc.array(value, { maxLength: 3 })),
    fc.option(fc.uint8Array().map((bytes) => Buffer.from(bytes))),
    fc.option(fc.dictionary(text, value).map((object) => JSON.stringify(object, null, 1))),
    fc.option(fc.double().map((number) => (Object.is(number, -0) ? '-0' : String(number)))),
    fc.option(fc.integer().map((number) => number / 1000)),
    fc.option(fc.integer()),
    fc.option(fc.date({ min: new Date(0), max: new Date(4e12), noInvalidDate: true })),
    value,
  );
  for (const rows of fc.sample(fc.array(row, { maxLength: 60, size: 'max' }), { seed: 14, numRuns: 5 })) {
    await db.query(`truncate ${from.table}`);
    const tuples = rows.map(
      (each, at) => `(${each.map((_, column) => `$${at * each.length + column + 1}`)})`,
    );
    if (rows.length > 0) await db.query(`insert into ${from.table} values ${tuples}`, rows.flat());
    await expectRoundTrip(from, to);
  }
});

test('so does one column with its NULLs, with and without pgfan_target', async () => {
  const [from, to] = [await tableOf('v text'), await tableOf('v text')];
  const samples = fc.sample(fc.array(value, { maxLength: 8 }), { seed: 14, numRuns: 6 });
  for (const values of [[null], ['a;b', 'c;d'], [null, ' ', '', '\\.', null], ...samples]) {
    await db.query(`truncate ${from.table}`);
    await db.query(`insert into ${from.table} select unnest($1::text[])`, [values]);
    await expectRoundTrip(from, to);
    await expectRoundTrip(from, to, { on: 'db', sql: 'select v from results' });
  }
});

test('so do the rows of NULLs from a reduce, in their places', async () => {
  const [from, to] = [await tableOf('a text, b int'), await tableOf('a text, b int')];
  const rows = fc.array(fc.option(fc.tuple(value, fc.option(fc.nat())), { freq: 2 }), { maxLength: 8 });
  for (const sample of [[null], ...fc.sample(rows, { seed: 14, numRuns: 8 })]) {
    await db.query(`truncate ${from.table}`);
    const columns = [0, 1].map((at) => sample.map((row) => row?.[at] ?? null));
    await db.query(`insert into ${from.table} select * from unnest($1::text[], $2::int[])`, columns);
    await expectRoundTrip(from, to, { on: 'db', sql: 'select a, b from results' });
    expect(await db.query(`table ${to.table}`)).toEqual(await db.query(`table ${from.table}`));
  }
});
