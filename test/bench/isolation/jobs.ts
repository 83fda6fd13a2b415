// Jobs, which keep their requests, notices and statuses.
import assert from 'node:assert/strict';
import { figure } from '../statistics.js';
import { until } from '../until.js';
import {
  bodyOf,
  expectAllOk,
  raise,
  shards,
  submitJob,
  times,
  waitForJob,
  type IsolationInput,
} from './input.js';

export const JOB_INPUTS: IsolationInput[] = [
  {
    name: 'job-params',
    title: '120 jobs one after another, each with an array parameter of 500,000 ids',
    prepare: (context) => ({
      connections: shards(context, 1),
      async run({ writer }) {
        const [jobs, length] = context.size([120, 500_000], [5, 20_000]);
        const params = [times(length, (index) => 100_000 + index)];
        const body = JSON.stringify({ targets: 'shards', sql: 'select cardinality($1::int[])', params });
        for (let left = jobs; left > 0; left--) {
          const id = await submitJob(writer, body);
          await waitForJob(writer, id);
          const { results } = await bodyOf(writer.call('GET', `/v1/jobs/${id}/results`));
          expectAllOk(results, 1);
          assert.deepEqual(results[0].rows, [[length]]);
        }
      },
    }),
  },
  {
    name: 'chatty-jobs',
    title: '1,000 running jobs, each with one target that raises 1,200 notices of 1 kB',
    prepare: (context) => ({
      connections: shards(context, 2),
      async run({ writer, admin }) {
        const [jobs, raised] = context.size([1000, 1200], [20, 200]);
        // A job runs for as long as its second target is paused, and so needs no backend.
        await bodyOf(admin.call('POST', '/v1/connections/shard2/pause'));
        const body = { perTarget: { shard1: { sql: raise(raised) }, shard2: { sql: 'select' } } };
        const ids = [];
        for (let left = jobs; left > 0; left--) ids.push(await submitJob(writer, body));
        const allRaised = async () => (await admin.metric('pgfan_notices_received_total')) >= jobs * raised;
        assert(await until(allRaised, 300_000), 'the notices did not all arrive');

        let omitted = 0;
        for (const id of [ids[0], ids[jobs >> 1], ids[jobs - 1]]) {
          let [after, seen] = [0, 0];
          for (let page; !page || page.notices.length > 0; after = page.next) {
            page = await bodyOf(writer.call('GET', `/v1/jobs/${id}/notices?after=${after}`));
            assert.equal(page.status, 'running');
            seen += page.notices.length + page.omitted;
            omitted += page.omitted;
          }
          assert.equal(seen, raised, `a job has or has omitted ${seen} of ${raised} notices`);
        }
        await bodyOf(admin.call('POST', '/v1/connections/shard2/resume'));
        const allOk = async () =>
          (await admin.metric('pgfan_fanouts_total', 'kind="job",status="ok"').catch(() => 0)) === jobs;
        assert(await until(allOk), 'not every job ended as ok');
        return `three jobs omitted ${figure(omitted)} of ${figure(3 * raised)}`;
      },
    }),
  },
  {
    name: 'jobs-list',
    title: '`GET /v1/jobs` with 1,000 jobs of 300 targets',
    prepare(context) {
      // With many more targets, the jobs would not all fit `jobs.keepBytes`.
      const [jobs, targets] = context.size([1000, 300], [30, 50]);
      return {
        connections: shards(context, targets),
        async run({ writer }) {
          // The first target fails and the rest are skipped, which makes a large job in little time.
          const body = { targets: 'shards', sql: 'select 1 / 0', concurrency: 1, onError: 'stop' };
          for (let left = jobs; left > 0; left--) await waitForJob(writer, await submitJob(writer, body));
          const full = await bodyOf(writer.call('GET', '/v1/jobs'));
          assert.deepEqual([full.total, full.jobs.length], [jobs, jobs]);
          for (const job of full.jobs) assert.equal(job.targets.length, targets);
          const summaries = await bodyOf(writer.call('GET', '/v1/jobs?summary=true'));
          assert.equal(summaries.jobs.length, jobs);
          for (const { counts } of summaries.jobs)
            assert.deepEqual(counts, { error: 1, skipped: targets - 1 });
        },
      };
    },
  },
];
