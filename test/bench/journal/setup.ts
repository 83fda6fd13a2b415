import { writeFileSync } from 'node:fs';
import type { FaultyServer } from '../../support/fault-run/server.js';
import type { BenchContext } from '../context.js';
import { profilerFlags, PROGRAM } from '../peers/pgfan.js';
import type { BenchReport } from '../report.js';
import { startServerProcess, type ServerProcess } from '../server-process.js';

/** One part of the `journal` scenario. `server` holds the journals, each in a schema of its own. */
export type JournalTrial = (
  context: BenchContext,
  report: BenchReport,
  server: FaultyServer,
) => Promise<void>;

/** The built `pgfan serve`. Unless the settings say otherwise, its one target is `shard1`. */
export function servePgfan(context: BenchContext, settings: object): Promise<ServerProcess> {
  return startServerProcess(context, (port) => {
    const file = context.newPath('pgfan.json');
    const connections = [{ name: 'shard1', dsn: context.dsn }];
    writeFileSync(file, JSON.stringify({ http: { port }, connections, ...settings }));
    return [...profilerFlags(context), PROGRAM, 'serve', '--config', file];
  });
}

export function journalIn({ cluster }: FaultyServer, schema: string) {
  return { dsn: `${cluster.dsn()}?sslmode=disable`, schema };
}
