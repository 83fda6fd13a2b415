import { expect, test } from 'vitest';
import { viewsJson } from '../../src/gateway/jobs/job-view.js';
import { ANYONE } from '../../src/gateway/caller.js';
import { byteLengthOf, toChunks, type JsonParts } from '../../src/gateway/output/json.js';
import { StatementLog } from '../../src/gateway/output/statement-log.js';
import { nothingHeld } from '../faults/support.js';
import { jobsOf } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serve } from '../support/service.js';

const db = await createDatabase(`create type mood as enum ('calm')`);

test.each(['kept', 'dropped', 'absent'])(
  'a statement log gives back what it was given, with rows %s',
  (form) => {
    let seed = 7;
    const pick = <Item>(items: Item[]) => items[(seed = (seed * 48271) % 2147483647) % items.length]!;
    const statements = Array.from({ length: 600 }, () => {
      const statement = {
        command: pick(['SELECT', 'SÉT', null]),
        rowCount: pick([null, 0, 127, 128, 999_999_999_999_999]),
        truncated: pick([true, false]),
        columns: pick([[], [{ name: 'é' }], [{ name: 'b' }]]),
        rows: pick([[], [[1]], [['é'], [2]], [['x'.repeat(pick([5, 500, 70_000]))]]]),
      };
      return Array(pick([1, 1, 3])).fill(statement);
    }).flat();
    const log = new StatementLog();
    const rows = statements.map((statement) => Buffer.from(JSON.stringify(statement.rows).slice(1, -1)));
    statements.forEach((statement, index) =>
      log.add({ ...statement, columns: JSON.stringify(statement.columns), rowBytes: rows[index]!.length }),
    );
    const all = Buffer.concat(rows);
    const chunks = [];
    for (let at = 0; at < all.length;) chunks.push(all.subarray(at, (at += pick([1, 100, 65_536]))));

    const parts: JsonParts = ['{"a":1'];
    log.pushMembers(parts, form === 'kept' ? chunks : form === 'dropped' ? form : undefined);
    const json = Buffer.concat(toChunks(parts));
    const expected = statements.map(({ truncated, rows, ...rest }) => ({
      ...rest,
      truncated: truncated || (form === 'dropped' && rows.length > 0) || undefined,
      rows: form === 'kept' ? rows : form === 'dropped' ? [] : undefined,
    }));
    expect(JSON.parse(`${json}}`)).toEqual({
      a: 1,
      rows: expected.at(-1)!.rows,
      earlier: expected.slice(0, -1),
    });
    expect(byteLengthOf(parts)).toBe(json.length);
  },
);

test('a long script has every result in each form, also behind a type that must be looked up', async () => {
  const pgfan = await serve({ connections: copies(2, db.dsn) });
  const numbers = Array.from({ length: 15_000 }, (_, index) => index);
  const sql = `select 'calm'::mood; ${numbers.map((number) => `select ${number};`).join('')}`;
  const jobs = jobsOf(pgfan);
  const results = [
    ...(await pgfan.query({ sql })).results,
    ...(await jobs.results(await jobs.submit({ sql }))),
  ];
  for (const { earlier, rows } of results) {
    expect(earlier[0].columns[0].type).toBe('mood');
    expect([...earlier.map((each) => each.rows), rows].flat(2)).toEqual(['calm', ...numbers]);
  }
  const { earlier } = (await pgfan.stream({ sql })).at(-2);
  expect(earlier).toEqual(numbers.map(() => ({ command: 'SELECT', rowCount: 1 })));
  await nothingHeld(pgfan);
});

test("a finished job's pages, view and summary agree", async () => {
  const pgfan = await serve({ connections: copies(12, db.dsn) });
  const jobs = jobsOf(pgfan);
  const perTarget = { t3: { sql: 'select 1 / 0' }, t6: { sql: `select repeat('x', 400000)` } };
  const id = await jobs.finish({ targets: '*', sql: `select repeat('é', 15000)`, perTarget, concurrency: 1 });
  const { results } = await jobs.get(`${id}/results`);
  expect(results.map(({ target }) => target)).toEqual(copies(12, '').map(({ name }) => name));
  for (let after = 0; after <= 13; after++) {
    const page = await jobs.get(`${id}/results?after=${after}`);
    expect([page.results, page.next]).toEqual([results.slice(after), Math.max(after, 12)]);
  }
  const job = pgfan.service.gateway.jobs.get(ANYONE, id);
  const view = await jobs.get(id);
  expect(view.targets[2]).toEqual({ target: 't3', status: 'error', safeToRetry: true });
  expect(JSON.parse([...viewsJson([job, job])].join(''))).toEqual([view, view]);
  expect(job.summary()).toEqual({ ...view, targets: undefined, counts: { ok: 11, error: 1 } });
});
