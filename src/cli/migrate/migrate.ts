// `pgfan migrate`: sends a folder of migrations as one fan-out.
import type { FolderMigration } from '../../analysis/migrations/folder.js';
import type { MigrateAction } from '../../analysis/migrations/standings.js';
import type { QueryRequest } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { isRepeatable, keyOf } from '../../sql/migration-versions.js';
import { gatewayInProcess, runsInProcess, serviceClient } from '../open-client.js';
import { explainUnreachable, QueryRunner, submit } from '../query/query.js';
import { ignoredFlags, requestOf, type QueryFlags } from '../query/request.js';
import { refreshDiscovery } from './discovery.js';
import { readFolder } from './folder.js';
import { migrationPresenter } from './presenter.js';

export interface MigrateFlags extends QueryFlags {
  to?: string;
  at?: string;
  outOfOrder?: boolean;
  lockTimeout?: number;
  lockRetries?: number;
}

export async function migrate(action: MigrateAction, folder: string, flags: MigrateFlags): Promise<number> {
  if (flags.detach && (flags.config ?? flags.db) !== undefined)
    throw new SetupError('--detach needs a service to keep the job, so it cannot go with --config or --db');
  const files = readFolder(folder);
  const request: QueryRequest = {
    ...requestOf(undefined, flags),
    migrations: files.map(({ version, name, sql, transaction }) => ({ version, name, sql, transaction })),
    migrate: {
      action,
      to: versionIn(files, '--to', flags.to),
      at: versionIn(files, '--at', flags.at),
      outOfOrder: flags.outOfOrder,
      lockTimeoutMs: flags.lockTimeout,
      lockRetries: flags.lockRetries,
    },
  };
  for (const warning of ignoredFlags(flags)) process.stderr.write(`pgfan: ${warning}\n`);
  const gateway = !flags.detach && runsInProcess(flags) ? await gatewayInProcess(flags) : undefined;
  const client = gateway ?? serviceClient(flags);
  try {
    // A gateway in this process has only just run its discovery.
    if (!gateway) await refreshDiscovery(client, flags.target);
    if (flags.detach) return await submit(client, request, flags);
    const run = { action, dryRun: flags.dryRun, files };
    return await new QueryRunner(client, request, undefined, flags)
      .presentWith((terminal) => migrationPresenter(run, flags.format, terminal))
      .run();
  } catch (error) {
    throw explainUnreachable(error, flags);
  } finally {
    await gateway?.close({ drainMs: 0 });
  }
}

function versionIn(files: FolderMigration[], flag: string, given: string | undefined): string | undefined {
  if (given === undefined) return undefined;
  const numbered = files.filter(({ version }) => !isRepeatable(version));
  const file = numbered.find(({ version }) => keyOf(version) === keyOf(given));
  if (file) return file.version;
  const range = numbered[0] ? `; they run from ${numbered[0].version} to ${numbered.at(-1)!.version}` : '';
  throw new SetupError(`${flag}: no numbered file has the version "${given}"${range}`);
}
