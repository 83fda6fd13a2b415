import { Validator } from '@seriousme/openapi-schema-validator';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { subscribe } from 'node:diagnostics_channel';
import { expect, test } from 'vitest';
import { COMMON_PROBLEMS } from '../../src/http/route.js';
import { gapLine } from '../../src/notices/lines.js';
import { apiAt, eventsOf } from '../support/api.js';
import { newJournal } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, jsonLines, serve, serveForFile } from '../support/service.js';

const registered: string[] = [];
const problemsByOperation = new Map<string, string[]>();
subscribe('fastify.initialization', ({ fastify }: any) =>
  fastify.addHook('onRoute', ({ method, url, schema }: any) => {
    if (url.startsWith('/console')) return;
    problemsByOperation.set(schema.operationId, [...COMMON_PROBLEMS, ...(schema.problems ?? [])]);
    if (method !== 'HEAD') registered.push(`${method} ${url.replace(/:(\w+)/, '{$1}')}`);
  }),
);

const db = await createDatabase('create table parent (id int primary key); insert into parent values (1)');
const token = 'the-token-of-this-test';
const { url, service } = await serveForFile({
  connections: [
    ...copies(2, db.dsn, { groups: ['both'] }),
    { name: 'found', dsn: db.dsn, discover: { sql: 'select current_database()' } },
    { name: 'broken', dsn: db.dsn, discover: { sql: 'select nonsense' } },
  ],
  auth: { tokens: [{ name: 'admin', token, access: 'admin' }] },
  schedules: [
    { name: 'yearly', cron: '0 0 1 1 *', as: 'admin', request: { targets: 't1', sql: 'select 1' } },
    { name: 'refused', cron: '* * * * * *', as: 'admin', request: { targets: 'nope', sql: '' } },
  ],
});
await service.gateway.fleet.whenReady();
const api = apiAt(url, { authorization: `Bearer ${token}` });
const { body: document } = await api.call('GET', '/openapi.json');

const operations = Object.entries<any>(document.paths).flatMap(([path, methods]) =>
  Object.entries<any>(methods).map(([method, operation]) => ({
    ...operation,
    route: `${method.toUpperCase()} ${path}`,
  })),
);

const ajv = new Ajv2020({ allowUnionTypes: true, keywords: ['components'] });
ajv.addSchema({ components: document.components }, 'api');

function schemaErrors(schema: any, value: unknown) {
  const validate = schema.$ref ? ajv.getSchema(`api${schema.$ref}`)! : ajv.compile(schema);
  return validate(value) ? undefined : `${ajv.errorsText(validate.errors)} in ${JSON.stringify(value)}`;
}

const answered = new Set<string>();
const eventTypes = new Set<string>();

/** Calls a route, and holds its answer against what the document says of that status and type. */
async function call(route: string, { id = '', query = '', body, headers, status, on = api }: any = {}) {
  const [method, path] = route.split(' ');
  const answer = await on.call(method, path.replace(/\{\w+\}/, id) + query, body, { headers });
  if (status) expect(answer.status).toBe(status);
  else expect(answer.status, answer.text).toBeLessThan(300);

  const { operationId, responses, requestBody } = operations.find((operation) => operation.route === route);
  if (answer.status >= 400) expect(problemsByOperation.get(operationId)).toContain(answer.body.code);
  if (!status && typeof body === 'object')
    expect(schemaErrors(requestBody.content['application/json'].schema, body)).toBeUndefined();
  if (!status && !body) expect(requestBody?.required).not.toBe(true);
  const listed = responses[answer.status] ?? responses[`${String(answer.status)[0]}XX`];
  const { content } = listed.$ref ? document.components.responses[listed.$ref.split('/').at(-1)] : listed;
  const type = answer.headers['content-type']?.split(';')[0];
  expect(Boolean(content)).toBe(Boolean(type));
  answered.add(`${route} ${answer.status} ${type}`);
  if (type) {
    const isStream = type === 'application/x-ndjson';
    for (const value of isStream ? jsonLines(answer.text) : [answer.body ?? answer.text]) {
      expect(schemaErrors(content[type].schema, value)).toBeUndefined();
      if (isStream) eventTypes.add(value.type);
    }
  }
  return answer.body;
}

const named = (name: string) => ({ $ref: `#/components/schemas/${name}` });
const NDJSON = { accept: 'application/x-ndjson' };
const SLEEP = 'select pg_sleep(60)';
const NOISE = `do $$ begin raise warning 'w' using detail = 'd', hint = 'h', schema = 's', table = 't',
  column = 'c', datatype = 'y', constraint = 'k'; end $$`;
const VERBOSE = {
  targets: 'both',
  sql: `${NOISE}; select 1 as n`,
  label: 'loud',
  notices: { verbosity: 'verbose' },
};
const reduce = { on: 't1', sql: 'select 1; select count(*) from results' };

const REQUESTS = [
  VERBOSE,
  {
    targets: 'both',
    sql: ['select 1, 2', 'select from generate_series(1, 3)'],
    maxRows: 0,
    rowFormat: 'object',
  },
  { targets: 'both', sql: ['select 1', 'insert into parent values (1)'], onError: 'stop', concurrency: 1 },
  { targets: 't1', sql: `do $$ begin execute 'select nonsense'; end $$` },
  { targets: '*', sql: 'select nonsense' },
  { targets: 'both', sql: SLEEP, timeoutMs: 30 },
  { targets: 't1', sql: 'select pg_terminate_backend(pg_backend_pid())' },
  { targets: 'both', sql: '', once: 'key', concurrency: 1 },
  { targets: 'both', sql: 'select 1', compare: true, progress: true },
  { ...VERBOSE, reduce },
  { ...VERBOSE, perTarget: { t2: { sql: 'select 1 / 0' } }, reduce },
  { ...VERBOSE, perTarget: { t2: { sql: 'select 1 / 0' } }, reduce: { ...reduce, allowPartial: true } },
];

test('it is valid OpenAPI 3.1', async () => {
  const validator = new Validator();
  expect(await validator.validate(structuredClone(document))).toEqual({ valid: true });
  expect(validator.version).toBe('3.1');
  // The validator does not look inside schemas.
  for (const name of Object.keys(document.components.schemas))
    expect(ajv.getSchema(`api${named(name).$ref}`)).toBeDefined();
});

test('it has every route, each with a name of its own and its parameters', () => {
  expect(operations.map(({ route }) => route).sort()).toEqual(registered.sort());
  expect(new Set(operations.map(({ operationId }) => operationId)).size).toBe(registered.length);
  expect(document.paths['/v1/jobs/{id}/results'].get.parameters).toMatchObject([
    { name: 'id', in: 'path', required: true },
    { name: 'after', in: 'query', schema: { type: 'integer' } },
    { name: 'waitMs', in: 'query' },
    { name: 'all', in: 'query', schema: { type: 'boolean' } },
  ]);
});

test('every problem code is declared by some route', () => {
  const declared = new Set([...problemsByOperation.values()].flat());
  expect([...declared].sort()).toEqual(document.components.schemas.Problem.properties.code.enum.toSorted());
});

test('it says which routes need a token', async () => {
  for (const { route, security = document.security } of operations) {
    await call(route, { id: 'x', headers: { authorization: '' }, status: security.length > 0 ? 401 : 200 });
  }
});

test('a field that it does not declare fails, at any depth', async () => {
  const answer = await call('POST /v1/query', { body: VERBOSE });
  const places = [
    (a) => a,
    (a) => a.results[0],
    (a) => a.results[0].notices[0],
    (a) => a.results[0].earlier[0],
  ];
  for (const place of places) {
    const changed = structuredClone(answer);
    place(changed).surprise = 1;
    expect(schemaErrors(named('Answer'), changed)).toContain('additional properties');
  }
});

test('real answers of every route agree with it', async () => {
  const tail = await api.open('GET', '/v1/notices');
  await fanOuts();
  await jobs();
  await schedules();
  await transactions();
  await sessions();
  await connections();
  for (const path of ['/healthz', '/readyz', '/metrics', '/openapi.json', '/v1/whoami'])
    await call(`GET ${path}`);

  const { value: line } = await eventsOf(tail).next();
  tail.destroy();
  for (const each of [line, JSON.parse(gapLine('t1', 5, 'slow'))])
    expect(schemaErrors(named('LogLine'), each)).toBeUndefined();
  answered.add(`GET /v1/notices ${tail.statusCode} ${tail.headers['content-type']}`);

  const promised = operations.flatMap(({ route, responses }) =>
    Object.entries<any>(responses)
      .filter(([status]) => status.startsWith('2'))
      .flatMap(([status, { content }]) =>
        (content ? Object.keys(content) : [undefined]).map((type) => `${route} ${status} ${type}`),
      ),
  );
  expect(promised.filter((answer) => !answered.has(answer))).toEqual([]);
  expect(eventTypes.size).toBe(document.components.schemas.StreamEvent.anyOf.length);
});

async function fanOuts() {
  for (const body of REQUESTS) {
    await call('POST /v1/query', { body });
    await call('POST /v1/query', { body, headers: NDJSON });
  }
  const load = { query: '?targets=t1&table=parent&onConflict=ignore', body: 'id\n1\n' };
  await call('POST /v1/load', load);
  await call('POST /v1/load', { ...load, headers: NDJSON });
  const csv = { accept: 'text/csv' };
  await call('POST /v1/query', { body: { targets: 'both', sql: 'select 1' }, headers: csv });
  await call('POST /v1/query', { body: { targets: 'both', sql: 'nonsense' }, headers: csv, status: 502 });
  const report = await call('POST /v1/jobs', { body: { targets: 'both', sql: 'select 1' }, status: 202 });
  await call('GET /v1/jobs/{id}/results', { id: report.id, headers: csv });
  await call('POST /v1/query', { body: { timeout: 1 }, status: 400 });
  await call('POST /v1/query', { body: { targets: 'nope', sql: '' }, status: 404 });
  const types: string[] = [];
  for await (const event of eventsOf(await api.openStream({ targets: 't1', sql: SLEEP }))) {
    types.push(event.type);
    expect(schemaErrors(named('StreamEvent'), event)).toBeUndefined();
    if (event.type === 'start') await call('POST /v1/queries/{id}/cancel', { id: event.id });
  }
  expect(types.slice(-2)).toEqual(['result', 'end']);
}

async function jobs() {
  for (const body of REQUESTS) {
    const { id } = await call('POST /v1/jobs', { body });
    await call('POST /v1/jobs/wait', { body: { ids: [id] } });
    for (const part of ['', '/results', '/notices']) await call(`GET /v1/jobs/{id}${part}`, { id });
  }
  const body = { targets: 'both', sql: SLEEP, concurrency: 1 };
  const { id } = await call('POST /v1/jobs', { body, headers: { 'idempotency-key': 'k' } });
  await call('POST /v1/jobs', { body: VERBOSE, headers: { 'idempotency-key': 'k' }, status: 422 });
  await call('GET /v1/jobs');
  await call('POST /v1/jobs/{id}/retry', { id, status: 409 });
  await call('POST /v1/jobs/{id}/cancel', { id });
  await call('DELETE /v1/jobs/{id}', { id: (await call('POST /v1/jobs/{id}/retry', { id })).id });
}

async function schedules() {
  const { id } = await call('POST /v1/schedules/{name}/run', { id: 'yearly' });
  await call('POST /v1/jobs/wait', { body: { ids: [id] } });
  await call('POST /v1/schedules/{name}/run', { id: 'nope', status: 404 });
  await eventually(async () =>
    expect((await call('GET /v1/schedules')).schedules).toMatchObject([
      { lastJob: { id } },
      { lastMiss: {} },
    ]),
  );
}

async function transactions() {
  const on = await serve({ journal: await newJournal(), connections: copies(2, db.dsn) });
  for (const [sql, outcome] of [
    ['select 1', 'committed'],
    ['select 1 / 0', 'rolledBack'],
  ]) {
    const body = { targets: '*', sql, atomic: true, label: 'both' };
    const { id, atomic } = await call('POST /v1/query', { on, body });
    expect(atomic).toEqual({ outcome, pending: [] });
    expect(await call('GET /v1/transactions/{id}', { on, id })).toMatchObject({ outcome });
    await call('POST /v1/transactions/{id}/forget', { on, id });
    await call('POST /v1/query', { on, body, headers: NDJSON });
  }
  const { id } = await call('POST /v1/jobs', { on, body: { targets: '*', sql: SLEEP, atomic: true } });
  await eventually(async () =>
    expect((await call('GET /v1/transactions', { on })).transactions).toMatchObject([
      { id, prepared: [{}, {}] },
    ]),
  );
  await call('POST /v1/transactions/recover', { on });
  await call('POST /v1/transactions/{id}/forget', { on, id, status: 409 });
  await call('GET /v1/transactions/{id}', { on, id: 'nope', status: 404 });
  await call('POST /v1/jobs/{id}/cancel', { on, id });
  expect((await call('GET /v1/jobs/{id}/results', { on, id })).atomic.outcome).toBe('rolledBack');
}

async function sessions() {
  const { id } = await call('POST /v1/sessions', { body: { targets: 't1' } });
  await call('POST /v1/query', { body: { session: id, sql: `listen a; notify a, 'b'` } });
  const page = await call('GET /v1/sessions/{id}/notifications', { id, query: '?waitMs=15000' });
  expect(page.notifications).toHaveLength(1);
  await call('GET /v1/sessions');
  await call('GET /v1/sessions/{id}', { id });
  await call('DELETE /v1/sessions/{id}', { id });
}

async function connections() {
  const route = '/v1/connections/{name}';
  await call(`PUT ${route}`, { id: 'extra', body: { dsn: db.dsn } });
  await call(`PUT ${route}`, { id: 'extra', body: { dsn: db.dsn, pool: { idleMs: '5s' } } });
  await call(`PATCH ${route}`, { id: 'extra', body: { notices: { log: 'off' } } });
  await call(`GET ${route}`, { id: 'extra' });
  await call('GET /v1/connections');
  await call('GET /v1/servers');
  await call(`POST ${route}/pause`, { id: 'extra', body: { timeoutMs: 5000 } });
  const { id } = (
    await api.call('POST', '/v1/jobs', { targets: ['extra', 't1'], sql: 'select pg_sleep(60)' })
  ).body;
  await eventually(async () => {
    const listed = await api.call('GET', '/v1/activity');
    expect(listed.body.activity[0].running).toHaveLength(1);
  });
  await call('GET /v1/activity', { query: '?all=true&blockers=true' });
  await call('GET /v1/jobs', { query: '?all=true&summary=true&sql=true' });
  await call('POST /v1/activity/{id}/cancel', { id });
  await call(`POST ${route}/resume`, { id: 'extra' });
  await call(`POST ${route}/reconnect`, { id: 'extra' });
  await call(`POST ${route}/refresh`, { id: 'found' });
  await call(`DELETE ${route}`, { id: 'extra' });
}
