import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { checkRequest } from '../../src/http/check-request.js';
import { load, ONE_CONNECTION, problemsOf } from './files.js';

const TOKENS = 'auth: { tokens: [{ name: reports, token: secret }] }\n';
const GOOD = { name: 'a', cron: '0 6 * * mon', request: { targets: '*', sql: 'select 1' } };
const fileOf = (...changes: object[]) =>
  `schedules: ${JSON.stringify(changes.map((change) => ({ ...GOOD, ...change })))}\n${ONE_CONNECTION}`;
const request = (more: object) => ({ request: { ...GOOD.request, ...more } });

test("the guide's example loads", () => {
  const page = readFileSync(new URL('../../docs/schedules.md', import.meta.url), 'utf8');
  const [schedule] = load(ONE_CONNECTION + TOKENS + /```yaml\n(.*?)```/s.exec(page)![1], {
    checkRequest,
  }).schedules;
  expect(schedule).toMatchObject({ name: 'weekly', timezone: 'Europe/Berlin', as: 'reports' });
  expect(JSON.parse(schedule.request)).toMatchObject({ label: 'weekly', reduce: { on: 'control' } });
});

test.each([
  [{ cron: '0 6 * *' }, 'cron: must have five fields'],
  [{ cron: '0 0 6 * * * 2030' }, 'cron: must have five fields'],
  [{ cron: '2030-01-01T06:00:00' }, 'cron: must have five fields'],
  [{ cron: '60 6 * * *' }, 'cron: is not a cron pattern: Invalid value for minute: 60'],
  [{ cron: '@reboot' }, 'cron: is not a cron pattern'],
  [{ cron: '0 6 30 feb *' }, 'cron: never fires'],
  [{ cron: undefined }, 'cron: is missing'],
  [{ timezone: 'Europe/Berln' }, 'timezone: must be the name of a time zone'],
  [{ timezone: '+02:00' }, 'timezone: must be the name of a time zone'],
  [{ as: 'reports' }, 'as: no entry of auth.tokens has this name'],
  [{ request: undefined }, 'request: is missing'],
  [{ request: 5 }, 'request: must be a map'],
  [request({ session: 's' }), "request.session: a session is its caller's"],
  [request({ label: 'b' }), "request.label: a scheduled job's label"],
  [request({ timeout: 1 }), 'request: timeout: is not a known field; the nearest is "timeoutMs"'],
  [request({ readOnly: 'true' }), 'request: readOnly: must be true or false'],
  [request({ targets: undefined }), 'request: targets: is required'],
  [request({ sql: undefined }), 'request: sql: is required'],
  [request({ sql: ['select $1'], params: [1] }), 'request: params: a list of statements'],
  [request({ once: 'k', readOnly: true }), 'request: once: it writes its key'],
  [request({ waves: ['150%'] }), 'request: waves.0: a share must be'],
  [request({ migrations: [] }), 'request: sql: it cannot go with migrations'],
  [request({ sql: 'select ${UNSET}' }), 'request.sql: the environment variable UNSET is not set'],
])('%j is named', (change, cause) => {
  expect(problemsOf(fileOf(change), { checkRequest })).toEqual([
    expect.stringContaining(`pgfan.yaml:1: schedules[0].${cause}`),
  ]);
});

test('names differ, and where there are tokens each schedule has one whose access is enough', () => {
  const file = fileOf({}, { as: 'reports' }, { name: 'b', as: 'reports', ...request({ once: 'k' }) });
  expect(problemsOf(file + TOKENS, { checkRequest })).toEqual([
    expect.stringContaining('schedules[0].as: is missing'),
    expect.stringContaining('schedules[1].name: another schedule has this name'),
    expect.stringContaining('schedules[2].request: once: it writes, and this token may only read'),
  ]);
});

test('a request keeps its types and digits, also through anchors', () => {
  const { schedules, connections } = load(
    `connections: [{ name: &n 12345678901234567890, dsn: host=db }]
schedules:
  - name: 007
    cron: '@daily'
    request: &shared
      targets: '*'
      sql: select $1
      readOnly: True
      params: [*n, 0.10000000000000000001, -1e400, '5', ~, { options: [9007199254740993, false] }]
  - { name: b, cron: '@daily', request: { <<: *shared, params: [1.50] } }`,
    { checkRequest },
  );
  expect(connections[0].name).toBe('12345678901234567890');
  const start = '{"targets":"*","sql":"select $1","readOnly":true,"params":';
  expect(schedules.map(({ request }) => request)).toEqual([
    `${start}[12345678901234567890,0.10000000000000000001,-1e400,"5",null,{"options":[9007199254740993,false]}],"label":"007"}`,
    `${start}[1.50],"label":"b"}`,
  ]);
});

test.each(['007', '0x1F', '+1', '.inf'])('the number %s is refused, not changed', (number) => {
  const file = `schedules: [{ name: a, cron: '@daily', request: { targets: a, sql: '', params: [${number}] } }]`;
  expect(problemsOf(ONE_CONNECTION + file)).toEqual([
    expect.stringContaining('request.params[0]: must be written as in JSON'),
  ]);
});

test.each([
  ['select $1, $2', undefined],
  ['do $$ begin perform $x$ $& $x$; end $$', undefined],
  ['select $${1,2}$$, $${X}$$, $j${"a": 1}$j$, $t${X}$t$', undefined],
  ["select 'a' ~ 'a${2}'", undefined],
  ["select '${X}', '${X:uri}', $$${X}$$, $$ ${X} $$", "select '$& y', '%24%26%20y', $$$& y$$, $$ $& y $$"],
  ["select '$${X}'", "select '${X}'"],
])('variables in %s', (sql, expanded = sql) => {
  const [schedule] = load(fileOf(request({ sql })), { env: { X: '$& y' } }).schedules;
  expect(JSON.parse(schedule.request).sql).toBe(expanded);
});
