// What the soak's callers do over HTTP.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { eventsOf } from '../api.js';
import type { Api } from '../service-process.js';
import { expectStatus, type Action } from './action.js';
import { TARGETS } from './fleet.js';
import { claimOf, type Write } from './ledger.js';
import { anyDeadline, anyRequest, atomicSql, checkResult, echo, insert, recordResults } from './requests.js';

/** Enough rows of 1 kB to fill the sockets' buffers when a few targets send them. */
const BULK_ROWS = 2000;
const BULK = `select repeat('r', 1000) from generate_series(1, ${BULK_ROWS})`;

const query: Action = async ({ pgfan, random, newWrite }) => {
  const write = newWrite();
  const { results } = await pgfan.writer.query(anyRequest(write, random));
  recordResults(write, results);
  assert.equal(results.length, write.targets.length);
};

const dryRun: Action = async ({ pgfan, random, newWrite }) => {
  const write = newWrite();
  const body = { targets: write.targets, ...atomicSql(write, random), ...anyDeadline(random), dryRun: true };
  for (const result of (await pgfan.writer.query(body)).results) checkResult(write, result);
};

const hangUp: Action = async ({ pgfan, random, newWrite }) => {
  const write = newWrite();
  const signal = AbortSignal.timeout(random.between(1, 40));
  const answer = await pgfan.writer.query(anyRequest(write, random), { signal }).catch((error) => {
    write.recordAll('unknown', 'the caller hung up');
    if (!signal.aborted) throw error;
  });
  if (answer) recordResults(write, answer.results);
};

const stream: Action = async ({ pgfan, random, newWrite }) => {
  const write = newWrite();
  const reader = random.pick(['reads', 'stalls', 'cancels', 'hangs up', 'stalls and hangs up']);
  const sql = [insert(write.id), 'select chatter(200)', BULK];
  const response = await pgfan.writer.openStream({ targets: write.targets, sql, ...anyDeadline(random) });
  assert.equal(response.statusCode, 200);
  if (reader.startsWith('stalls')) await delay(random.between(50, 400));
  if (reader.endsWith('hangs up')) {
    response.destroy();
    return write.recordAll('unknown', `the reader ${reader}`);
  }

  const cancelAfterMs = random.between(0, 30);
  const rows = new Map<string, number>();
  const results = [];
  let canceling, last;
  for await (const event of eventsOf(response)) {
    last = event;
    if (event.type === 'row') rows.set(event.target, (rows.get(event.target) ?? 0) + 1);
    if (event.type === 'result') results.push(event);
    if (event.type === 'start' && reader === 'cancels')
      canceling = delay(cancelAfterMs).then(() =>
        pgfan.writer.call('POST', `/v1/queries/${event.id}/cancel`).catch(String),
      );
  }
  await canceling;
  recordResults(write, results);
  assert.deepEqual([last?.type, results.length], ['end', write.targets.length]);
  // A write that commits during its cancel stays `ok`, and is `truncated` if rows were dropped to read that answer.
  for (const result of results.filter(({ status, truncated }) => status === 'ok' && !truncated)) {
    const count = rows.get(result.target);
    // The row of `chatter` counts too.
    assert.equal(count, BULK_ROWS + 1, `${count} rows came with ${JSON.stringify(result)}`);
  }
};

const csv: Action = async ({ pgfan, random, newWrite }) => {
  const write = newWrite();
  const body = {
    targets: write.targets,
    sql: [insert(write.id), echo(write.id, random)],
    ...anyDeadline(random),
  };
  const answer = await pgfan.writer.call('POST', '/v1/query', body, { headers: { accept: 'text/csv' } });
  write.recordAll(answer.status === 200 ? 'committed' : 'unknown', answer.text);
  expectStatus(answer, 200, 502);
  if (answer.status !== 200) return;
  const lines = write.targets.map((target) => `${target},${write.id},${target}`);
  assert.deepEqual(answer.text.trimEnd().split('\r\n').slice(1), lines);
};

/** Records the job's results once it has ended, and returns them. */
async function finishJob(api: Api, id: string, write: Write): Promise<any[]> {
  while ((await api.call('POST', '/v1/jobs/wait', { ids: [id] })).body.pending.length > 0);
  const { results } = (await api.call('GET', `/v1/jobs/${id}/results`)).body;
  recordResults(write, results);
  return results;
}

const job: Action = async ({ pgfan: { writer }, random, newWrite }) => {
  const write = newWrite();
  const [body, headers] = [anyRequest(write, random), { 'idempotency-key': `write ${write.id}` }];
  const [ending, afterMs] = [
    random.pick(['wait', 'wait', 'repeat', 'cancel', 'delete']),
    random.between(0, 30),
  ];
  const submit = () => writer.call('POST', '/v1/jobs', body, { headers });
  const receipt = await submit();
  expectStatus(receipt, 202);
  let { id } = receipt.body;
  await delay(afterMs);
  if (ending === 'repeat') assert.equal((await submit()).body.id, id);
  if (ending === 'cancel') expectStatus(await writer.call('POST', `/v1/jobs/${id}/cancel`), 200);
  if (ending === 'delete') {
    write.recordAll('unknown', 'the job was deleted');
    return expectStatus(await writer.call('DELETE', `/v1/jobs/${id}`), 200, 204);
  }

  for (let retries = 2; ; retries--) {
    const results = await finishJob(writer, id, write);
    if (retries === 0) return;
    const retry = await writer.call('POST', `/v1/jobs/${id}/retry`);
    expectStatus(retry, results.some(({ safeToRetry }) => safeToRetry) ? 202 : 409);
    if (retry.status === 409) return;
    id = retry.body.id;
  }
};

/** Sends one key three times, of which the first two race. */
const once: Action = async ({ pgfan, random, newWrite }) => {
  const write = newWrite();
  const body = { targets: write.targets, ...atomicSql(write, random), once: `write ${write.id}` };
  const send = async () => (await pgfan.writer.query({ ...body, ...anyDeadline(random) })).results;
  const results = [...(await Promise.all([send(), send()])), await send()].flat();
  recordResults(write, results);
  for (const target of write.targets) {
    const attempts = results.filter((result) => result.target === target);
    const claims = attempts.filter(({ alreadyApplied }) => !alreadyApplied).map(claimOf);
    const evidence = JSON.stringify(write.attemptsOn(target));
    assert(claims.filter((claim) => claim === 'committed').length <= 1, `applied twice: ${evidence}`);
    if (claims.length < attempts.length)
      assert(
        claims.some((claim) => claim !== 'notCommitted'),
        `already applied, but by no attempt: ${evidence}`,
      );
  }
};

const reduce: Action = async ({ pgfan, random, newWrite }) => {
  const write = newWrite();
  const { status, results, reduced } = await pgfan.writer.query({
    targets: write.targets,
    sql: [insert(write.id), `select ${write.id} as id from generate_series(1, 100)`],
    reduce: { on: random.pick(TARGETS), sql: 'select count(*)::int, min(id), max(id) from results' },
    ...anyDeadline(random),
  });
  for (const result of results) write.record(result.target, claimOf(result), result);
  if (status === 'ok') assert.deepEqual(reduced.rows, [[100 * write.targets.length, write.id, write.id]]);
};

const session: Action = async ({ pgfan: { writer }, random, newWrite }) => {
  const write = newWrite();
  const ending = random.pick(['commit', 'commit', 'commit', 'rollback', 'close', 'expire']);
  const work = { sql: `begin; ${insert(write.id)}; ${echo(write.id, random)}`, ...anyDeadline(random) };
  const end = { sql: ending, ...anyDeadline(random) };
  const opened = await writer.call('POST', '/v1/sessions', {
    targets: write.targets,
    timeoutMs: 300,
    idleTimeoutMs: 300,
  });
  expectStatus(opened, 201, 429, 503);
  if (opened.status !== 201) return;
  const { id } = opened.body;
  /** No results come if the session has expired, was closed by the admin, or still awaits a cancel. */
  const run = async (body: object): Promise<any[]> => {
    const answer = await writer.call('POST', '/v1/query', { session: id, ...body });
    expectStatus(answer, 200, 404, 409);
    return answer.body.results ?? [];
  };

  const inserts = await run(work);
  for (const result of inserts) checkResult(write, result);
  if (ending === 'expire') return;
  if (ending === 'rollback') await run(end);
  for (const result of ending === 'commit' ? await run(end) : []) {
    if (inserts.some(({ target, status }) => target === result.target && status === 'ok'))
      write.record(result.target, claimOf(result), result);
  }
  expectStatus(await writer.call('DELETE', `/v1/sessions/${id}`), 200, 204, 404);
};

const tail: Action = async ({ pgfan, random }) => {
  const response = await pgfan.admin.open('GET', '/v1/notices');
  assert.equal(response.statusCode, 200);
  if (random.oneIn(2)) response.resume();
  await delay(random.between(10, 200));
  response.destroy();
};

export const HTTP_LOADS = { query, dryRun, hangUp, stream, csv, job, once, reduce, session, tail };
