import fc from 'fast-check';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { quoteIdentifier, quoteLiteral } from '../../src/sql/quote.js';
import { createDatabase } from '../support/postgres.js';

const unit = fc.constantFrom(...`'"\\;$-/*& \n\raEU😀`);

test.each(['on', 'off'])(
  'Postgres reads back what was quoted, with standard strings %s',
  async (standard) => {
    const client = new pg.Client((await createDatabase()).dsn);
    await client.connect();
    onTestFinished(() => client.end());
    await client.query(`set standard_conforming_strings = ${standard}`);

    const name = fc.string({ unit, minLength: 1, maxLength: 15 });
    await fc.assert(
      fc.asyncProperty(fc.string({ unit }), name, async (text, name) => {
        const { rows } = await client.query(`select ${quoteLiteral(text)} as ${quoteIdentifier(name)}`);
        expect(rows).toEqual([{ [name]: text }]);
      }),
      { seed: 1, numRuns: 200 },
    );
  },
);

test('a NUL is refused rather than cutting the text short', () => {
  expect(() => quoteLiteral('a\0b')).toThrow(expect.objectContaining({ code: '22021' }));
  expect(() => quoteIdentifier('a\0b')).toThrow(expect.objectContaining({ code: '22021' }));
});
