// Runs the shell examples of a page as a reader would: in order, in one shell, against the demo's shards.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { onTestFinished, test } from 'vitest';
import { createShards } from '../../src/cli/demo-shards.js';
import { startPostgres } from './postgres.js';
import { MAIN, tempFolder } from './process.js';
import { serve } from './service.js';

const TIMEOUT_MS = 120_000;

export interface Example {
  /** Where its code starts in the page, from 1. */
  line: number;
  code: string;
  /** The `text` block that directly follows it, if one does: exactly what it prints. */
  prints?: string;
}

/** `page` is a path from the project's root. */
export function readPage(page: string): string {
  return readFileSync(new URL(`../../${page}`, import.meta.url), 'utf8');
}

/** The blocks fenced as plain `sh`. Those fenced as `sh not-run`, or as another language, are left out. */
export function examplesIn(markdown: string): Example[] {
  const blocks = [...markdown.matchAll(/^( *)(`{3,})(.*)\n([^]*?)^\1\2$/gm)].map((match) => ({
    info: match[3]!.trim(),
    body: match[4]!.replace(new RegExp(`^${match[1]}`, 'gm'), ''),
    start: match.index,
    end: match.index + match[0].length,
  }));
  return blocks.flatMap(({ info, body, start, end }, index) => {
    if (info !== 'sh') return [];
    const next = blocks[index + 1];
    const showsOutput = next?.info === 'text' && markdown.slice(end, next.start).trim() === '';
    const line = markdown.slice(0, start).split('\n').length + 1;
    return [{ line, code: body, prints: showsOutput ? next.body : undefined }];
  });
}

/** Runs them in an empty folder, with `pgfan` on the PATH. Gives what each printed, or throws with the line that failed. */
export async function runExamples(examples: Example[], env: Record<string, string> = {}): Promise<string[]> {
  const [bin, cwd] = [tempFolder(), tempFolder()];
  writeFileSync(join(bin, 'pgfan'), `#!/bin/sh\nexec '${process.execPath}' '${MAIN}' "$@"\n`, {
    mode: 0o755,
  });
  const script = ['set -euo pipefail', ...examples.map(({ code }) => `printf '\\0'\n${code}`)].join('\n');
  const shell = spawn('bash', ['-c', script], {
    cwd,
    env: { ...process.env, PATH: bin + delimiter + process.env.PATH, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    // A group of its own, so that whatever an example leaves in the background can be ended.
    detached: true,
  });
  const endGroup = () => void spawnSync('bash', ['-c', `kill -KILL -- -${shell.pid}`]);
  shell.once('exit', endGroup);
  onTestFinished(() => void (shell.exitCode ?? shell.signalCode ?? endGroup()));

  const [stdout, stderr, [code]] = await Promise.all([
    shell.stdout.setEncoding('utf8').toArray(),
    shell.stderr.setEncoding('utf8').toArray(),
    once(shell, 'close'),
  ]);
  const outputs = stdout.join('').split('\0').slice(1);
  if (code !== 0 || outputs.length < examples.length) {
    const { line } = examples[Math.max(0, outputs.length - 1)]!;
    throw new Error(`the example at line ${line} exited with ${code}:\n${outputs.at(-1)}${stderr.join('')}`);
  }
  return outputs;
}

/** The demo's shards on a private Postgres, served for the current test. */
export async function serveDemo(document: object = {}) {
  const cluster = await startPostgres();
  onTestFinished(() => cluster.destroy());
  const connections = await createShards(cluster, new AbortController().signal);
  return { cluster, connections, ...(await serve({ connections, ...document })) };
}

/** Declares the test that a page's examples run, and print what it says. `document` adds to the service's settings. */
export function testExamples(page: string, document: object = {}): void {
  test(`the examples in ${page} run`, { timeout: TIMEOUT_MS }, async ({ expect, skip }) => {
    const missing = ['curl', 'jq'].filter((program) => spawnSync(program, ['--version']).error);
    skip(missing.length > 0, `the examples need ${missing.join(' and ')} on the PATH`);
    const examples = examplesIn(readPage(page));
    expect(examples).not.toEqual([]);

    const { url } = await serveDemo(document);
    const outputs = await runExamples(examples, { PGFAN_URL: url, no_proxy: '127.0.0.1' });
    examples.forEach(({ line, prints }, index) => {
      if (prints !== undefined) expect.soft(outputs[index], `${page}:${line}`).toBe(prints);
    });
  });
}
