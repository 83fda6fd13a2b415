import { expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../src/local-postgres/free-port.js';
import { createDatabase, startPostgres } from '../support/postgres.js';
import {
  frame,
  frames,
  hangUp,
  int16,
  int32,
  send,
  startScriptedBackend,
  waitFor,
} from '../support/scripted-backend.js';
import { serve, serveDatabase } from '../support/service.js';

const healthy = { name: 'healthy', dsn: (await createDatabase()).dsn };

test('an unreachable host, a wrong password and a missing database each fail alone', async () => {
  const cluster = await startPostgres({
    hba: 'host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\nlocal all all trust',
  });
  onTestFinished(() => cluster.destroy());
  const { call } = await serve({
    connections: [
      { name: 'down', dsn: `postgres://app:hunter2@127.0.0.1:${await freePort()}/app` },
      { name: 'password', dsn: `postgres://app:hunter2@127.0.0.1:${cluster.port}/postgres` },
      { name: 'missing', dsn: cluster.dsn('missing') },
      healthy,
    ],
  });
  const { body, text } = await call('POST', '/v1/query', { targets: '*', sql: 'select 1' });
  const notSent = (code) => ({ status: 'error', sent: false, safeToRetry: true, error: { code } });
  expect(body).toMatchObject({
    status: 'partial',
    results: [notSent('08001'), notSent('28P01'), notSent('3D000'), { rows: [[1]] }],
  });
  expect(text).not.toContain('hunter2');
});

test('a backend killed in mid-statement is unknown, unless nothing could commit', async () => {
  const { run } = await serveDatabase();
  const sql = 'select pg_terminate_backend(pg_backend_pid()), pg_sleep(10)';
  expect(await run(sql)).toMatchObject({
    status: 'unknown',
    sent: true,
    safeToRetry: false,
    error: { code: '57P01', severity: 'FATAL' },
  });
  expect(await run(sql, { readOnly: true })).toMatchObject({
    status: 'error',
    sent: true,
    safeToRetry: true,
  });
  expect(await run('select 1')).toMatchObject({ status: 'ok' });
});

const described = frames.rowDescription('a');
const BROKEN: Record<string, Buffer[]> = {
  'an unknown type': [frame('?', 'x')],
  'a negative length': [Buffer.concat([Buffer.from('D'), int32(-5)])],
  'an unterminated notice': [frame('N', 'Mno end')],
  'an unterminated error': [frame('E', 'Mno end')],
  'a row before its description': [frames.dataRow('x')],
  'too many fields': [described, frames.dataRow('x'), frames.dataRow('x', 'y')],
  'a field longer than its row': [described, frame('D', int16(1), int32(99), 'x')],
  'rows without an end': [described, frames.dataRow('x'), frames.readyForQuery()],
  'no answer at all': [frames.readyForQuery()],
  'a login message': [frames.authenticationOk()],
};

test.each(Object.entries(BROKEN))(
  'a broken answer fails its target alone, as JSON and as a stream: %s',
  async (_name, answer) => {
    const server = await startScriptedBackend([waitFor('Q'), send(...answer)]);
    onTestFinished(() => server.close());
    const { query, stream } = await serve({ connections: [{ name: 'broken', dsn: server.dsn }, healthy] });
    const expected = [
      { target: 'broken', status: 'unknown', safeToRetry: false, error: { code: '08P01' } },
      { target: 'healthy', status: 'ok' },
    ];
    expect((await query({ sql: 'select 1' })).results).toMatchObject(expected);
    const results = (await stream({ sql: 'select 1' })).filter(({ type }) => type === 'result');
    expect(results.sort((a, b) => a.target.localeCompare(b.target))).toMatchObject(expected);
  },
);

test('a connection that ends after the last tag is still unknown', async () => {
  const server = await startScriptedBackend([
    waitFor('S'),
    send(
      frames.parseComplete(),
      frames.bindComplete(),
      frames.noData(),
      frames.commandComplete('INSERT 0 1'),
    ),
    hangUp,
  ]);
  onTestFinished(() => server.close());
  const { run } = await serve({ connections: [{ name: 'db', dsn: server.dsn }] });
  expect(await run('insert into t values ($1)', { params: [1] })).toMatchObject({
    status: 'unknown',
    error: { code: '08006' },
  });
  expect(server.peers).toHaveLength(1);
});

test('a COPY FROM STDIN that the scanner did not see is refused on the wire', async () => {
  const server = await startScriptedBackend([
    waitFor('S'),
    send(frame('G', '\0', int16(0))),
    waitFor('f'),
    waitFor('S'),
    send(frames.error('57014', 'COPY from stdin failed'), frames.readyForQuery()),
  ]);
  onTestFinished(() => server.close());
  const { run } = await serve({ connections: [{ name: 'db', dsn: server.dsn, pool: { reset: 'none' } }] });
  expect(await run('select $1', { params: [1] })).toMatchObject({
    status: 'error',
    error: { code: '0A000' },
  });
});
