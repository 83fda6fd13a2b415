import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { freePort } from '../../src/local-postgres/free-port.js';
import { HttpClient } from './http-client.js';

const PROGRAM = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
const START_TIMEOUT_MS = 30_000;

/** Runs the built `pgfan serve` as its users do, with these settings and its files in `folder`. */
export async function serve(folder: string, settings: Record<string, unknown>) {
  const port = await freePort();
  const configFile = join(folder, 'pgfan.json');
  writeFileSync(configFile, JSON.stringify({ ...settings, http: { port } }));

  const outputFile = join(folder, 'service.log');
  const output = openSync(outputFile, 'w');
  const child = spawn(process.execPath, [PROGRAM, 'serve', '--config', configFile], {
    // A PGFAN_ variable would override the file.
    env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('PGFAN_'))),
    stdio: ['ignore', output, output],
  });
  closeSync(output);
  const exited = once(child, 'exit');
  process.on('exit', () => child.kill('SIGKILL'));

  const deadline = performance.now() + START_TIMEOUT_MS;
  while (child.exitCode === null && performance.now() < deadline) {
    const client = await HttpClient.open(`http://127.0.0.1:${port}`).catch(() => delay(50));
    if (!client) continue;
    return {
      client,
      async stop() {
        client.close();
        child.kill();
        await exited;
      },
    };
  }
  throw new Error(`pgfan did not start:\n${readFileSync(outputFile, 'utf8')}`);
}
