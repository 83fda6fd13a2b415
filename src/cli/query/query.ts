import type { Client, QueryRequest } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { gatewayInProcess, runsInProcess, serviceAt } from '../connect.js';
import { Exit } from '../exit-status.js';
import { isClientError } from '../failure.js';
import { safeLine } from '../terminal/safe-text.js';
import { Terminal } from '../terminal/terminal.js';
import { ignoredFlags, requestOf, type QueryFlags } from './request.js';
import { Run } from './run.js';
import { readSql } from './sql-source.js';

export async function query(sql: string | undefined, flags: QueryFlags): Promise<number> {
  if (flags.detach && (flags.config ?? flags.db) !== undefined)
    throw new SetupError('--detach needs a service to keep the job, so it cannot go with --config or --db');
  if (flags.detach && flags.failOnDrift)
    throw new SetupError(
      '--detach exits before any drift is known, so it cannot go with --fail-on-drift; use --compare',
    );
  const source = await readSql(sql, flags.file, flags.set);
  const request = requestOf(source.text, flags);
  for (const warning of ignoredFlags(flags)) process.stderr.write(`pgfan: ${warning}\n`);
  const gateway = !flags.detach && runsInProcess(flags) ? await gatewayInProcess(flags) : undefined;
  const client = gateway ?? serviceAt(flags);
  try {
    if (request.reduce && flags.reduceOn === undefined) {
      const { firstTarget } = await import('./reduce-target.js');
      request.reduce.on = await firstTarget(client, flags);
    }
    return await (flags.detach
      ? submit(client, request, flags)
      : new Run(client, request, source, flags).toEnd());
  } catch (error) {
    const isNewcomer = !flags.detach && flags.url === undefined && !process.env.PGFAN_URL;
    if (isNewcomer && isClientError(error) && error.code === 'unreachable')
      throw new SetupError(`${error.detail} Without a service, give --config FILE or --db NAME=DSN.`);
    throw error;
  } finally {
    await gateway?.close({ drainMs: 0 });
  }
}

async function submit(client: Client, request: QueryRequest, { quiet }: QueryFlags): Promise<number> {
  const id = safeLine((await client.jobs.submit(request)).id);
  const terminal = new Terminal();
  await terminal.print([id]);
  if (!quiet && terminal.outIsScreen) terminal.remark([`To follow it: pgfan jobs wait ${id}`]);
  return Exit.ok;
}
