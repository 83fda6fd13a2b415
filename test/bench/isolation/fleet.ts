// Changes to a large fleet, and searches for changes.
import assert from 'node:assert/strict';
import { until } from '../until.js';
import { bodyOf, expectAllOk, shards, submitJob, times, waitForJob, type IsolationInput } from './input.js';
import { bystanderConnection } from './measure.js';

export const FLEET_INPUTS: IsolationInput[] = [
  {
    name: 'reload',
    title: 'SIGHUP with 5,000 connections: once unchanged, and once with every DSN changed',
    prepare(context) {
      const connections = shards(context, context.size(5000, 200));
      const changed = connections.map((each) => ({ ...each, dsn: `${each.dsn}&application_name=reloaded` }));
      return {
        connections,
        async run({ reload, log, writer }) {
          const reloads = () => log().filter(({ msg }) => msg === 'settings reloaded').length;
          for (const [index, next] of [connections, changed].entries()) {
            reload({ connections: [bystanderConnection(context), ...next] });
            assert(
              await until(async () => reloads() > index, 60_000),
              `no reload: ${JSON.stringify(log().at(-1))}`,
            );
          }
          const { results } = await writer.query({
            targets: changed.at(-1)!.name,
            sql: 'show application_name',
          });
          expectAllOk(results, 1);
          assert.deepEqual(results[0].rows, [['reloaded']]);
        },
      };
    },
  },
  {
    name: 'discovery',
    title: 'a discovery of 10,000 databases that finds nothing new, 20 times',
    prepare(context) {
      const count = context.size(10_000, 500);
      const sql = `select 'tenant' || n from generate_series(1, ${count}) n`;
      return {
        connections: [{ name: 'tenants', dsn: context.dsn, discover: { sql } }],
        async run({ admin }) {
          for (let left = 20; left > 0; left--) {
            await bodyOf(admin.call('POST', '/v1/connections/tenants/refresh'));
            // The bystander's target counts too.
            assert.equal(await admin.metric('pgfan_targets'), count + 1);
          }
        },
      };
    },
  },
  {
    name: 'many-targets',
    title:
      '99,000 schemas: their list, a query by 100 globs in 20 waves that runs out of time, a job that is canceled, and a whole query',
    async prepare(context) {
      const count = context.size(99_000, 2500);
      await context.query(
        `do $$ begin for n in 1..${count} loop execute 'create schema customer' || n; end loop; end $$`,
      );
      const sql = `select nspname from pg_namespace where nspname like 'customer%'`;
      return {
        connections: [{ name: 'shop', dsn: context.dsn, discover: { kind: 'schemas', sql } }],
        async run({ writer, admin }) {
          await bodyOf(admin.call('POST', '/v1/connections/shop/refresh'));
          const sleep = { targets: 'shop', sql: 'select pg_sleep(600)' };
          const { connections } = await bodyOf(writer.call('GET', '/v1/connections'));
          assert.equal(connections.filter(({ schema }: any) => schema).length, count);

          const targets = [...times(99, (index) => `shop.customer*${index + 1}`), 'shop.*'];
          const waves = times(20, () => '4%');
          const late = await writer.query({ ...sleep, targets, waves, timeoutMs: context.size(3000, 200) });
          assert.equal(late.results.filter(({ status }: any) => status === 'timeout').length, count);

          const id = await submitJob(writer, sleep);
          assert(await until(async () => (await admin.metric('pgfan_pool_waiting')) > 500), 'none waits');
          await bodyOf(writer.call('POST', `/v1/jobs/${id}/cancel`));
          await waitForJob(writer, id);
          const { jobs } = await bodyOf(writer.call('GET', '/v1/jobs?summary=true'));
          assert.deepEqual(jobs[0].counts, { canceled: count });

          const { results } = await writer.query({ targets: 'shop', sql: 'select current_schema()' });
          expectAllOk(results, count);
          for (const { target, rows } of results) assert.equal(`shop.${rows[0][0]}`, target);
        },
      };
    },
  },
];
