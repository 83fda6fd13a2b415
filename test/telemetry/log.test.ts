import { closeSync, existsSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import {
  droppedIn,
  Fifo,
  KB,
  numbersOf,
  range,
  readLines,
  scratch,
  stalledDisk,
  startService,
  until,
} from '../notices/support.js';

function startLoggingTo(path: string, prefix: string[] = []) {
  const fd = openSync(path, 'w');
  const service = startService({}, ['ignore', fd], prefix);
  closeSync(fd);
  return service;
}

it('writes pino lines to a file, up to the last one before process.exit', async () => {
  const path = join(scratch(), 'log');
  const { ask, exited } = startLoggingTo(path);
  await ask('log', 100, 50);
  await ask('flushLog', 20_000);
  expect(numbersOf(readLines(path))).toEqual(range(100));
  void ask('exit', 'last words');
  expect(await exited).toBe(0);
  expect(readLines(path).at(-1)).toMatchObject({ level: 50, time: expect.any(Number), msg: 'last words' });
});

it('drops lines past its bound on a full pipe, and says how many as soon as it can', async () => {
  const fifo = new Fifo(scratch()).openReader();
  const { ask } = startLoggingTo(fifo.path);
  await ask('log', 5000, KB);
  const { logDropped } = await ask('flushLog', 50);
  expect(logDropped).toBeGreaterThan(3800);

  fifo.keepReading();
  await until(() => expect(droppedIn(fifo.lines())).toBe(logDropped));
  expect(numbersOf(fifo.lines())).toEqual(range(5000 - logDropped));
  await ask('log', 1, 0);
  await until(() => expect(fifo.lines().at(-1).msg).toBe('5000 '));
});

it.each(['full', 'closed'])('does not hold up process.exit on a %s pipe', async (state) => {
  const fifo = new Fifo(scratch()).openReader();
  const { ask, exited } = startLoggingTo(fifo.path);
  if (state === 'closed') fifo.closeReader();
  await ask('log', 500, KB);
  void ask('exit', 'last words');
  expect(await exited).toBe(0);
});

it('holds up neither the service nor its exit on a stalled disk', async () => {
  const path = join(scratch(), 'log');
  const { ask, exited } = startLoggingTo(path, stalledDisk(path));
  await ask('log', 2000, KB);
  await until(() => expect(existsSync(`${path}.waiting`)).toBe(true));
  expect((await ask('flushLog', 50)).logDropped).toBeGreaterThan(0);
  void ask('exit');
  expect(await exited).toBe('SIGKILL');
});
