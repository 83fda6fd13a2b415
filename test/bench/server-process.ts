import { closeSync, openSync, readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { freePort } from '../../src/local-postgres/free-port.js';
import { startNode } from './child.js';
import { HttpClient } from './http-client.js';
import type { BenchContext } from './context.js';

const START_TIMEOUT_MS = 60_000;

/** An HTTP server in a process of its own. */
export interface ServerProcess {
  pid: number;
  port: number;
  client: HttpClient;
  /** Holds its stdout and stderr. */
  outputFile: string;
  stop(): Promise<void>;
}

export async function startServerProcess(
  context: BenchContext,
  nodeArgs: (port: number) => string[],
): Promise<ServerProcess> {
  const port = await freePort();
  const outputFile = context.newPath('output.log');
  const output = openSync(outputFile, 'w');
  const { child, stop } = startNode(nodeArgs(port), ['ignore', output, output]);
  closeSync(output);

  const deadline = performance.now() + START_TIMEOUT_MS;
  while (child.exitCode === null && performance.now() < deadline) {
    const client = await HttpClient.open(port).catch(() => delay(50));
    if (!client) continue;
    return {
      pid: child.pid!,
      port,
      client,
      outputFile,
      stop() {
        client.close();
        return stop();
      },
    };
  }
  throw new Error(`${child.spawnargs.join(' ')} did not start:\n${readFileSync(outputFile, 'utf8')}`);
}
