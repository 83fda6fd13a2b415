// Opens the jobs that `pgfan jobs list` and `show` read: a service's, or those of a journal, with no service running.
import type { Jobs } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { loadConfigInProcess, serviceClient, type ClientFlags } from '../open-client.js';

type HistoryFlags = ClientFlags & { all?: boolean };

/** PGFAN_CONFIG is left aside, since it may be set for the very service whose jobs are meant. */
export async function withHistory<Flags extends HistoryFlags>(
  flags: Flags,
  use: (jobs: Jobs, flags: Flags) => Promise<number>,
): Promise<number> {
  if (flags.config === undefined) return use(serviceClient(flags).jobs, flags);
  const [config, { embed }] = await Promise.all([loadConfigInProcess(flags), import('../../embed.js')]);
  if (!config.journal)
    throw new SetupError(
      'these settings have no journal, so only the running service knows its jobs; give --url in place of --config',
    );
  const gateway = await embed({ ...config, connections: [], notices: { ...config.notices, sinks: [] } });
  try {
    // Whoever has the journal's DSN can read every token's jobs.
    return await use(gateway.jobs, { ...flags, all: true });
  } finally {
    await gateway.close();
  }
}
