import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { copies, serveForFile } from '../support/service.js';

const { call } = await serveForFile({
  connections: copies(2, (await createDatabase()).dsn),
  limits: { requestBytes: '64kB' },
});

const ok = { targets: 't1', sql: 'select 1' };

test.each([
  [
    { ...ok, timeout: 5 },
    400,
    'invalid_request',
    'timeout: is not a known field; the nearest is "timeoutMs"',
  ],
  [{ ...ok, timeoutMs: '5' }, 400, 'invalid_request', 'timeoutMs: must be a whole number'],
  [{ ...ok, timeoutMs: 2 ** 31 }, 400, 'invalid_request', 'timeoutMs: must be <= 2147483647'],
  [{ ...ok, readOnly: 'false' }, 400, 'invalid_request', 'readOnly: must be true or false'],
  [{ ...ok, concurrency: 0 }, 400, 'invalid_request', 'concurrency: must be >= 1'],
  [
    { ...ok, notices: { log: 'loud' } },
    400,
    'invalid_request',
    'notices.log: must be one of debug, log, notice, warning, off',
  ],
  [{ ...ok, sql: 7 }, 400, 'invalid_request', 'sql: must be a string or a list'],
  [{ ...ok, sql: [] }, 400, 'invalid_request', 'sql: must not be empty'],
  [{ ...ok, sql: ['select 1', { params: [] }] }, 400, 'invalid_request', 'sql[1].sql: is required'],
  [
    { ...ok, sql: ['select $1'], params: [1] },
    400,
    'invalid_request',
    'params: a list of statements takes them in each item',
  ],
  [{ ...ok, targets: [] }, 400, 'invalid_request', 'targets: must not be empty'],
  [
    { ...ok, perTarget: { t1: { query: '' } } },
    400,
    'invalid_request',
    'perTarget.t1.query: is not a known field',
  ],
  [{ sql: 'select 1' }, 400, 'invalid_request', 'targets: is required'],
  [{ targets: '*' }, 400, 'invalid_request', 'sql: is required'],
  [{ targets: '*', perTarget: { t1: { sql: '' } } }, 400, 'invalid_request', 'perTarget has none for "t2"'],
  [{ ...ok, targets: ['t1', 'x*'] }, 404, 'unknown_target', 'targets: "x*" matches no target'],
  [{ ...ok, exclude: 't22' }, 404, 'unknown_target', 'exclude: "t22" matches no target'],
  [{ ...ok, exclude: '*' }, 404, 'unknown_target', 'leaves no target'],
  [
    '{"sql": "", "perTarget": {"__proto__": {}}}',
    404,
    'unknown_target',
    'perTarget: there is no target "__proto__"',
  ],
  ['', 400, 'invalid_request', 'the body must be an object'],
  ['[]', 400, 'invalid_request', 'the body must be an object'],
  ['{"sql":\n select}', 400, 'invalid_json', 'line 2, column 2'],
  [Buffer.from('{"sql": "\xe9"}', 'latin1'), 400, 'invalid_json', 'not UTF-8'],
  [`{"params": ${'['.repeat(5000)}`, 400, 'invalid_json', 'nested more than 128'],
  [{ ...ok, sql: ' '.repeat(70_000) }, 413, 'request_too_large', 'limits.requestBytes'],
])('bad request %# is a problem that names the cause', async (body, status, code, detail) => {
  for (const accept of ['application/json', 'application/x-ndjson']) {
    const answer = await call('POST', '/v1/query', body, { headers: { accept } });
    expect(answer.headers['content-type']).toBe('application/problem+json');
    expect(answer).toMatchObject({ status, body: { status, code, detail: expect.stringContaining(detail) } });
  }
});

test.each([undefined, 'application/x-www-form-urlencoded', 'text/plain; charset=latin1', 'nonsense'])(
  'the body is JSON when its type is %s',
  async (type) => {
    const { body } = await call('POST', '/v1/query', ok, { headers: type ? { 'content-type': type } : {} });
    expect(body.results[0].rows).toEqual([[1]]);
  },
);

test.each([
  ['*/*', 'application/json; charset=utf-8'],
  ['application/json;q=0.5, Application/X-NDJSON', 'application/x-ndjson'],
  ['application/x-ndjson;q=0', 'application/json; charset=utf-8'],
  ['*/*, text/csv;q=0.1', 'application/json; charset=utf-8'],
  ['application/*, text/csv;q=0.9', 'application/json; charset=utf-8'],
  ['application/json;q=0, application/*', 'application/x-ndjson'],
  ['text/*', 'text/csv; charset=utf-8'],
  ['*/*, text/csv', 'text/csv; charset=utf-8'],
  ['text/csv, application/json, text/csv', 'text/csv; charset=utf-8'],
  ['text/csv; charset=utf-8; header=present', 'text/csv; charset=utf-8'],
  ['application/x-ndjson; charset=UTF-8, */*; q=.2', 'application/x-ndjson'],
  ['application/json; charset=utf-8, text/csv;q=0.5', 'application/json; charset=utf-8'],
  ['text/html;title="a,text/csv,b"', 'application/json; charset=utf-8'],
  ['application/json, text/plain, */*', 'application/json; charset=utf-8'],
  ['image/png', 'application/json; charset=utf-8'],
  ['*/*;q=0', 'application/json; charset=utf-8'],
  [';,/', 'application/json; charset=utf-8'],
  ['', 'application/json; charset=utf-8'],
])('Accept: %s gives %s', async (accept, type) => {
  expect((await call('POST', '/v1/query', ok, { headers: { accept } })).headers['content-type']).toBe(type);
});

test('an unknown route or method is a problem too', async () => {
  expect(await call('GET', '/v2/query')).toMatchObject({ status: 404, body: { code: 'not_found' } });
  expect(await call('GET', '/v1/query')).toMatchObject({
    status: 405,
    headers: { allow: 'POST' },
    body: { code: 'method_not_allowed' },
  });
  expect(await call('GET', '/%zz')).toMatchObject({ status: 400, body: { code: 'invalid_request' } });
});

test('/healthz answers', async () => {
  expect(await call('GET', '/healthz')).toMatchObject({ status: 200, body: { status: 'ok' } });
});
