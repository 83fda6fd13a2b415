// A workload of jobs whose INSERT is not idempotent, and the comparison of their answers with the databases.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { expectStatus } from '../soak/action.js';
import type { Random } from '../soak/random.js';
import { TARGETS, type Deployment } from './deployment.js';
import type { Workload } from './fault-run.js';
import { checkJob, type FinishedJob, type Row } from './insert-checks.js';
import { INSERT_REQUESTS, schemaOf } from './insert-requests.js';

const FINISH_MS = 60_000;

export class InsertJobs implements Workload {
  readonly callers = 10;
  readonly jobs: FinishedJob[] = [];
  private readonly label = randomUUID();
  private submitted = 0;

  /** Unless `targetsFail`, every target must be applied, and none may be `unknown`. */
  static async create(deployment: Deployment, { targetsFail }: { targetsFail: boolean }) {
    await Promise.all(TARGETS.map((target) => deployment.queryTarget(target, schemaOf(target))));
    return new InsertJobs(deployment, targetsFail);
  }

  private constructor(
    private readonly deployment: Deployment,
    private readonly targetsFail: boolean,
  ) {}

  /** Submits a job, and follows its results from whichever replica answers. */
  async turn(random: Random) {
    const { deployment, label } = this;
    const job = ++this.submitted;
    const form = random.pick(Object.keys(INSERT_REQUESTS));
    const targets = random.shuffled(TARGETS).slice(random.between(0, 3));
    const request = INSERT_REQUESTS[form]({ job, targets, random });
    const body = { ...request.body, targets, label, concurrency: random.pick([1, 2, undefined]) };
    const receipt = await deployment.call(random, 'POST', '/v1/jobs', body, {
      'idempotency-key': `${label} ${job}`,
    });
    expectStatus(receipt, 202);

    const { id } = receipt.body;
    const get = async (path: string) => {
      const answer = await deployment.call(random, 'GET', `/v1/jobs/${id}${path}`);
      expectStatus(answer, 200);
      return answer.body;
    };
    const deadline = performance.now() + FINISH_MS;
    const results = [];
    let page = { status: 'queued', next: 0, results: [] };
    while (page.status === 'queued' || page.status === 'running') {
      assert(performance.now() < deadline, `job ${id} never finished`);
      page = await get(`/results?waitMs=1000&after=${page.next}`);
      results.push(...page.results);
    }
    this.jobs.push({ ...request, job, form, targets, answer: { ...page, results }, view: await get('') });
  }

  async problems(): Promise<string[]> {
    const { deployment, jobs, submitted } = this;
    const rows = new Map<number, Row[]>();
    for (const target of TARGETS)
      for (const row of await deployment.queryTarget(target, 'select *, target() from writes order by id'))
        rows.set(row.job, [...(rows.get(row.job) ?? []), row]);

    const problems = jobs.flatMap((job) => {
      try {
        checkJob(job, rows.get(job.job) ?? [], this.targetsFail);
        return [];
      } catch (error: any) {
        return [`job ${job.job} (${job.form}): ${error.message} ${JSON.stringify(job.answer)}`];
      }
    });
    const [{ count }] = await deployment.journal.query(
      `select count(*)::int from pgfan.jobs where label = '"${this.label}"'`,
    );
    if (count !== submitted) problems.push(`${submitted} submissions made ${count} jobs`);
    return problems;
  }

  /** How many targets of the finished jobs pass the test. */
  count(test: (result: any) => boolean): number {
    return this.jobs.flatMap(({ answer }) => answer.results).filter(test).length;
  }
}
