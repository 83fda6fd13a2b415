import { expect, test } from 'vitest';
import { routineSetsOf } from '../../src/sql/routine-sets.js';
import { LONG_NUMBER } from '../../src/sql/setting-changes.js';

const setsOf = (body: string, language = 'plpgsql') => {
  const sets = routineSetsOf(body, language);
  return sets && (sets.unknown ?? (sets.resetsAll ? 'all' : sets.names));
};

test.each([
  ["begin perform pg_catalog.set_config('App.Tenant', t, is_local); end", ['app.tenant']],
  ['begin if a then set role b; else /* c */ SET SESSION app.x TO 1; end if; end', ['role', 'app.x']],
  ['begin <<l>> loop reset app.x; end loop; end', ['app.x']],
  ["begin execute 'set role ' || quote_ident(r); end", ['role']],
  ['begin q := format($q$set search_path = %I$q$, s); execute q; end', ['search_path']],
  ["begin execute format('select set_config(''app.x'', %L, false)', v); end", ['app.x']],
  ["begin execute 'reset role'; end", ['role']],
  ["begin execute E'select \\'\\\\\\';\\nset role r'; end", ['role']],
  ["begin execute 'select 1; '\n  'set role r'; end", ['role']],
  ["begin q := q || 'set ' || n || ' = 1;'; execute q; end", 'set'],
  ["begin execute 'update ' || t || ' set n = 1'; execute 'set ' || n || ' = 1'; end", 'set'],
  ["begin if tg_op = 'UPDATE' then execute q || 'set ' || n || ' = 1'; end if; end", 'set'],
  ["begin execute 'reset all'; end", 'all'],
  ["begin execute 'set ' || n || ' = 1'; end", 'set'],
  ["begin execute 'set session ' || n || ' = 1'; end", 'set'],
  ["begin execute 'reset app.' || n; end", 'set'],
  ["begin execute format('set app.user_%s = 1', n); end", 'set'],
  ['begin update pg_settings set setting = v where name = n; end', 'set'],
  ['begin perform set_config(n, v, false); end', 'set_config'],
  ["begin execute 'select set_config(' || args || ')'; end", 'set_config'],
  ['begin perform set_config(n, v, true); set local role r; set constraints all deferred; end', undefined],
  ["begin execute 'set local app.' || n || ' = 1'; end", undefined],
  ['begin update t set n = 1; alter table t alter n set default 1; end -- ; set role r', undefined],
  ["begin execute format('update %I set %I = 1', t, c); raise 'Set % first', c; end", undefined],
  ["begin execute 'update ' || t || ' set ' || c || ' = 1'; end", undefined],
  ["begin execute 'update ' || t || format(' set %I = $1', c); end", undefined],
  ["begin execute concat('update ', t, ' set ', c, ' = 1'); end", undefined],
  ["begin q := format('update %I', t); q := q || ' set ' || c || ' = 1'; execute q; end", undefined],
  ["begin execute q; raise exception using hint = format('Set %s first', c); end", undefined],
  ["begin return 'set role r'; end", undefined],
])('%s', (body, expected) => {
  expect(setsOf(body)).toEqual(expected);
});

test('in another language, what looks like a SET has no known name', () => {
  expect(setsOf('plpy.execute("SET ROLE " + r)', 'plpython3u')).toBe('set');
  expect(setsOf('plpy.execute("set local role r"); return set(rows)', 'plpython3u')).toBeUndefined();
});

test('a number is long if six digits cannot show it', () => {
  const long = ['1234567', '1_234_567', '1234567e-6', '1000001', '0x12D687', '1.2345678'];
  const short = ['123456', '3600000', '10000000', '1.1', 't1234567', '12345678-1234-1234-1234-123456789012'];
  expect([...long, ...short].filter((number) => LONG_NUMBER.test(`set x = '${number}'`))).toEqual(long);
});
