import { appendFileSync, cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { expect, it } from 'vitest';
import { SetupError } from '../../src/errors.js';
import {
  droppedIn,
  Fifo,
  fileSink,
  fixture,
  KB,
  MB,
  numbersOf,
  raise,
  raiseMany,
  range,
  readLines,
  scratch,
  startPipeline,
  startService,
  until,
} from './support.js';

function setUp(maxBytes = 100 * MB, bufferBytes = 2 * MB) {
  const dir = scratch();
  const folder = join(dir, 'spool', 'file');
  return {
    dir,
    folder,
    fifo: new Fifo(dir),
    path: join(dir, 'log'),
    settings: { bufferBytes, spool: { dir: join(dir, 'spool'), maxBytes } },
    segments: () =>
      readdirSync(folder)
        .filter((name) => name.endsWith('.spool'))
        .sort()
        .map((name) => join(folder, name)),
  };
}

/** Raises 1 kB notices no faster than the spool takes them. */
async function raiseAtDiskSpeed({ pipeline, openLogger }, count: number, from = 0) {
  for (let done = 0; done < count; done += 500) {
    raiseMany(openLogger(), 500, KB, from + done);
    await until(() => expect(pipeline.stats().bufferedBytes).toBeLessThan(700 * KB));
  }
}

/** Leaves `count` notices in the spool of a pipeline that has closed. */
async function leaveInSpool({ fifo, settings }, count: number) {
  const run = await startPipeline([fileSink(fifo.path)], settings);
  await raiseAtDiskSpeed(run, count);
  await run.pipeline.close(20_000);
  expect(run.logsMatching(/stay in the spool/)).toMatchObject([{ spooled: count, lost: 0 }]);
}

it('loses nothing in a stall many times the buffer, and empties afterwards', async () => {
  const { fifo, settings, folder } = setUp();
  const run = await startPipeline([fileSink(fifo.openReader().path)], settings);
  await raiseAtDiskSpeed(run, 10_000);
  expect(run.sink().spoolBytes).toBeGreaterThan(9 * MB);
  fifo.keepReading();
  await raiseAtDiskSpeed(run, 2000, 10_000);
  await run.drained();
  expect(numbersOf(fifo.lines())).toEqual(range(12_000));
  await until(() => expect(run.sink()).toMatchObject({ written: 12_000, dropped: 0, spoolBytes: 0 }));
  expect(readdirSync(folder)).toEqual([]);
});

it('goes on after a restart just where the sink stopped, and counts recovered notices apart', async () => {
  const { dir, fifo, path, settings } = setUp();
  const first = await startPipeline([fileSink(fifo.openReader().path)], settings);
  await raiseAtDiskSpeed(first, 3000);
  await first.pipeline.close(20_000);
  const written = fifo.lines().length;
  expect(written).toBeGreaterThan(0);

  const second = await startPipeline([fileSink(new Fifo(dir, 'unread').path)], settings);
  raiseMany(second.openLogger(), 5, 0, 3000);
  expect(second.sink()).toMatchObject({ recovered: 3000 - written, pending: 5, written: 0 });
  expect(first.logsMatching(/earlier run/)).toEqual([]);
  expect(second.logsMatching(/earlier run/)).toMatchObject([{ sink: 'file', recovered: 3000 - written }]);
  await second.pipeline.close(20_000);

  const third = await startPipeline([fileSink(path)], settings);
  raiseMany(third.openLogger(), 5, 0, 3005);
  await third.drained();
  expect(numbersOf([...fifo.lines(), ...readLines(path)])).toEqual(range(3010));
  expect(third.sink()).toMatchObject({ written: 5, dropped: 0 });
});

it('keeps what waited for a stalled sink through kill -9, and refuses a second live process', async () => {
  const { fifo, path, settings } = setUp(100 * MB, 16 * MB);
  const service = startService({ ...settings, sinks: [fileSink(fifo.openReader().path)] });
  await service.ask('raise', 500, KB);
  await until(async () => expect((await service.ask('stats')).sinks[0].spoolBytes).toBeGreaterThan(400 * KB));
  const second = startPipeline([fileSink(path, 'another name')], settings);
  await expect(second).rejects.toThrow(SetupError);
  await expect(second).rejects.toThrow(`${settings.spool.dir}: another running pgfan uses it`);

  service.child.kill('SIGKILL');
  await service.exited;
  await (await startPipeline([fileSink(path)], settings)).drained();
  expect(numbersOf([...fifo.lines(), ...readLines(path)])).toEqual(range(500));
});

it('skips and reports a torn tail, and counts what damage has cost', async () => {
  const parts = setUp(16 * MB);
  await leaveInSpool(parts, 5000);
  const [first, , last] = parts.segments();
  writeFileSync(first, readFileSync(first).fill(0x55, MB, MB + 10));
  appendFileSync(last, readFileSync(last).subarray(0, 100));

  const { logsMatching, drained } = await startPipeline([fileSink(parts.path)], parts.settings);
  await drained();
  const lines = readLines(parts.path);
  const at = lines.findIndex((line) => line.dropped);
  expect(lines[at]).toMatchObject({ target: '*', msg: 'notices dropped: the spool is damaged' });
  expect(lines[at].dropped).toBeLessThan(300);
  expect(numbersOf(lines)).toEqual(range(5000).toSpliced(at, lines[at].dropped));
  await until(() => expect(logsMatching(/torn or damaged/).map(({ file }) => file)).toEqual([last, first]));
});

it('counts the loss when its files are deleted under it', async () => {
  const { fifo, settings, segments } = setUp();
  const run = await startPipeline([fileSink(fifo.path)], settings);
  await raiseAtDiskSpeed(run, 2000);
  await until(() => expect(run.sink().spoolBytes).toBeGreaterThan(2000 * KB));
  for (const segment of segments()) rmSync(segment);
  fifo.openReader().keepReading();
  run.pipeline.reopen();
  await run.drained();
  expect(run.sink().dropped).toBeGreaterThan(0);
  await until(() => expect(droppedIn(fifo.lines())).toBe(run.sink().dropped));
  // The last notices may reach the spool after the deletion, and then follow the gap.
  const { written, dropped } = run.sink();
  const numbers = numbersOf(fifo.lines());
  const gapStart = range(2000).findIndex((number) => numbers[number] !== number);
  expect(numbers).toEqual(range(2000).toSpliced(gapStart, dropped));
  expect(numbers).toHaveLength(written);
});

it.each([
  { fault: 'is full', maxBytes: MB, report: /spool is full/ },
  { fault: 'cannot be written', maxBytes: 100 * MB, report: /spool fails/ },
])('falls back to counted drops when it $fault', async ({ maxBytes, report }) => {
  const { fifo, folder, settings } = setUp(maxBytes);
  const { pipeline, openLogger, sink, logsMatching, drained } = await startPipeline(
    [fileSink(fifo.path)],
    settings,
  );
  if (maxBytes > MB) {
    rmSync(folder, { recursive: true });
    writeFileSync(folder, 'in the way');
  }
  await until(() => {
    raiseMany(openLogger(), 500, KB, pipeline.stats().received);
    expect([logsMatching(report).length, sink().dropped > 0]).toEqual([1, true]);
  });
  expect(sink().spoolBytes).toBeLessThanOrEqual(MB);
  fifo.openReader().keepReading();
  pipeline.reopen();
  await drained();
  await pipeline.close(20_000);
  expect(numbersOf(fifo.lines()).length + droppedIn(fifo.lines())).toBe(pipeline.stats().received);
});

it('replays into a buffer smaller than the one that filled it', async () => {
  const { fifo, path, settings } = setUp(100 * MB, 64 * MB);
  const first = await startPipeline([fileSink(fifo.path)], settings);
  raiseMany(first.openLogger(), 1000, 100);
  raiseMany(first.openLogger(), 1, 500 * KB, 1000);
  await first.pipeline.close(20_000);
  await (await startPipeline([fileSink(path)], { ...settings, bufferBytes: 128 * KB })).drained();
  expect(numbersOf(readLines(path))).toEqual(range(1001));
  expect(readLines(path).at(-1).msg).toMatch(/x \[cut by pgfan: 512000 bytes in all\]$/);
});

it('opens a spool of format 1', async () => {
  const { path, settings } = setUp();
  cpSync(fixture('spool-v1'), settings.spool.dir, { recursive: true });
  await (await startPipeline([fileSink(path)], settings)).drained();
  expect(readFileSync(path, 'utf8')).toBe(readFileSync(fixture('spool-v1.ndjson'), 'utf8'));
});

it('refuses a newer format, and leaves its files alone', async () => {
  const { path, settings, segments } = setUp();
  cpSync(fixture('spool-v1'), settings.spool.dir, { recursive: true });
  const bytes = readFileSync(segments()[0]);
  bytes.writeUInt32LE(2, 12);
  bytes.writeUInt32LE(crc32(bytes.subarray(12, 24 + bytes.readUInt32LE(16))), 8);
  writeFileSync(segments()[0], bytes);
  await expect(startPipeline([fileSink(path)], settings)).rejects.toThrow(/format 2, from a newer pgfan/);
  expect(readFileSync(segments()[0])).toEqual(bytes);
});

it('warns of lines that wait for a sink which is no longer configured', async () => {
  const { path, folder, settings } = setUp();
  cpSync(fixture('spool-v1'), settings.spool.dir, { recursive: true });
  const { logsMatching } = await startPipeline([fileSink(path, '../renamed')], settings);
  expect(logsMatching(/not configured/)).toMatchObject([{ folder }]);
  expect(readdirSync(settings.spool.dir)).toContain('%2E.%2Frenamed');
});

it('is refused in a missing folder, and locks a folder with a long path', async () => {
  const { dir, path } = setUp();
  const spool = { dir: join(dir, 'd'.repeat(150), 'spool'), maxBytes: MB };
  await expect(startPipeline([fileSink(path)], { spool })).rejects.toThrow(/notice spool .*ENOENT/);
  if (process.platform !== 'linux') return;
  mkdirSync(join(spool.dir, '..'));
  const { openLogger, drained } = await startPipeline([fileSink(path)], { spool });
  await expect(startPipeline([], { spool })).rejects.toThrow(/another running pgfan/);
  raise(openLogger(), 'still works');
  await drained();
});
