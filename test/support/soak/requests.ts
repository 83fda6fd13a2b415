// The SQL and options of the soak's writes, and what their results must look like.
import assert from 'node:assert/strict';
import { claimOf, type Write } from './ledger.js';
import type { Random } from './random.js';

export const insert = (id: number) => `insert into writes values (${id})`;

/** The last statement of a write. Its row shows an answer that reached the wrong caller or target. */
export const echo = (id: number, random: Random) =>
  `select ${id}, target() from pg_sleep(${random.pick([0, 0, 0.005, 0.02, 0.08])})`;

/** SQL that is one transaction. */
export function atomicSql({ id }: Write, random: Random): object {
  const last = echo(id, random);
  return random.pick([
    { sql: `${insert(id)}; ${last}` },
    { sql: [insert(id), 'select chatter(40)', last] },
    { sql: [{ sql: 'insert into writes select unnest($1::int[])', params: [[id]] }, last] },
    { sql: 'insert into writes values ($1) returning id, target()', params: [id] },
    { sql: [insert(id), last], settings: { lock_timeout: '9s' } },
    { sql: [insert(id), `select 1 / (target() <> 'near2')::int`, last] },
  ]);
}

/** SQL that may also commit before it ends. */
export function anySql(write: Write, random: Random): object {
  if (!random.oneIn(3)) return atomicSql(write, random);
  const [{ id }, last] = [write, echo(write.id, random)];
  return random.pick([
    { sql: `begin; ${insert(id)}; commit; ${last}` },
    { sql: [insert(id), last], transaction: false },
    { sql: [`call write_and_commit(${id}, 0.01)`, last], transaction: false },
  ]);
}

export function anyDeadline(random: Random): object {
  return random.pick([
    {},
    {},
    {},
    { timeoutMs: random.between(1, 150) },
    { targetTimeoutMs: random.between(1, 40) },
  ]);
}

export function anyScheduling(random: Random): object {
  return random.pick([
    {},
    {},
    { concurrency: 1, onError: 'stop' },
    { priority: random.between(-1, 1) },
    { queue: { name: random.pick(['red', 'blue']), concurrency: 2 } },
  ]);
}

export function anyRequest(write: Write, random: Random): object {
  return {
    targets: write.targets,
    ...anySql(write, random),
    ...anyDeadline(random),
    ...anyScheduling(random),
  };
}

export function recordResults(write: Write, results: any[]) {
  for (const result of results) write.record(result.target, claimOf(result), withoutNotices(result));
  for (const result of results) checkResult(write, result);
}

export function checkResult({ id }: Write, result: any) {
  const evidence = JSON.stringify(withoutNotices(result));
  assert.notEqual(result.error?.code, 'XX000', evidence);
  if (result.status === 'ok' && result.rows && !result.alreadyApplied)
    assert.deepEqual(result.rows, [[id, result.target]], `write ${id} got another's rows: ${evidence}`);
}

const withoutNotices = (result: object) => ({ ...result, notices: undefined, earlier: undefined });
