// The ways in which the workload of transfers sends one, and hears its answer.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { eventsOf } from '../api.js';
import { expectStatus } from '../soak/action.js';
import type { Random } from '../soak/random.js';
import type { Deployment } from './deployment.js';
import type { TransferAnswer } from './transfer-checks.js';

/** A query outwaits any freeze, since what its coordinator says on waking must be true too. */
const ANSWER_MS = 60_000;
const CONNECTION_LOST = /^(ECONNRESET|ECONNREFUSED|EPIPE)$/;

/** Cancels, hang-ups and deadlines come within about the time of a transfer. */
const STOP_MS = [1, 100] as const;

interface CallContext {
  deployment: Deployment;
  random: Random;
  body: object;
  /** The `Idempotency-Key` of a job. */
  key: string;
}

async function query({ deployment, random, body }: CallContext): Promise<TransferAnswer> {
  const { writer } = (await deployment.liveReplica(random)).service;
  const answer = await writer
    .call('POST', '/v1/query', body, { signal: AbortSignal.timeout(ANSWER_MS) })
    .catch(excuseLostConnection);
  if (!answer) return { results: [] };
  expectStatus(answer, 200, 503);
  return answer.status === 200 ? answer.body : { results: [], isRefused: true };
}

async function stream({ deployment, random, body }: CallContext, stop?: 'cancel' | 'hangUp') {
  const { writer } = (await deployment.liveReplica(random)).service;
  const answer: TransferAnswer = { results: [] };
  const stopMs = random.between(...STOP_MS);
  const signal = AbortSignal.timeout(ANSWER_MS);
  let stopping: Promise<unknown> | undefined;
  try {
    const response = await writer.openStream(body, { signal });
    if (response.statusCode !== 200) {
      const text = Buffer.concat(await response.toArray()).toString();
      expectStatus({ status: response.statusCode!, text }, 503);
      return { ...answer, isRefused: true };
    }
    for await (const event of eventsOf(response)) {
      if (event.type === 'result') answer.results.push(event);
      if (event.type === 'end') Object.assign(answer, { status: event.status, atomic: event.atomic });
      if (event.type !== 'start') continue;
      answer.id = event.id;
      if (stop === 'cancel')
        stopping = delay(stopMs)
          .then(() => writer.call('POST', `/v1/queries/${event.id}/cancel`))
          .catch(() => {});
      if (stop === 'hangUp') {
        await delay(stopMs);
        response.destroy();
        break;
      }
    }
  } catch (error) {
    excuseLostConnection(error);
  }
  assert(!signal.aborted, `query ${answer.id} never ended`);
  await stopping;
  return answer;
}

async function job({ deployment, random, body, key }: CallContext, cancels = false): Promise<TransferAnswer> {
  const receipt = await deployment.call(random, 'POST', '/v1/jobs', body, { 'idempotency-key': key });
  expectStatus(receipt, 202);
  const { id } = receipt.body;
  if (cancels) {
    await delay(random.between(...STOP_MS));
    expectStatus(await deployment.call(random, 'POST', `/v1/jobs/${id}/cancel`), 200, 202);
  }
  const deadline = performance.now() + ANSWER_MS;
  const results = [];
  let page = { status: 'queued', next: 0, results: [] };
  while (page.status === 'queued' || page.status === 'running') {
    assert(performance.now() < deadline, `job ${id} never finished`);
    const path = `/v1/jobs/${id}/results?waitMs=1000&after=${page.next}`;
    const answer = await deployment.call(random, 'GET', path);
    expectStatus(answer, 200);
    page = answer.body;
    results.push(...page.results);
  }
  return { ...page, id, results };
}

function excuseLostConnection(error: any): undefined {
  if (!CONNECTION_LOST.test(error.code)) throw error;
}

export const TRANSFER_CALLS = {
  query,
  stream,
  job,
  'query with a deadline': (context) =>
    query({ ...context, body: { ...context.body, timeoutMs: context.random.between(...STOP_MS) } }),
  'canceled stream': (context) => stream(context, 'cancel'),
  'abandoned stream': (context) => stream(context, 'hangUp'),
  'canceled job': (context) => job(context, true),
} satisfies Record<string, (context: CallContext) => Promise<TransferAnswer>>;
