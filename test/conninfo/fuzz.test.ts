import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import { KEYWORDS } from '../../src/conninfo/keywords.js';
import { SetupError } from '../../src/errors.js';

const RUNS = { seed: 20_260_101, numRuns: 3000 };
const parse = (dsn: string) =>
  parseConninfo(dsn, { env: { HOME: '/nonexistent', PGSYSCONFDIR: '/nonexistent' } });

const punctuation = fc.constantFrom(...` ='\\@:/?&,[]%#1\n\0é`, '%41', '%ff', '\ud800');
const joined = (piece: fc.Arbitrary<string>) => fc.array(piece, { maxLength: 12 }).map((all) => all.join(''));

test('any text gives usable hosts or a SetupError', () => {
  const keyword = fc.constantFrom(...KEYWORDS).map((word) => `${word}=`);
  const text = joined(fc.oneof(punctuation, keyword, fc.string({ maxLength: 3 })));
  let parsed = 0;
  const property = fc.property(fc.constantFrom('', 'postgres://', 'postgres://h/d?'), text, (start, rest) => {
    let hosts;
    try {
      hosts = parse(start + rest).hosts;
    } catch (error) {
      return error instanceof SetupError;
    }
    parsed++;
    return hosts.length > 0 && hosts.every(({ host, port }) => host !== '' && port >= 1 && port <= 65535);
  });
  fc.assert(property, RUNS);
  expect(parsed).toBeGreaterThan(100);
});

test('properly quoted values come back unchanged from both spellings', () => {
  const value = fc
    .oneof(joined(punctuation), fc.string({ unit: 'binary' }))
    .filter((text) => text !== '' && !/[\0\p{Cs}]/u.test(text));
  const quote = (text: string) => `'${text.replace(/['\\]/g, '\\$&')}'`;
  const encode = encodeURIComponent;
  const property = fc.property(value, value, value, value, (user, password, database, options) => {
    const uri = `postgres://${encode(user)}:${encode(password)}@h/${encode(database)}?options=${encode(options)}`;
    const pairs = `user=${quote(user)} password=${quote(password)} host=h dbname=${quote(database)} options=${quote(options)}`;
    expect(parse(uri)).toMatchObject({ user, password, database, options });
    expect(parse(pairs)).toEqual(parse(uri));
  });
  fc.assert(property, { ...RUNS, numRuns: 300 });
});

test('a password pasted in unquoted reaches no error, host, user or database', () => {
  const password = joined(fc.oneof(punctuation, fc.constant('SECRET')));
  const dsn = fc.oneof(
    password.map((text) => `postgres://u:${text}@h/d`),
    password.map((text) => `postgres://u@h/d?password=${text}`),
    password.map((text) => `postgres://h:1?password=${text}`),
    password.map((text) => `host=h password=${text} dbname=d`),
  );
  const property = fc.property(dsn, (text) => {
    let shown;
    try {
      const { hosts, user, database } = parse(text);
      shown = JSON.stringify([hosts, user, database]);
    } catch (error) {
      shown = String(error);
    }
    return !shown.includes('SECRET');
  });
  fc.assert(property, RUNS);
});

test.each([' ', 'a', ',', '\\', '[', 'a:', '%41'])('200,000 times %j is no hang', (piece) => {
  for (const start of ['', 'host=', 'postgres://']) {
    expect(() => parse(`${start}${piece.repeat(200_000)} x y`)).toThrow(SetupError);
  }
});
