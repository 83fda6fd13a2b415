// Lists of jobs from a short history and from one a hundred times as long.
import assert from 'node:assert/strict';
import { countJobs } from '../../../src/gateway/journal/job-counts.js';
import type { FaultyServer } from '../../support/fault-run/server.js';
import type { BenchContext } from '../context.js';
import { successOf } from '../http-client.js';
import { figure, median } from '../statistics.js';
import { journalIn, servePgfan, type JournalTrial } from './setup.js';

const SECONDS_APART = 20;
const WARM_UP = 30;

/** Each list gives `jobs` from either history. `total` is how many match in a history of that size. */
function listsOf(newestAt: number, page: number) {
  const before = (jobs: number) => new Date(newestAt - (jobs - 0.5) * SECONDS_APART * 1000).toISOString();
  return [
    { name: 'the default', query: '', jobs: page * 20, total: (size: number) => size },
    { name: 'summary', query: 'summary=true', jobs: page * 20, total: (size: number) => size },
    { name: 'the newest', query: `limit=${page}`, jobs: page, total: (size: number) => size },
    { name: 'status', query: `status=error&limit=${page}`, jobs: page, total: (size: number) => size / 10 },
    { name: 'a rare label', query: 'label=rare', jobs: page, total: () => page },
    {
      name: 'a common label',
      query: `label=often&limit=${page}`,
      jobs: page,
      total: (size: number) => size / 2,
    },
    { name: 'since', query: `since=${before(page)}`, jobs: page, total: () => page },
    {
      name: 'until',
      query: `until=${before(page)}&limit=${page}`,
      jobs: page,
      total: (size: number) => size - page,
    },
    {
      name: 'since and until',
      query: `since=${before(2 * page)}&until=${before(page)}`,
      jobs: page,
      total: () => page,
    },
  ];
}

export const listing: JournalTrial = async (context, report, server) => {
  const sizes = [1000, context.size(100_000, 2000)];
  const newestAt = Date.now() - 60_000;
  const services = [];
  for (const size of sizes) services.push(await serveHistory(context, server, size, newestAt));

  const found = [];
  for (const { name, query, jobs, total } of listsOf(newestAt, 50)) {
    const times = sizes.map((): number[] => []);
    for (let round = -WARM_UP; round < context.size(41, 5); round++) {
      for (const [index, { client }] of services.entries()) {
        const request = client.prepare('GET', `/v1/jobs?${query}`);
        const start = performance.now();
        const reply = await client.send(request);
        if (round >= 0) times[index].push(performance.now() - start);
        const list = JSON.parse(successOf(reply).toString());
        assert.deepEqual([name, list.jobs.length, list.total], [name, jobs, total(sizes[index])]);
      }
    }
    const [short, long] = times.map(median);
    found.push({ name, jobs, short, long, ratio: long / short });
  }
  await Promise.all(services.map((service) => service.stop()));

  report.table(
    ['list', 'jobs listed', ...sizes.map((size) => `ms with ${figure(size)}`), 'ratio'],
    found.map(({ name, jobs, short, long, ratio }) => [name, jobs, short, long, ratio]),
  );
  // The margin is for the noise in times of a millisecond or two.
  for (const { name, ratio } of found)
    report.goal({
      what: `Listing ${name} from the longer history, as a multiple`,
      value: ratio,
      atMost: 1.25,
    });
};

/** Runs one job, and replaces it with `size` copies. A tenth have failed, half are labelled `often`, and 50 `rare`. */
async function serveHistory(context: BenchContext, server: FaultyServer, size: number, newestAt: number) {
  const schema = `history_${size}`;
  const service = await servePgfan(context, { journal: journalIn(server, schema) });
  const { id } = await service.client.json('POST', '/v1/jobs', { targets: '*', sql: 'select 1' });
  await service.client.json('POST', '/v1/jobs/wait', { ids: [id] });
  const copy = (table: string, changes: string) => `insert into ${table}
    select copy.* from ${table} model, generate_series(${size - 1}, 0, -1) age,
      lateral (select md5(age::text), to_timestamp(${newestAt / 1000} - age * ${SECONDS_APART})) new (id, at),
      json_populate_record(model, json_build_object(${changes})) copy`;
  await server.query(`set search_path = ${schema};
    ${copy(
      'jobs',
      `'id', new.id, 'created_at', at, 'finished_at', at, 'status', case age % 10 when 0 then 'error' else 'ok' end,
      'label', case when age % 2 = 0 then '"often"' when age % ${size / 50} = 1 then '"rare"' end`,
    )};
    ${copy('job_requests', `'job', new.id`)};
    ${copy('job_targets', `'job', new.id`)};
    delete from jobs where id = '${id}';
    delete from job_counts;
    ${countJobs('jobs', 1)}`);
  await server.query('vacuum analyze');
  return service;
}
