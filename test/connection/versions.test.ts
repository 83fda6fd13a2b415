import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { command } from '../../src/connection/command.js';
import { Certificates } from '../support/certificates.js';
import { EXTRA_BIN_DIRS, sharedPostgres, startPostgres, type Cluster } from '../support/postgres.js';
import { failureOf, open, LONG_TIMEOUT, valueOf } from './support.js';

const certificates = new Certificates();
const { cert, key, certFile } = certificates.create('127.0.0.1');
afterAll(() => certificates.remove());

describe.each([sharedPostgres().binDir, ...EXTRA_BIN_DIRS])('the Postgres in %s', (binDir) => {
  let cluster: Cluster;
  const dsn = (query: string) => `${cluster.dsn()}?${query}`;

  beforeAll(async () => {
    const files = { 'server.crt': cert, 'server.key': key };
    cluster = await startPostgres({ binDir, password: 'p@ss/w:rd', settings: { ssl: 'on' }, files });
  });
  afterAll(() => cluster?.destroy());

  async function queryAndCancel(query: string) {
    const [backend, observer] = await Promise.all([open(dsn(query)), open(dsn(query))]);
    expect(await command(backend, 'select $1::int + 1', ['41'])).toEqual([['42']]);
    const outcome = command(backend, 'select pg_sleep(60)').catch((error) => error.code);
    const waitEvent = `select wait_event from pg_stat_activity where pid = ${backend.pid}`;
    await expect.poll(() => valueOf(observer, waitEvent), LONG_TIMEOUT).toBe('PgSleep');
    await backend.cancel(20_000);
    expect(await outcome).toBe('57014');
  }

  test('logs in, queries and cancels, with and without TLS', async () => {
    await queryAndCancel('sslmode=disable');
    await queryAndCancel(`sslmode=verify-full&sslrootcert=${certFile}&channel_binding=require`);
  });

  test('takes direct TLS from version 17 on', async () => {
    const direct = 'sslmode=require&sslnegotiation=direct';
    if (parseInt(cluster.version) >= 17) await queryAndCancel(direct);
    else expect((await failureOf(dsn(direct))).message).toContain('the TLS handshake failed');
  });

  test('says what kind of session it gives', async () => {
    await open(dsn('target_session_attrs=read-write'));
    await open(dsn('target_session_attrs=primary'));
    expect((await failureOf(dsn('target_session_attrs=read-only'))).message).toContain('not read-only');
    expect((await failureOf(dsn('target_session_attrs=standby'))).message).toContain('not a standby');
  });
});
