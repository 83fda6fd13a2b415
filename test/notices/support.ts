import { execFileSync, spawn } from 'node:child_process';
import {
  appendFileSync,
  closeSync,
  constants,
  existsSync,
  mkdtempSync,
  openSync,
  readFileSync,
  readSync,
  rmSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { pino } from 'pino';
import { expect, onTestFinished, vi } from 'vitest';
import { NoticePipeline } from '../../src/notices/pipeline.js';
import { Severity, SEVERITY_NAMES } from '../../src/wire/notice-fields.js';

export const KB = 1024;
export const MB = 1024 * KB;

export const fixture = (name: string) => fileURLToPath(new URL(`fixtures/${name}`, import.meta.url));

export function scratch(parent = tmpdir()) {
  const dir = mkdtempSync(join(parent, 'pgfan-notices-'));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

export function bodyOf(fields: Record<string, string | Uint8Array>) {
  const parts = Object.entries(fields).flatMap(([type, text]) => [type, text, '\0']);
  return Buffer.concat([...parts, '\0'].map((part) => Buffer.from(part as string)));
}

export function raise(logger, message: string, severity: Severity = Severity.notice, more = {}) {
  const name = SEVERITY_NAMES[severity];
  const body = bodyOf({ S: name, V: name, C: '00000', M: message, ...more });
  logger.push(body, 0, body.length, severity);
}

/** Raises messages that start with their number, counted from `from`. */
export function raiseMany(logger, count: number, bytes = 0, from = 0, severity: Severity = Severity.notice) {
  for (let number = from; number < from + count; number++)
    raise(logger, `${number} `.padEnd(bytes, 'x'), severity);
}

export const range = (count: number, from = 0) => Array.from({ length: count }, (_, index) => from + index);
export const numbersOf = (lines) => lines.filter((line) => !line.dropped).map((line) => parseInt(line.msg));
export const droppedIn = (lines) => lines.reduce((sum, line) => sum + (line.dropped ?? 0), 0);

export const fileSink = (path: string, name = 'file') => ({ name, type: 'file', path });

export async function startPipeline(sinks, settings = {}) {
  const logged: any[] = [];
  const log = pino({}, { write: (line) => logged.push(JSON.parse(line)) });
  const pipeline = await NoticePipeline.start({ workers: 1, bufferBytes: 16 * MB, sinks, ...settings }, log);
  onTestFinished(() => pipeline.close(0));
  return {
    pipeline,
    logged,
    logsMatching: (pattern: RegExp) => logged.filter((line) => pattern.test(line.msg)),
    openLogger: (target = 'eu1', more = {}) =>
      pipeline.open({ target, log: 'debug', verbosity: 'default', ...more }),
    sink: (index = 0) => pipeline.stats().sinks[index],
    drained: (index = 0) =>
      until(() => expect(pipeline.stats().sinks[index]).toMatchObject({ pending: 0, recovered: 0 })),
  };
}

export const until = <T>(check: () => T | Promise<T>) => vi.waitFor(check, { timeout: 20_000, interval: 10 });

/** Ends a worker's thread from outside, as a crash would. */
export function crashWorker(pipeline, worker: number | 'spool') {
  const { supervisor } = worker === 'spool' ? pipeline.spool : pipeline.sinks[worker];
  return supervisor.pool.threads[0]?.terminate();
}

/** Fails on any line that is torn or is not JSON. */
export function parseLines(text: string) {
  const lines = text.split('\n');
  expect(lines.pop()).toBe('');
  return lines.map((line) => JSON.parse(line));
}

export const readLines = (path: string) => (existsSync(path) ? parseLines(readFileSync(path, 'utf8')) : []);

/** A FIFO whose reader reads only when told to. */
export class Fifo {
  readonly path: string;
  private fd: number | undefined;
  private chunks: Buffer[] = [];

  constructor(dir: string, name = 'fifo') {
    this.path = join(dir, name);
    execFileSync('mkfifo', [this.path]);
    onTestFinished(() => this.closeReader());
  }

  openReader() {
    this.fd = openSync(this.path, constants.O_RDONLY | constants.O_NONBLOCK);
    return this;
  }

  closeReader() {
    if (this.fd !== undefined) closeSync(this.fd);
    this.fd = undefined;
  }

  /** Reads what the FIFO holds, and returns the number of bytes. */
  read(most = 64 * KB) {
    const chunk = Buffer.allocUnsafe(most);
    try {
      const length = readSync(this.fd!, chunk);
      this.chunks.push(Buffer.from(chunk.subarray(0, length)));
      return length;
    } catch (error: any) {
      if (error.code !== 'EAGAIN') throw error;
      return 0;
    }
  }

  /** Keeps reading until the test ends. */
  keepReading() {
    const timer = setInterval(() => {
      while (this.fd !== undefined && this.read() > 0);
    }, 1);
    onTestFinished(() => clearInterval(timer));
  }

  text() {
    while (this.read() > 0);
    return Buffer.concat(this.chunks).toString();
  }

  lines() {
    return parseLines(this.text());
  }

  clear() {
    this.chunks = [];
  }
}

/**
 * Runs fixtures/service.mjs, after `prefix` if there is one. Each call of `ask` runs one step there and returns
 * the stats.
 */
export function startService(config, stdio: any[] = ['ignore', 'ignore'], prefix: string[] = []) {
  const [program, ...args] = [...prefix, process.execPath, fixture('service.mjs'), JSON.stringify(config)];
  const child = spawn(program, args, { stdio: ['ignore', ...stdio, 'ipc'] });
  onTestFinished(() => void child.kill('SIGKILL'));
  const exited = new Promise((resolve) => child.once('exit', (code, signal) => resolve(signal ?? code)));
  const ask = (step: string, ...args) =>
    new Promise<any>((resolve) => child.once('message', resolve).send({ step, args }));
  const drained = () =>
    until(async () => expect((await ask('stats')).sinks[0]).toMatchObject({ pending: 0, recovered: 0 }));
  return { child, exited, ask, drained };
}

/** A prefix for `startService` under which writes to `path` never return. */
export function stalledDisk(path: string) {
  appendFileSync(path, '');
  const preload = `NODE_OPTIONS=--require ${JSON.stringify(fixture('stalled-disk.cjs'))}`;
  return ['env', preload, `STALLED_FILE=${path}`, `UNWRITTEN_FIFO=${new Fifo(scratch()).path}`];
}

/** Checks that a target's notices and gaps cover 0 to `count` in order. */
export function expectCovered(lines, count: number) {
  let next = 0;
  for (const line of lines) {
    if (!line.dropped) expect(parseInt(line.msg)).toBe(next);
    next += line.dropped ?? 1;
  }
  expect(next).toBe(count);
}
