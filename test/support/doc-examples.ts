// Runs the shell examples of a page as a reader would: in order, in one shell, against the demo's shards.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { onTestFinished, test } from 'vitest';
import { createShards, DEMO_SETTINGS, SERVER_SETTINGS } from '../../src/cli/demo-shards.js';
import { startPostgres } from './postgres.js';
import { MAIN, tempFolder } from './process.js';
import { serve } from './service.js';

const TIMEOUT_MS = 120_000;
const DEMO_ADDRESS = /\b(localhost|127\.0\.0\.1):7432\b/g;
const DEMO_LISTENER_PORT = /(?<=-p |port[= ])7433\b/g;
/** curl exits with 0 after a problem or a failed target. */
const FAILED_ANSWER = /"type":"about:blank"|"status":"(error|partial)"/;

export interface Example {
  /** Where its code starts in the page, from 1. */
  line: number;
  code: string;
  /** From a `text` block that directly follows it: exactly what it prints. */
  prints?: string;
  /** From a `jsonc` block there: some fields of the JSON that it prints. */
  answers?: string;
  /** From a `text stderr` block there: some of its lines on stderr, in any order and with any durations. */
  reports?: string;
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
    const shown = new Map<string, string>();
    for (const next of blocks.slice(index + 1)) {
      if (next.info.startsWith('sh') || markdown.slice(end, next.start).trim() !== '') break;
      shown.set(next.info, next.body);
      end = next.end;
    }
    const line = markdown.slice(0, start).split('\n').length + 1;
    return [
      {
        line,
        code: body,
        prints: shown.get('text'),
        answers: shown.get('jsonc'),
        reports: shown.get('text stderr'),
      },
    ];
  });
}

/** Runs them in an empty folder, with `pgfan` on the PATH. Gives what each printed, or throws with the line that failed. */
export async function runExamples(examples: Example[], env: Record<string, string> = {}): Promise<string[]> {
  return (await runInOneShell(examples, env)).map(({ stdout }) => stdout);
}

async function runInOneShell(examples: Example[], env: Record<string, string>) {
  const [bin, cwd] = [tempFolder(), tempFolder()];
  writeFileSync(join(bin, 'pgfan'), `#!/bin/sh\nexec '${process.execPath}' '${MAIN}' "$@"\n`, {
    mode: 0o755,
  });
  const script = [
    'set -euo pipefail',
    ...examples.map(({ code }) => `printf '\\0'; printf '\\0' >&2\n${code}`),
  ].join('\n');
  const shell = spawn('bash', ['-c', script], {
    cwd,
    env: { ...process.env, ...env, PATH: bin + delimiter + (env.PATH ?? process.env.PATH) },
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
  const byExample = (chunks: string[]) => chunks.join('').split('\0').slice(1);
  const [outputs, errors] = [byExample(stdout), byExample(stderr)];
  if (code !== 0 || outputs.length < examples.length) {
    const { line } = examples[Math.max(0, outputs.length - 1)]!;
    throw new Error(`the example at line ${line} exited with ${code}:\n${outputs.at(-1)}${errors.at(-1)}`);
  }
  return outputs.map((output, index) => ({ stdout: output, stderr: errors[index]! }));
}

/** The demo's shards on a private Postgres, served for the current test. */
export async function serveDemo(document: object = {}) {
  const cluster = await startPostgres({ settings: SERVER_SETTINGS });
  onTestFinished(() => cluster.destroy());
  const connections = await createShards(cluster, new AbortController().signal);
  return { cluster, connections, ...(await serve({ connections, ...document })) };
}

function withoutNumbers(text: string): string {
  return text.replace(/ *\d[\d.]*/g, '0');
}

function timelessLines(text: string): string[] {
  return text.replace(/[\d.]+ m?s\)/g, 'TIME)').split('\n');
}

function parseJsonc(text: string, mapString: (text: string) => string): object {
  return JSON.parse(text.replace(/^\/\/.*/gm, ''), (_key, value) =>
    typeof value === 'string' ? mapString(value) : value,
  );
}

/** Declares the test that a page's examples run, and print what it says. `document` adds to the service's settings. */
export function testExamples(page: string, document: object = {}): void {
  test(`the examples in ${page} run`, { timeout: TIMEOUT_MS }, async ({ expect, skip }) => {
    const missing = ['curl', 'jq'].filter((program) => spawnSync(program, ['--version']).error);
    skip(missing.length > 0, `the examples need ${missing.join(' and ')} on the PATH`);
    const examples = examplesIn(readPage(page));
    expect(examples).not.toEqual([]);

    const { url, cluster, service } = await serveDemo({
      ...DEMO_SETTINGS,
      wire: { ...DEMO_SETTINGS.wire, port: 0 },
      ...document,
    });
    const moved = examples.map((example) => ({
      ...example,
      code: example.code
        .replace(DEMO_ADDRESS, new URL(url).host)
        .replace(DEMO_LISTENER_PORT, String(service.wirePort)),
    }));
    const outputs = await runInOneShell(moved, {
      PGFAN_URL: url,
      REPORTS_DSN: cluster.dsn(),
      no_proxy: '127.0.0.1',
      PATH: cluster.binDir + delimiter + process.env.PATH,
      PSQLRC: '/dev/null',
    });
    // Before Postgres 15, the same seed gives other sample orders.
    const comparable = (text: string) => (parseInt(cluster.version) < 15 ? withoutNumbers(text) : text);

    examples.forEach(({ line, prints, answers, reports }, index) => {
      const { stdout, stderr } = outputs[index]!;
      const where = `${page}:${line}`;
      if (prints !== undefined) expect.soft(comparable(stdout), where).toBe(comparable(prints));
      else if (answers !== undefined) {
        expect.soft(parseJsonc(stdout, comparable), where).toMatchObject(parseJsonc(answers, comparable));
      } else expect.soft(stdout, where).not.toMatch(FAILED_ANSWER);
      if (reports !== undefined) {
        expect.soft(timelessLines(stderr), where).toEqual(expect.arrayContaining(timelessLines(reports)));
      }
    });
  });
}
