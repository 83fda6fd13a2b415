// Compiled against the installed package, and never run.
import { createClient, createGateway, type Client, type PgfanError, type Value } from 'pgfan';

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

export async function main(): Promise<void> {
  await use(createClient({ url: 'http://localhost:7432', token: process.env.PGFAN_TOKEN }));
  const gateway = await createGateway({ connections: [{ name: 'a', dsn: '', pool: { idleMs: '5s' } }] });
  await use(gateway);
  await gateway.close();
}
