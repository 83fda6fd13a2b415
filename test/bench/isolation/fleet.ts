// Changes to a large fleet, and searches for changes.
import assert from 'node:assert/strict';
import { until } from '../until.js';
import { bodyOf, expectAllOk, shards, type IsolationInput } from './input.js';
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
];
