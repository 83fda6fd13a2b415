// What the soak's callers do over the Postgres protocol.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import pg from 'pg';
import type { Action } from './action.js';
import { GROUP, TARGETS } from './fleet.js';
import { echo, insert } from './requests.js';

/** After these errors a statement has not committed: it was canceled, or it got no backend. */
const NOT_COMMITTED = ['57014', '53300'];

/** Runs `use` with a client of the listener. A fault may fail the login or any query, but no assertion. */
async function withClient(dsn: string, use: (client: pg.Client) => Promise<void>) {
  const client = new pg.Client(dsn).on('error', () => {});
  try {
    await client.connect();
    await use(client);
  } catch (error: any) {
    const isConnectionLoss = /Connection terminated|not queryable|ECONNRESET|EPIPE/.test(error.message);
    const isServerError = error instanceof pg.DatabaseError && /^(08|53|57)/.test(error.code!);
    if (!isConnectionLoss && !isServerError) throw error;
  } finally {
    await client.end();
  }
}

const pooler: Action = async ({ pgfan, random, newWrite }) => {
  const target = random.pick(TARGETS);
  const write = newWrite([target]);
  const way = random.pick(['prepared', 'pinned', 'commit', 'rollback', 'vanish']);
  const [select, vanishAfterMs] = [echo(write.id, random), random.between(0, 20)];
  await withClient(pgfan.listenerDsn(target), async (client) => {
    const commit = async (query: pg.QueryConfig) => {
      const result = await client.query(query).catch((error) => {
        write.record(target, NOT_COMMITTED.includes(error.code) ? 'notCommitted' : 'unknown', [
          way,
          error.code,
          error.message,
        ]);
        throw error;
      });
      write.record(target, result.command === 'ROLLBACK' ? 'notCommitted' : 'committed', [
        way,
        result.command,
      ]);
    };
    const check = async () =>
      assert.deepEqual((await client.query({ text: select, rowMode: 'array' })).rows, [[write.id, target]]);

    if (way === 'prepared' || way === 'pinned') {
      if (way === 'pinned') await client.query(`set lock_timeout = '9s'`);
      await commit({ name: 'write', text: 'insert into writes values ($1)', values: [write.id] });
      return check();
    }
    await client.query(`begin; ${insert(write.id)}`);
    if (way === 'vanish') void delay(vanishAfterMs).then(() => client.connection.stream.destroy());
    await check();
    if (way === 'commit') await commit({ text: 'commit' });
    if (way === 'rollback') await client.query('rollback');
  });
};

const group: Action = async ({ pgfan, random }) => {
  const number = random.between(1, 1e6);
  const text = echo(number, random);
  await withClient(pgfan.listenerDsn(GROUP), async (client) => {
    const { rows } = await client.query({ text, rowMode: 'array' });
    assert.deepEqual(rows.toSorted(), TARGETS.map((target) => [number, target, target]).toSorted());
  });
};

export const LISTENER_LOADS = { pooler, group };
