// Requests that want more backends than the server's budget, or than the process has file descriptors for.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import pg from 'pg';
import { figure } from '../statistics.js';
import { until } from '../until.js';
import { bodyOf, expectAllOk, shards, type IsolationInput } from './input.js';

const BUDGET = 50;
const ANSWER_TIMEOUT_MS = 5000;

const slowQuery: IsolationInput = {
  name: 'slow-query',
  title: '`select pg_sleep(25)` on 200 tenants, which the admin finds and cancels',
  prepare(context) {
    const targets = context.size(200, 60);
    return {
      connections: shards(context, targets),
      budget: BUDGET,
      async run({ writer, admin, listenerDsn }) {
        const slow = writer.query({ targets: 'shards', sql: 'select pg_sleep(25)' });
        slow.catch(() => {});
        const findWork = async () =>
          (await bodyOf(admin.call('GET', '/v1/activity?all=true'))).activity.find(
            ({ caller }: any) => caller === 'writer',
          );
        assert(
          await until(async () => (await findWork())?.running.length >= BUDGET / 2),
          'the query is not listed',
        );
        await delay(context.size(3000, 500));

        const last = `shard${targets}`;
        const { results } = await admin.query({
          targets: ['shard1', last],
          sql: 'select',
          timeoutMs: ANSWER_TIMEOUT_MS,
        });
        expectAllOk(results, 2);
        const client = new pg.Client({
          connectionString: listenerDsn(last),
          connectionTimeoutMillis: ANSWER_TIMEOUT_MS,
          query_timeout: ANSWER_TIMEOUT_MS,
        }).on('error', () => {});
        await client.connect();
        await client.query('select').finally(() => client.end());

        const { id, running } = await findWork();
        await bodyOf(admin.call('POST', `/v1/activity/${id}/cancel?all=true`));
        assert.deepEqual(
          new Set((await slow).results.map(({ status }: any) => status)),
          new Set(['canceled']),
        );
        assert(running.length <= BUDGET * 0.8, `it took ${running.length} of ${BUDGET} backends`);
        return `it took ${running.length} of ${BUDGET} backends, and the admin and a new pooler client got answers`;
      },
    };
  },
};

const fewDescriptors = (openFiles: number): IsolationInput => ({
  name: `ulimit-${openFiles}`,
  title: `\`ulimit -n ${openFiles}\`, with a fan-out to 300 targets and a budget of 400 backends`,
  prepare(context) {
    const targets = context.size(300, openFiles);
    return {
      connections: shards(context, targets),
      budget: 400,
      openFiles,
      async run({ writer, admin, log, strayOutput }) {
        let isRunning = true;
        let scrapes = 0;
        const scrape = async () => {
          for (; isRunning; await delay(100), scrapes++) await admin.metric('process_resident_memory_bytes');
        };
        const fanOut = async () => {
          for (const sql of ['select pg_sleep(0.5)', 'select 1'])
            expectAllOk(
              (await writer.query({ targets: 'shards', sql, concurrency: targets })).results,
              targets,
            );
        };
        await Promise.all([scrape(), fanOut().finally(() => (isRunning = false))]);
        const remedies = log().filter(({ msg }) => msg.includes('ulimit -n')).length;
        assert.equal(remedies, 1, `the remedy was logged ${remedies} times`);
        assert.equal(strayOutput(), '');
        return `/metrics answered ${figure(scrapes)} times meanwhile`;
      },
    };
  },
});

export const CAPACITY_INPUTS = [slowQuery, fewDescriptors(256), fewDescriptors(128)];
