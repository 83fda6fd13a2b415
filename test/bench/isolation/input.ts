import assert from 'node:assert/strict';
import type { Api, ServiceProcess } from '../../support/service-process.js';
import type { BenchContext } from '../context.js';

/** One way in which a caller could hurt the others. */
export interface IsolationInput {
  name: string;
  /** Describes the input at its full size. */
  title: string;
  prepare(context: BenchContext): Trial | Promise<Trial>;
}

export interface Trial {
  connections: object[];
  /** Further settings. */
  settings?: object;
  /** The server's budget of backends. */
  budget?: number;
  openFiles?: number;
  /** Sends the input, and throws unless it gets its right outcome. It may return a detail for the report. */
  run(pgfan: ServiceProcess): Promise<string | void>;
  close?(): Promise<void>;
}

export const times = <Item>(count: number, make: (index: number) => Item): Item[] =>
  Array.from({ length: count }, (_, index) => make(index));

/** Connections named shard1, shard2 and so on, which form the group `shards`. */
export function shards({ dsn }: BenchContext, count: number) {
  return times(count, (index) => ({ name: `shard${index + 1}`, dsn, groups: ['shards'] }));
}

/** SQL that raises notices of 1 kB. */
export const raise = (count: number) =>
  `do $$ declare line text := repeat('n', 1000); begin for i in 1..${count} loop raise notice '%', line; end loop; end $$`;

export function expectAllOk(results: any[], count: number) {
  const failed = results.filter(({ status }) => status !== 'ok');
  assert(failed.length === 0, `${failed.length} targets failed, such as ${JSON.stringify(failed[0]?.error)}`);
  assert.equal(results.length, count, `there are ${results.length} results, and not ${count}`);
}

/** The body of an answer that must be a success. */
export async function bodyOf(answer: ReturnType<Api['call']>) {
  const { status, text, body } = await answer;
  assert(status < 300, `HTTP ${status}: ${text}`);
  return body;
}

export const submitJob = async (api: Api, body: object | string): Promise<string> =>
  (await bodyOf(api.call('POST', '/v1/jobs', body))).id;

export async function waitForJob(api: Api, id: string) {
  while ((await bodyOf(api.call('POST', '/v1/jobs/wait', { ids: [id] }))).pending.length > 0);
}
