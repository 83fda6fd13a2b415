import { expect, test } from 'vitest';
import type { Direction } from '../support/fault-proxy.js';
import { createDatabase } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { nothingHeld, proxyTo } from './support.js';

const db = await createDatabase('create table t (n int)');

const PROTOCOLS = {
  simple: (n: number) => ({ sql: `insert into t values (${n}) returning n` }),
  extended: (n: number) => ({ sql: 'insert into t values ($1) returning n', params: [n] }),
};

/** All of one length, so that every exchange has the same bytes. */
let serial = 100_000;

async function rig() {
  const proxy = await proxyTo();
  const pgfan = await serve({
    connections: [
      { name: 'cut', dsn: `${proxy.dsn(db.name)}?sslmode=disable`, pool: { max: 1, reset: 'none' } },
      { name: 'healthy', dsn: db.dsn },
    ],
  });
  async function insert(protocol: keyof typeof PROTOCOLS) {
    const n = serial++;
    const perTarget = { cut: PROTOCOLS[protocol](n), healthy: { sql: 'select 1' } };
    const [result, healthy] = (await pgfan.query({ perTarget })).results;
    expect(healthy).toMatchObject({ status: 'ok', rows: [[1]] });
    return { n, ...result };
  }
  return { proxy, pgfan, insert };
}

const CASES = (['simple', 'extended'] as const).flatMap((protocol) =>
  (['toServer', 'toClient'] as Direction[]).map((direction) => ({ protocol, direction })),
);

test.each(CASES)(
  'a cut at any byte of an exchange is unknown: $protocol, $direction',
  async ({ protocol, direction }) => {
    const { proxy, pgfan, insert } = await rig();
    await insert(protocol);
    const before = proxy.bytes[direction];
    await insert(protocol);
    const length = proxy.bytes[direction] - before;
    expect(length).toBeGreaterThan(40);

    const cutOff: number[] = [];
    for (let at = 0; at < length; at++) {
      proxy.cutAfter(at, direction);
      const result = await insert(protocol);
      expect(result, `cut at ${at}`).toMatchObject({
        status: 'unknown',
        sent: true,
        safeToRetry: false,
        rows: [],
        error: { code: '08006' },
      });
      cutOff.push(result.n);
      expect(await insert(protocol), `after the cut at ${at}`).toMatchObject({ status: 'ok' });
    }
    await nothingHeld(pgfan);
    await eventually(() => expect(proxy.openConnections).toBe(1));
    // The caller saw the same each time, and pgfan sent nothing twice.
    const committed = await db.query('select n from t where n = any($1) order by n', [cutOff]);
    expect(committed.map(({ n }) => n)).toEqual(direction === 'toClient' ? cutOff : []);
  },
  120_000,
);

test.each(['toServer', 'toClient'] as Direction[])(
  'a cut during the login sends nothing: %s',
  async (direction) => {
    const { proxy, pgfan, insert } = await rig();
    const attempted: number[] = [];
    // No answer at all comes last, since the login after it is a probe, which would take the next cut.
    for (const at of [100, 40, 9, 5, 4, 1, 0]) {
      proxy.cutAfter(at, direction);
      const result = await insert('simple');
      expect(result, `cut at ${at}`).toMatchObject({ status: 'error', sent: false, safeToRetry: true });
      attempted.push(result.n);
    }
    expect(await insert('simple')).toMatchObject({ status: 'ok' });
    expect(await db.query('select n from t where n = any($1)', [attempted])).toEqual([]);
    await nothingHeld(pgfan);
  },
);

test('SQL that was never sent runs once, on a new backend', async () => {
  const { proxy, pgfan } = await rig();
  await pgfan.run('select 1', { targets: 'cut' });
  const n = serial++;
  // The settings go ahead of the SQL, and take the cut.
  proxy.cutAfter(0, 'toServer');
  const result = await pgfan.run(`insert into t values (${n})`, {
    targets: 'cut',
    settings: { lock_timeout: '20s' },
  });
  expect(result).toMatchObject({ status: 'ok', rowCount: 1 });
  expect(proxy.totalConnections).toBe(2);
  expect(await db.query('select n from t where n = $1', [n])).toEqual([{ n }]);
  await nothingHeld(pgfan);
});
