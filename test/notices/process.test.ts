// What only a whole process shows: its stdout, its limits, its memory and its exit.
import { execFileSync, spawnSync } from 'node:child_process';
import { closeSync, openSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import {
  Fifo,
  fileSink,
  KB,
  MB,
  numbersOf,
  parseLines,
  range,
  readLines,
  scratch,
  stalledDisk,
  startService,
  until,
} from './support.js';

const sinks = [{ name: 'stdout', type: 'stdout' }];
const isInstalled = (program: string) => spawnSync(program, ['--version']).status === 0;

/** Starts a service whose stdout and stderr are one pipe or one socket, which nobody reads yet. */
function startWithSharedStdio(kind: 'pipe' | 'socket') {
  if (kind === 'socket') {
    const service = startService({ sinks }, ['pipe', 'ignore'], ['sh', '-c', 'exec "$@" 2>&1', 'sh']);
    let text = '';
    const keepReading = () => service.child.stdout!.on('data', (data) => (text += data));
    return { ...service, keepReading, lines: () => parseLines(text) };
  }
  const fifo = new Fifo(scratch()).openReader();
  const fd = openSync(fifo.path, 'w');
  const service = startService({ sinks }, [fd, fd]);
  closeSync(fd);
  return { ...service, keepReading: () => fifo.keepReading(), lines: () => fifo.lines() };
}

describe.each(['pipe', 'socket'] as const)('stdout and stderr on one %s', (kind) => {
  it("never break into each other's lines", async () => {
    const { ask, keepReading, lines, drained } = startWithSharedStdio(kind);
    await ask('raise', 60, 100 * KB);
    await ask('log', 40, 20 * KB);
    await ask('raise', 500, 100);
    keepReading();
    await drained();
    await ask('flushLog', 20_000);
    await until(() => expect(lines()).toHaveLength(600));
    expect(numbersOf(lines().filter((line) => line.target))).toEqual(range(560));
    expect(numbersOf(lines().filter((line) => line.pid))).toEqual(range(40));
  });

  it('let the process end by itself while they are full', async () => {
    const { ask, child, exited } = startWithSharedStdio(kind);
    await ask('raise', 2000, KB);
    await ask('log', 2000, KB);
    expect((await ask('close', 200)).sinks[0].pending).toBeGreaterThan(0);
    child.disconnect();
    expect(await exited).toBe(0);
  });
});

it('writes stdout and stderr to one file', async () => {
  const path = join(scratch(), 'log');
  const fd = openSync(path, 'w');
  const { ask, exited } = startService({ sinks }, [fd, fd]);
  closeSync(fd);
  await ask('raise', 1000, KB);
  await ask('log', 100, KB);
  await ask('close', 20_000);
  await ask('flushLog', 20_000);
  void ask('exit');
  expect(await exited).toBe(0);
  expect(readLines(path)).toHaveLength(1100);
});

it('reports a closed stdout once, and still exits', async () => {
  const { ask, child, exited } = startService({ sinks }, ['pipe', 'pipe']);
  let logged = '';
  child.stderr!.on('data', (data) => (logged += data));
  child.stdout!.destroy();
  await ask('raise', 10, KB);
  await until(() => expect(logged).toContain('EPIPE'));
  await ask('close', 300);
  void ask('exit');
  expect(await exited).toBe(0);
  expect(logged.match(/the notice sink fails/g)).toHaveLength(1);
});

it.runIf(isInstalled('prlimit'))('takes back half a line when a file has no more room', async () => {
  const path = join(scratch(), 'log');
  const { ask, child, drained } = startService({ sinks: [fileSink(path)] }, undefined, [
    'prlimit',
    '--fsize=50000:',
  ]);
  await ask('raise', 100, KB);
  const { written } = await until(async () => {
    const [sink] = (await ask('stats')).sinks;
    expect([sink.healthy, sink.written > 0, statSync(path).size < 50_000]).toEqual([false, true, true]);
    return sink;
  });
  await until(() => expect(numbersOf(readLines(path))).toEqual(range(written)));
  execFileSync('prlimit', [`--pid=${child.pid}`, '--fsize=10000000:']);
  await drained();
  expect(numbersOf(readLines(path))).toEqual(range(100));
});

it('spools for a file on a stalled disk, serves another sink, and still ends', async () => {
  const dir = scratch();
  const [stalled, other] = [join(dir, 'stalled'), join(dir, 'other')];
  const config = {
    sinks: [fileSink(other, 'other'), fileSink(stalled)],
    spool: { dir: join(dir, 'spool'), maxBytes: 100 * MB },
  };
  const first = startService(config, undefined, stalledDisk(stalled));
  await first.ask('raise', 1000, KB);
  await first.drained();
  expect((await first.ask('close', 20_000)).sinks).toMatchObject([{ written: 1000 }, { pending: 1000 }]);
  first.child.disconnect();
  expect(await first.exited).toBe('SIGKILL');

  await startService(config).ask('close', 20_000);
  expect(numbersOf(readLines(stalled))).toEqual(range(1000));
  expect(numbersOf(readLines(other))).toEqual(range(1000));
});

it('uses no more memory after 2 GB into a stuck sink than after 500 MB', async () => {
  const { ask } = startService({
    bufferBytes: 64 * MB,
    sinks: [fileSink(new Fifo(scratch()).openReader().path)],
  });
  const early = await ask('flood', 10_000);
  const late = await ask('flood', 30_000);
  expect(late.sinks[0].dropped).toBeGreaterThan(1_900_000);
  expect(late.peakRssMb).toBeLessThan(Math.min(300, early.peakRssMb + 16));
});
