// One row of 200 MB, on each of the paths that do more than encode it.
import assert from 'node:assert/strict';
import pg from 'pg';
import type { ServiceProcess } from '../../support/service-process.js';
import { MB } from '../usage.js';
import { bodyOf, expectAllOk, shards, type IsolationInput } from './input.js';

/** `send` gets SQL for a text of `bytes` bytes, in which every line needs escapes. */
function hugeRow(
  name: string,
  title: string,
  send: (pgfan: ServiceProcess, text: string, bytes: number) => Promise<void>,
): IsolationInput {
  return {
    name: `huge-row-${name}`,
    title: `one row of 200 MB, ${title}`,
    prepare: (context) => ({
      connections: shards(context, 1),
      run(pgfan) {
        const bytes = context.size(200, 3) * MB;
        return send(pgfan, `repeat(repeat(repeat('r', 63) || e'\\n', 16), ${bytes / 1024})`, bytes);
      },
    }),
  };
}

const query = ({ writer }: ServiceProcess, body: object) =>
  bodyOf(writer.call('POST', '/v1/query', { targets: 'shards', ...body }));

/** With `rows`, the driver fetches that many at a time. */
async function queryGroup(pgfan: ServiceProcess, text: string, bytes: number, rows?: number) {
  const client = new pg.Client(pgfan.listenerDsn('shards'));
  await client.connect();
  try {
    const config = { text: `select ${text} as text`, rows };
    const result = await client.query(config);
    assert.deepEqual(
      result.rows.map((row) => [row.text.length, row.pgfan_target]),
      [[bytes, 'shard1']],
    );
  } finally {
    await client.end();
  }
}

export const HUGE_ROW_INPUTS: IsolationInput[] = [
  hugeRow('compare', 'under compare', async (pgfan, text, bytes) => {
    const { results, groups } = await query(pgfan, { sql: `select ${text}`, compare: true });
    expectAllOk(results, 1);
    assert.deepEqual([results[0].rows[0][0].length, groups], [bytes, [{ targets: ['shard1'] }]]);
  }),
  hugeRow('reduce', 'into a reduce', async (pgfan, text, bytes) => {
    const reduce = { on: 'shard1', sql: 'select length(text) from results' };
    const { reduced } = await query(pgfan, { sql: `select ${text} as text`, reduce });
    assert.deepEqual(reduced.rows, [[bytes]]);
  }),
  hugeRow('reduced', 'out of a reduce', async (pgfan, text, bytes) => {
    const { reduced } = await query(pgfan, {
      sql: 'select 1',
      reduce: { on: 'shard1', sql: `select ${text}` },
    });
    assert.equal(reduced.rows[0][0].length, bytes);
  }),
  hugeRow('held', 'with a type that no second backend can look up', async (pgfan, text, bytes) => {
    const sql = `create type pg_temp.mood as enum ('calm'); select ${text}, array['calm'::pg_temp.mood]`;
    const { results } = await query(pgfan, { sql });
    expectAllOk(results, 1);
    const [[long, moods]] = results[0].rows;
    assert.deepEqual([long.length, moods], [bytes, ['calm']]);
  }),
  hugeRow('group', "to a client of the listener's groups", queryGroup),
  hugeRow('portal', 'to such a client that fetches by portal', (...args) => queryGroup(...args, 10)),
];
