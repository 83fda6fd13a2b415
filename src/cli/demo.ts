import { once } from 'node:events';
import { startService } from '../app.js';
import { loadConfig } from '../config/load.js';
import type { Config } from '../config/types.js';
import { Cluster } from '../local-postgres/cluster.js';
import { forgetLibpqVariables } from '../local-postgres/environment.js';
import { findPostgres } from '../local-postgres/find.js';
import { showFanOut } from './demo-fan-out.js';
import { createShards, newPassword, type DemoConnection } from './demo-shards.js';
import { STOP_SIGNALS } from './query/interrupts.js';

/** Serves sample shards from a throwaway Postgres. Resolves once it has been told to stop and has cleaned up. */
export async function demo(options: { port?: number }): Promise<void> {
  const interruption = new AbortController();
  const interrupt = (): void => interruption.abort();
  // Not `once`: under npm, one Ctrl-C arrives twice, and the second must not cut the clean-up short.
  for (const name of STOP_SIGNALS) process.on(name, interrupt);
  try {
    await runUntilStopped(options.port, interruption.signal);
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
  } finally {
    for (const name of STOP_SIGNALS) process.off(name, interrupt);
  }
}

async function runUntilStopped(port: number | undefined, signal: AbortSignal): Promise<void> {
  forgetLibpqVariables();
  const installation = await findPostgres({ signal, onProgress: console.log });
  console.log(`Starting a throwaway Postgres ${installation.version} ...`);
  const cluster = await Cluster.start(installation, { password: newPassword(), signal });
  try {
    await serveShards(demoConfig(await createShards(cluster, signal), port), signal);
  } finally {
    await cluster.destroy();
  }
}

function demoConfig(connections: DemoConnection[], port: number | undefined): Config {
  return loadConfig({
    document: { connections, log: { level: 'warn' } },
    flags: { 'http.port': port },
    // PGFAN_ variables are meant for the user's real service.
    env: {},
  });
}

async function serveShards(config: Config, signal: AbortSignal): Promise<void> {
  const service = await startService(config);
  try {
    const names = config.connections.map(({ name }) => name).join(', ');
    console.log(`pgfan is serving the shards ${names} at ${service.url}\n`);
    console.log(await showFanOut(service.url, signal));
    console.log('\nPaste the curl line into another terminal, and its notices are logged here.');
    console.log('Press Ctrl-C to stop and remove everything.');
    if (!signal.aborted) await once(signal, 'abort');
  } finally {
    await service.close(0); // Nothing in a throwaway database is worth waiting for.
  }
}
