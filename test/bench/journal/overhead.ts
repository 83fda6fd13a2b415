// A job of many tiny targets, from its submission until its waiter has the answer, with a journal and without.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import type { BenchContext } from '../context.js';
import type { ServerProcess } from '../server-process.js';
import { median } from '../statistics.js';
import { journalIn, servePgfan, type JournalTrial } from './setup.js';

const JOBS = {
  'read-only': { sql: 'select 1', readOnly: true },
  select: { sql: 'select 1' },
  insert: { sql: 'insert into public.tally values (1)' },
};

/** The pause lets the resets of one job end before the next. */
const PAUSE_MS = 200;

function fleetsOf({ dsn, remote: { host, port } }: BenchContext, count: number) {
  const connections = Array.from({ length: count }, (_, index) => ({ name: `shard${index}`, dsn }));
  const discover = { kind: 'schemas', sql: `select nspname from pg_namespace where nspname like 'tenant%'` };
  return [
    {
      name: 'logging in within 50 backends',
      rounds: 1,
      settings: { connections, servers: [{ host, port, maxConnections: 50 }] },
    },
    {
      name: 'schemas that share 10 backends',
      rounds: 5,
      settings: { connections: [{ name: 'tenants', dsn, discover, pool: { max: 10 } }] },
    },
    {
      name: 'each with an open backend',
      rounds: 3,
      settings: {
        connections,
        servers: [{ host, port, maxConnections: 2 * count }],
        defaults: { pool: { max: 1 } },
      },
    },
  ];
}

export const overhead: JournalTrial = async (context, report, server) => {
  const count = context.size(2000, 100);
  const schemas = Array.from({ length: count }, (_, index) => `create schema tenant${index}`);
  await context.query(`create table tally (n int); ${schemas.join('; ')}`);
  const found = [];
  let inserts = 0;
  for (const { name, rounds, settings } of fleetsOf(context, count)) {
    const journal = journalIn(server, 'overhead');
    const services = [
      await servePgfan(context, settings),
      await servePgfan(context, { ...settings, journal }),
    ];
    for (const service of services) await timeJob(service, JOBS.select, count);
    for (const [kind, job] of Object.entries(JOBS)) {
      const times = services.map((): number[] => []);
      for (let round = 0; round < (context.options.rounds ?? rounds); round++)
        for (const [index, service] of services.entries())
          times[index].push(await timeJob(service, job, count));
      if (job === JOBS.insert) inserts += times.flat().length * count;
      const [without, withJournal] = times.map(median);
      found.push({ what: `${name}, ${kind}`, without, withJournal, ratio: withJournal / without });
    }
    await Promise.all(services.map((service) => service.stop()));
  }

  report.table(
    [`${count} targets`, 'in memory ms', 'with a journal ms', 'ratio'],
    found.map(({ what, without, withJournal, ratio }) => [what, without, withJournal, ratio]),
  );
  const [[rows]] = await context.query('select count(*)::int from tally');
  report.check('The database has one row for each insert', rows === inserts);
  for (const { what, ratio } of found)
    report.goal({ what: `Targets ${what}, time as a multiple`, value: ratio, atMost: 1.5 });
};

async function timeJob({ client }: ServerProcess, job: object, count: number): Promise<number> {
  const start = performance.now();
  const { id } = await client.json('POST', '/v1/jobs', { targets: '*', ...job });
  while ((await client.json('POST', '/v1/jobs/wait', { ids: [id] })).pending.length > 0);
  const ms = performance.now() - start;
  const { status, results } = await client.json('GET', `/v1/jobs/${id}/results`);
  assert.deepEqual([status, results.length], ['ok', count]);
  await delay(PAUSE_MS);
  return ms;
}
