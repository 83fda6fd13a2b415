import { setTimeout as delay } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { command } from '../../../src/connection/command.js';
import { connect } from '../../../src/connection/connect.js';
import { parseConninfo } from '../../../src/conninfo/conninfo.js';
import { endAttempt, identifyTransaction } from '../../../src/gateway/run/attempt.js';
import { createDatabase } from '../../support/postgres.js';

const PATIENCE_MS = 1000;

test('a question that a freeze carries past the deadline is asked once more', async () => {
  const { dsn } = await createDatabase();
  const backend = await connect(parseConninfo(dsn), { timeoutMs: 10_000, maxMessageBytes: 1e6 });
  onTestFinished(() => backend.close());
  const lease = { pooled: { backend, within: (_: number, answer: unknown) => answer }, release() {} };
  const tries = [
    () => Promise.reject(new Error('the server is restarting')),
    () => delay(PATIENCE_MS).then(() => Promise.reject(new Error('the login timed out'))),
    () => Promise.resolve(lease),
  ];
  const target: any = { pool: { server: {}, acquire: () => tries.shift()!() } };
  await command(backend, 'BEGIN');
  const attempt = await identifyTransaction(backend, target);
  await command(backend, 'COMMIT');
  expect(await endAttempt(target, attempt, PATIENCE_MS, () => true)).toEqual({ kind: 'committed' });
});
