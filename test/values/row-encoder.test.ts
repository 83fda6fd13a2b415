import { isUtf8 } from 'node:buffer';
import fc from 'fast-check';
import { Parser } from 'pg-protocol/dist/parser.js';
import { describe, expect, test } from 'vitest';
import { ByteWriter } from '../../src/values/byte-writer.js';
import { copyColumn, copyDataAsRow } from '../../src/values/copy-row.js';
import { builtinType, type PgType, unknownType } from '../../src/values/types.js';
import {
  awkwardText,
  canonical,
  column,
  damaged,
  dataRow,
  encodeBody,
  encoderFor,
  encodeValue,
  jsonText,
  numberText,
  runs,
  textOf,
} from './support.js';

const [BOOL, INT2VECTOR, INT4, TEXT, JSON_OID, FLOAT8, TIMESTAMPTZ] = [16, 22, 23, 25, 114, 701, 1184];
const [JSON_ARRAY, INT4_ARRAY, TEXT_ARRAY, TIMESTAMPTZ_ARRAY] = [199, 1007, 1009, 1185];
const HSTORE: PgType = { kind: 'hstore', oid: 20_000, name: 'hstore' };
const arrayOf = (element: number, delimiter: string): PgType => ({
  kind: 'array',
  element: builtinType(element)!,
  delimiter,
  oid: 20_001,
  name: '_t',
});

const asString = (bytes: Buffer | string) => JSON.stringify(bytes.toString());

describe('rows', () => {
  const named = (...names: string[]) =>
    encodeBody(
      names.map((name) => column(INT4, name)),
      dataRow(names.map((_, index) => `${index}`)),
      { rowFormat: 'object' },
    );

  test('may have no columns', () => {
    expect(encodeBody([], dataRow([]))).toBe('[]');
    expect(named()).toBe('{}');
  });

  test('keep every column of a repeated name, and real names win', () => {
    expect(named('v', 'v', 'w', 'v')).toBe('{"v":0,"v_2":1,"w":2,"v_3":3}');
    expect(named('v', 'v', 'v_2', 'v_2')).toBe('{"v":0,"v_3":1,"v_2":2,"v_2_2":3}');
    expect(named('__proto__', '__proto__', 'constructor')).toBe(
      '{"__proto__":0,"__proto___2":1,"constructor":2}',
    );
  });

  test('as objects have one key per column, whatever the names', () => {
    const names = fc.array(fc.oneof(awkwardText, fc.stringMatching(/^v(_[23]){0,2}$/)));
    const property = fc.property(names, (list) => {
      const row = JSON.parse(named(...list));
      expect(Object.keys(row)).toHaveLength(list.length);
      for (const name of list) expect(row[name]).toBe(list.indexOf(name));
    });
    fc.assert(property, runs(300));
  });

  test('with values: text equal what pg-protocol reads', () => {
    const value = fc.option(fc.oneof(awkwardText, fc.uint8Array().map(Buffer.from), fc.constant('t')));
    const oid = fc.constantFrom(BOOL, INT4, TEXT, JSON_OID, TIMESTAMPTZ, TEXT_ARRAY);
    const property = fc.property(fc.array(fc.tuple(oid, value)), (fields) => {
      const body = dataRow(fields.map(([, bytes]) => bytes as Buffer));
      const header = Buffer.from('D....');
      header.writeInt32BE(body.length + 4, 1);
      let expected;
      new Parser().parse(Buffer.concat([header, body]), (message: any) => (expected = message.fields));
      const columns = fields.map(([type]) => column(type));
      expect(encodeBody(columns, body, { values: 'text' })).toBe(JSON.stringify(expected));
    });
    fc.assert(property, runs(500));
  });

  test('follow each other across chunks', () => {
    const encoder = encoderFor([column(INT4), column(TEXT), column(BOOL), column(TIMESTAMPTZ)]);
    const out = new ByteWriter();
    let expected = '';
    for (let n = 0; n < 5000; n++) {
      const text = n % 7 ? 'x'.repeat(n % 90) + (n % 3 ? '' : '"') : null;
      const body = dataRow([`${n}`, text, n % 2 ? 't' : 'f', '2031-07-09 04:05:06+02']);
      encoder.write(out, body, 0, body.length);
      expected += JSON.stringify([n, text, n % 2 === 1, '2031-07-09T04:05:06+02:00']);
    }
    expect(textOf(out)).toBe(expected);
  });

  test.each([
    ['no field count', '00'],
    ['too few fields', '0001 00000001 31'],
    ['too many fields', '0003 ffffffff ffffffff ffffffff'],
    ['a missing field', '0002 00000001 31'],
    ['a cut length', '0002 00000001 31 0000'],
    ['a field past the end', '0002 00000001 31 00000002 32'],
    ['a huge length', '0002 7fffffff 31 00000001 32'],
    ['a negative length', '0002 00000001 31 fffffffe'],
    ['bytes left over', '0002 00000001 31 00000001 32 33'],
  ])('with %s are a protocol violation, and write nothing', (_, hex) => {
    const body = Buffer.from(hex.replaceAll(' ', ''), 'hex');
    const out = new ByteWriter();
    const write = () => encoderFor([column(INT4), column(INT4)]).write(out, body, 0, body.length);
    expect(write).toThrow(expect.objectContaining({ code: '08P01' }));
    expect(out.length).toBe(0);
  });
});

describe('values', () => {
  test('of an unknown type are text', () => {
    expect(encodeValue(unknownType(70_000), '{1,2}')).toBe('"{1,2}"');
  });

  test('in binary are hex, whatever their type', () => {
    const long = Buffer.alloc(40_000, 'abc');
    const body = dataRow([Buffer.from([0, 0x22, 0xff]), '', null, long]);
    const row = encodeBody(Array(4).fill(column(INT4, 'v', true)), body);
    expect(JSON.parse(row)).toEqual(['\\x0022ff', '\\x', null, `\\x${long.toString('hex')}`]);
  });

  test('of timestamps are text once dates are not ISO', () => {
    const options = { isoDates: false };
    expect(encodeValue(TIMESTAMPTZ, '2031-07-09 04:05:06+02', options)).toBe('"2031-07-09 04:05:06+02"');
    expect(encodeValue(TIMESTAMPTZ_ARRAY, '{"2031-07-09 04:05:06+02"}', options)).toBe(
      '["2031-07-09 04:05:06+02"]',
    );
  });

  test.each([
    ...['', 'true', 'x'].map((text) => [BOOL, text]),
    ...[
      '',
      '{',
      '{1',
      '{1,}',
      '{,}',
      '{1}}',
      '{1},{2}',
      '1',
      '[1:1]',
      '[x]={1}',
      '{"1}',
      '{"1"2}',
      '{{{{{{{1}}}}}}}',
    ].map((text) => [INT4_ARRAY, text]),
    ...[' 1', '1 ', '1  2', 'a'].map((text) => [INT2VECTOR, text]),
    ...['a=>b', '"a"=>', '"a"=>"b", ', '"a"=>"b""c"'].map((text) => [HSTORE, text]),
  ] as [PgType | number, string][])('that do not fit are their text: %j %j', (type, text) => {
    expect(encodeValue(type, text)).toBe(asString(text));
  });

  test('in an array fall back one by one', () => {
    expect(encodeValue(INT4_ARRAY, '{1,x,"2",007}')).toBe('[1,"x",2,"007"]');
  });

  test('of json may nest deeper than the stack', () => {
    const deep = '[{"a":'.repeat(100_000) + '1' + '}]'.repeat(100_000);
    expect(encodeValue(JSON_OID, deep) === deep).toBe(true);
    const endless = '['.repeat(1_100_000) + ']'.repeat(1_100_000);
    expect(encodeValue(JSON_OID, endless) === `"${endless}"`).toBe(true);
  });

  test.each([
    ['plain text', TEXT, (n: number) => 'a'.repeat(n)],
    ['text with escapes', TEXT, (n: number) => 'a line of text\n'.repeat(n / 15)],
    ['json', JSON_OID, (n: number) => `[${'"some words",\n'.repeat(n / 14)}1]`],
    ['an array', TEXT_ARRAY, (n: number) => `{${'"a \\"few\\" words",'.repeat(n / 18)}x}`],
  ])('that are large take little more room than their JSON: %s', (_, oid, make) => {
    const body = dataRow([make(5_000_000)]);
    const out = new ByteWriter();
    encoderFor([column(oid)]).write(out, body, 0, body.length);
    const chunks = out.take();
    const held = [...new Set(chunks.map((chunk) => chunk.buffer))].reduce(
      (sum, memory) => sum + memory.byteLength,
      0,
    );
    const json = Buffer.concat(chunks);
    expect(JSON.parse(json.toString())).toHaveLength(1);
    expect(held).toBeLessThan(json.length * 1.25);
  });
});

describe('damaged text', () => {
  test('is a number exactly when JSON says so', () => {
    const property = fc.property(damaged(fc.oneof(numberText, fc.nat().map(String))), (bytes) => {
      const text = bytes.toString();
      const isNumber = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/.test(text);
      expect(encodeValue(FLOAT8, bytes)).toBe(isNumber ? text : asString(bytes));
    });
    fc.assert(property, runs(3000));
  });

  test('is a timestamp exactly when it has the form of one', () => {
    const form = /^(\d{4,}-\d\d-\d\d) (\d\d:\d\d:\d\d(?:\.\d+)?)(?:([+-]\d\d)((?::\d\d)*))?( BC)?$/;
    const valid = fc.stringMatching(/^\d{4,6}-07-09 04:05:06(\.\d{1,6})?([+-]02(:30){0,2})?( BC)?$/);
    const property = fc.property(damaged(valid), (bytes) => {
      const [text, date, time, hours, rest, era = ''] = form.exec(bytes.toString()) ?? [];
      const expected = text ? `${date}T${time}${hours ? hours + (rest || ':00') : ''}${era}` : bytes;
      expect(encodeValue(TIMESTAMPTZ, bytes)).toBe(asString(expected));
    });
    fc.assert(property, runs(3000));
  });

  test('is embedded as json exactly when JSON.parse takes it', () => {
    const property = fc.property(damaged(jsonText), (bytes) => {
      let expected = asString(bytes);
      try {
        canonical(bytes.toString());
        if (isUtf8(bytes)) expected = bytes.toString().replace(/[\r\n]/g, '');
      } catch {
        // The value stays a string.
      }
      expect(encodeValue(JSON_OID, bytes)).toBe(expected);
    });
    fc.assert(property, runs(4000));
  });

  test('always gives one line of valid JSON, whatever bytes follow the row', () => {
    const samples: [PgType | number, string][] = [
      [BOOL, 't'],
      [FLOAT8, '-1.5e+10'],
      [TIMESTAMPTZ, '0044-03-15 04:05:06.5+00:53:28 BC'],
      [JSON_OID, '{"a": [1, "\\u00e9é", {}], "b": true}'],
      [INT2VECTOR, '1 -2 3'],
      [HSTORE, '"a\\""=>"b", "é"=>NULL'],
      [INT4_ARRAY, '[0:1][1:1]={{1},{NULL}}'],
      [TEXT_ARRAY, '{"a\\"\\\\é",b,""}'],
      [JSON_ARRAY, '{"{\\"a\\": [1]}",null,"\\"\\\\n\\""}'],
      [arrayOf(TEXT_ARRAY, ','), '{"{a,\\"b c\\"}","{}"}'],
      ...[...'{}"\\;é'].map((mark): [PgType, string] => [arrayOf(INT4, mark), `{{1${mark}"2"}${mark}{3}}`]),
    ];
    const after = fc.constantFrom('"}]', '}', ']', '0', 'e1', ',', '');
    for (const [type, text] of samples) {
      const property = fc.property(damaged(fc.constant(text)), after, (bytes, following) => {
        const row = encodeBody([column(type)], dataRow([bytes]), {}, following);
        expect(row).not.toMatch(/[\r\n]/);
        expect(JSON.parse(row)).toHaveLength(1);
        expect(row).toBe(encodeBody([column(type)], dataRow([bytes])));
      });
      fc.assert(property, runs(600));
    }
  });
});

test('a CopyData chunk is a row without its final newline, or hex', () => {
  const copied = (text: string, binary: boolean) =>
    JSON.parse(
      encodeBody([copyColumn(binary)], copyDataAsRow(Buffer.from(text), binary), { rowFormat: 'object' }),
    );
  expect(copied('1\t"a\nb"\n', false)).toEqual({ copy: '1\t"a\nb"' });
  expect(copied('\n', false)).toEqual({ copy: '' });
  expect(copied('cut', false)).toEqual({ copy: 'cut' });
  expect(copied('\0\n', true)).toEqual({ copy: '\\x000a' });
});
