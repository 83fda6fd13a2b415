// Large scripts and parameters.
import assert from 'node:assert/strict';
import pg from 'pg';
import { MB } from '../usage.js';
import { expectAllOk, shards, times, type IsolationInput } from './input.js';
import { summarizeStream } from './stream-reader.js';

const script = (statements: number) => times(statements, (index) => `select ${index} as n;`).join('');

export const REQUEST_INPUTS: IsolationInput[] = [
  {
    name: 'script-stream',
    title: 'a script of 50,000 statements on 400 targets, as NDJSON',
    prepare(context) {
      const [statements, targets] = context.size([50_000, 400], [2000, 10]);
      return {
        connections: shards(context, targets),
        async run({ writer }) {
          const response = await writer.openStream({ targets: 'shards', sql: script(statements) });
          const { rows, results } = await summarizeStream(response);
          expectAllOk(results, targets);
          assert.equal(rows, statements * targets);
          for (const result of results) assert.equal(result.statements, statements);
        },
      };
    },
  },
  {
    name: 'script-json',
    title: 'a script of 50,000 statements on 80 targets, as JSON',
    prepare(context) {
      const [statements, targets] = context.size([50_000, 80], [2000, 10]);
      return {
        connections: shards(context, targets),
        async run({ writer }) {
          const { results } = await writer.query({ targets: 'shards', sql: script(statements) });
          assert.equal(results.length, targets);
          // The whole answer would exceed `limits.responseBytes`, so some targets must say that they do not fit.
          const whole = results.filter(({ error, truncated }: any) => error?.code !== '54000' && !truncated);
          expectAllOk(whole, whole.length);
          assert(whole.length > 0, 'no target has its results');
          for (const { earlier, rows } of whole) {
            assert.deepEqual([earlier.length, rows], [statements - 1, [[statements - 1]]]);
            assert(
              earlier.every(({ rows }: any, index: number) => rows[0][0] === index),
              'a row is wrong',
            );
          }
          return `${whole.length} of ${targets} results fit \`limits.responseBytes\``;
        },
      };
    },
  },
  {
    name: 'statements',
    title: '999,999 times `select 1;` from a `read` token',
    prepare: (context) => ({
      connections: shards(context, 1),
      async run({ reader }) {
        const statements = context.size(999_999, 9999);
        const { results } = await reader.query({ targets: 'shards', sql: 'select 1;'.repeat(statements) });
        expectAllOk(results, 1);
        assert.deepEqual([results[0].earlier.length, results[0].rows], [statements - 1, [[1]]]);
      },
    }),
  },
  {
    name: 'inserts',
    title: '200,000 INSERTs in one script',
    async prepare(context) {
      const count = context.size(200_000, 5000);
      await context.query('create table parcels (id int, note text)');
      return {
        connections: shards(context, 1),
        async run({ writer }) {
          const sql = times(count, (id) => `insert into parcels values (${id}, 'parcel ${id}');`).join('\n');
          expectAllOk((await writer.query({ targets: 'shards', sql })).results, 1);
          const stored = await context.query('select count(*)::int, count(distinct id)::int from parcels');
          assert.deepEqual(stored, [[count, count]]);
        },
      };
    },
  },
  {
    name: 'begins',
    title: '100,000 BEGINs in one message to a group',
    prepare: (context) => ({
      connections: shards(context, 2),
      async run({ listenerDsn }) {
        const count = context.size(100_000, 2000);
        const client = new pg.Client(listenerDsn('shards')).on('error', () => {});
        await client.connect();
        const results = [await client.query('begin;'.repeat(count)).finally(() => client.end())].flat();
        assert.equal(results.filter(({ command }) => command === 'BEGIN').length, count);
      },
    }),
  },
  {
    name: 'arrays',
    title: 'four arrays of 100,000 elements as parameters, on 20 targets',
    prepare: (context) => ({
      connections: shards(context, 20),
      async run({ writer }) {
        const length = context.size(100_000, 2000);
        const { results } = await writer.query({
          targets: 'shards',
          sql: `select count(*)::int, max(id), max(amount), count(distinct note)::int, count(*) filter (where paid)::int
                from unnest($1::int[], $2::float8[], $3::text[], $4::bool[]) as payment(id, amount, note, paid)`,
          params: [
            times(length, (index) => index + 1),
            times(length, (index) => index + 0.5),
            times(length, (index) => `note "${index % 10}"`),
            times(length, (index) => index % 2 === 0),
          ],
        });
        expectAllOk(results, 20);
        for (const { rows } of results)
          assert.deepEqual(rows, [[length, length, length - 0.5, 10, length / 2]]);
      },
    }),
  },
  {
    name: 'shared-param',
    title: 'one shared parameter of 8 MB, with `perTarget` SQL for 300 targets',
    prepare(context) {
      const [bytes, targets] = context.size([8 * MB, 300], [MB, 10]);
      const connections = shards(context, targets);
      return {
        connections,
        async run({ writer }) {
          const perTarget = Object.fromEntries(
            connections.map(({ name }) => [name, { sql: `select '${name}', octet_length($1::text)` }]),
          );
          const { results } = await writer.query({ perTarget, params: ['p'.repeat(bytes)] });
          expectAllOk(results, targets);
          for (const { target, rows } of results) assert.deepEqual(rows, [[target, bytes]]);
        },
      };
    },
  },
];
