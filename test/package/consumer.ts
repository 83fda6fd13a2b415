// Compiled against the installed package, and never run.
import { createClient, createGateway, PgfanError, type Client, type TargetResult, type Value } from 'pgfan';

export async function use(pgfan: Client): Promise<unknown[]> {
  const arrays = await pgfan.query({ targets: ['a'] as const, sql: 'select $1', params: [1n, new Date()] });
  const objects = await pgfan.query({ targets: 'a', sql: 'select 1 as n', rowFormat: 'object' });
  const values: (Value | undefined)[] = [arrays.results[0]?.rows[0]?.[0], objects.results[0]?.rows[0]?.n];
  for await (const event of pgfan.stream<[number]>({ targets: 'a', sql: 'select 1' })) {
    if (event.type === 'row') values.push(event.row[0].toFixed());
    // @ts-expect-error Only a row event has a row.
    else values.push(event.row);
  }
  // @ts-expect-error The field is timeoutMs.
  await pgfan.query({ sql: '', timeout: 1 });
  // @ts-expect-error It would not be NULL.
  await pgfan.query({ sql: '', params: [undefined] });
  return values;
}

export const isBusy = (error: PgfanError): boolean => error.code === 'queue_full';

export const codeOf = (error: unknown): string | undefined =>
  error instanceof PgfanError ? error.code : undefined;

export function causeOf(result: TargetResult): string | undefined {
  if (result.status !== 'ok') return result.safeToRetry ? result.error.code : result.error.message;
  // @ts-expect-error Only a failure is sure to have one.
  void result.error.code;
  return result.error?.code;
}

/** Under exactOptionalPropertyTypes, this compiles only if a nested optional field cannot hold undefined. */
export const noticesOf = (result: TargetResult): { hint?: string }[] => result.notices;

export async function causes(pgfan: Client): Promise<string[]> {
  const { results, reduced } = await pgfan.query({ sql: '' });
  const found = results.flatMap(({ status, error }) => (status === 'ok' ? [] : error.code));
  if (reduced && reduced.status !== 'ok') found.push(reduced.error.code);
  for await (const event of pgfan.stream({ sql: '' }))
    if (event.type === 'result' && event.status !== 'ok') found.push(event.error.code);
  for await (const result of pgfan.jobs.followResults('id'))
    if (result.status !== 'ok') found.push(result.error.code);
  return found;
}

export async function main(): Promise<void> {
  await use(createClient({ url: 'http://localhost:7432', token: process.env.PGFAN_TOKEN }));
  const gateway = await createGateway({ connections: [{ name: 'a', dsn: '', pool: { idleMs: '5s' } }] });
  await use(gateway);
  await gateway.close();
}
