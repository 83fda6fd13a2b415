// The built command, as a real process.
import { spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import { apiAt } from './api.js';
import { jsonLines } from './service.js';

export const MAIN = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));

export function tempFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'pgfan-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function spawnPgfan(args: string[], options: SpawnOptions = {}) {
  const child = spawn(process.execPath, [MAIN, ...args], { stdio: 'pipe', ...options });
  const output = { stdout: '', stderr: '' };
  child.stdout?.setEncoding('utf8').on('data', (text) => (output.stdout += text));
  child.stderr?.setEncoding('utf8').on('data', (text) => (output.stderr += text));
  const exited = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  onTestFinished(() => void child.kill('SIGKILL'));
  return { child, output, exited };
}

export function runPgfan(args: string[], options?: SpawnOptions) {
  return spawnPgfan(args, options).exited;
}

/** `pgfan serve` on a free port, with `document` as its file. */
export async function serveProcess(document: Record<string, any>, options: SpawnOptions = {}) {
  const folder = tempFolder();
  const file = join(folder, 'pgfan.json');
  const save = (content: unknown) =>
    writeFileSync(file, typeof content === 'string' ? content : JSON.stringify(content));
  save(document);
  const running = spawnPgfan(['serve', '--config', file, '--port', '0'], options);
  const url = await new Promise<string>((resolve, reject) => {
    const { child, output, exited } = running;
    child.stderr!.on('data', function findUrl() {
      const found = /"url":"([^"]+)"/.exec(output.stderr);
      if (!found) return;
      child.stderr!.off('data', findUrl);
      resolve(found[1]!);
    });
    exited.then(() => reject(new Error(`pgfan is not listening: ${output.stderr}`)), reject);
  });
  const serviceLog = () => jsonLines(running.output.stderr.replace(/[^\n]*$/, ''));
  return { ...running, ...apiAt(url), folder, file, save, serviceLog };
}
