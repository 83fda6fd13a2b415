import { mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { SetupError } from '../../src/errors.js';
import { DropCounts } from '../../src/notices/drop-counts.js';
import { backoffMs } from '../../src/notices/timing.js';
import { Severity } from '../../src/wire/notice-fields.js';
import {
  crashWorker,
  droppedIn,
  expectCovered,
  Fifo,
  fileSink,
  KB,
  MB,
  numbersOf,
  raise,
  raiseMany,
  range,
  readLines,
  scratch,
  startPipeline,
  until,
} from './support.js';

describe('a file sink', () => {
  it('gets what passes the level, with INFO ranking as NOTICE', async () => {
    const path = join(scratch(), 'log');
    const { pipeline, openLogger, drained } = await startPipeline([fileSink(path)]);
    for (const log of ['notice', 'warning', 'off']) {
      for (const severity of Object.values(Severity)) raise(openLogger(log, { log }), 'hello', severity);
    }
    await drained();
    expect(readLines(path).map(({ target, severity }) => `${target} ${severity}`)).toEqual([
      'notice INFO',
      'notice NOTICE',
      'notice WARNING',
      'warning WARNING',
    ]);
    await until(() =>
      expect(pipeline.stats()).toMatchObject({
        received: 15,
        filtered: 11,
        bufferedBytes: 0,
        sinks: [{ written: 4, healthy: true }],
      }),
    );
  });

  it.each([1, 3])("keeps each target's order with %i workers, across rotations", async (workers) => {
    const path = join(scratch(), 'log');
    const { pipeline, openLogger } = await startPipeline([fileSink(path)], { workers, bufferBytes: 64 * MB });
    const loggers = range(5).map((index) => openLogger(`t${index}`));
    const rotated: string[] = [];
    for (let round = 0; round < 100; round++) {
      for (const one of loggers) raiseMany(one, 40, 500, round * 40);
      await nextTurn();
      if (round % 25 !== 10) continue;
      rotated.push(`${path}.${round}`);
      renameSync(path, rotated.at(-1)!);
      pipeline.reopen();
      await until(() => expect(existsSync(path)).toBe(true));
    }
    await pipeline.close(20_000);
    const lines = [...rotated, path].flatMap(readLines);
    for (const { target } of loggers)
      expect(numbersOf(lines.filter((line) => line.target === target))).toEqual(range(4000));
    expect(readLines(path).length).toBeGreaterThan(0);
  });

  it('does not continue a torn line that it finds in the file', async () => {
    const path = join(scratch(), 'log');
    writeFileSync(path, '{"torn');
    const { openLogger, drained } = await startPipeline([fileSink(path)]);
    raise(openLogger(), 'whole');
    await drained();
    expect(readFileSync(path, 'utf8')).toMatch(/^\{"torn\n\{"level".*"whole"\}\n$/);
  });

  it('is refused at the start if its path can never work', async () => {
    const dir = scratch();
    const missing = startPipeline([fileSink(join(dir, 'ok'), 'good'), fileSink(join(dir, 'no/log'), 'bad')]);
    await expect(missing).rejects.toThrow(SetupError);
    await expect(missing).rejects.toThrow(/sink "bad".*ENOENT.*no\/log/);
    await expect(startPipeline([fileSink(dir)])).rejects.toThrow(/EISDIR/);
  });

  it('survives a reopen after its folder has gone', async () => {
    const dir = join(scratch(), 'logs');
    mkdirSync(dir);
    const { pipeline, openLogger, sink, drained } = await startPipeline([fileSink(join(dir, 'log'))]);
    rmSync(dir, { recursive: true });
    pipeline.reopen();
    await until(() => expect(sink().healthy).toBe(false));
    raiseMany(openLogger(), 3);
    mkdirSync(dir);
    await drained();
    expect(numbersOf(readLines(join(dir, 'log')))).toEqual(range(3));
  });

  it.runIf(existsSync('/dev/full'))('reports a full disk once, and loses nothing', async () => {
    const path = join(scratch(), 'log');
    symlinkSync('/dev/full', path);
    const { openLogger, sink, logsMatching, drained } = await startPipeline([fileSink(path)]);
    raiseMany(openLogger(), 100);
    await until(() => expect(sink()).toMatchObject({ healthy: false, pending: 100 }));
    rmSync(path);
    await drained();
    expect(numbersOf(readLines(path))).toEqual(range(100));
    await until(() => expect(logsMatching(/works again/)).toHaveLength(1));
    expect(logsMatching(/fails/)).toMatchObject([{ sink: 'file', cause: expect.stringContaining('ENOSPC') }]);
  });

  it('gets each line exactly once while its worker keeps crashing', async () => {
    const path = join(scratch(), 'log');
    const { pipeline, openLogger, sink, logsMatching, drained } = await startPipeline([fileSink(path)], {
      bufferBytes: 64 * MB,
    });
    for (let round = 0; round < 4; round++) {
      const before = sink().written;
      raiseMany(openLogger(), 8000, KB, round * 8000);
      await until(() => expect(sink().written).toBeGreaterThan(before));
      await crashWorker(pipeline, 0);
    }
    await drained();
    expect(numbersOf(readLines(path))).toEqual(range(32_000));
    await until(() => expect(pipeline.stats().workerRestarts).toBe(4));
    expect(logsMatching(/crashed/).length).toBeGreaterThan(0);
  });
});

describe('a FIFO sink', () => {
  it('waits for a reader, and gives the next reader whole lines', async () => {
    const fifo = new Fifo(scratch());
    const { openLogger, sink, logsMatching, drained } = await startPipeline([fileSink(fifo.path)]);
    raiseMany(openLogger(), 100, 10 * KB);
    await until(() =>
      expect(logsMatching(/fails/)).toMatchObject([{ cause: `nothing reads from ${fifo.path}` }]),
    );

    fifo.openReader();
    await until(() => expect(fifo.read(15 * KB)).toBeGreaterThan(0));
    fifo.closeReader();
    await until(() => expect(logsMatching(/fails/).at(-1).cause).toContain('EPIPE'));
    const { written } = sink();
    fifo.clear();
    fifo.openReader().keepReading();
    await drained();
    expect(numbersOf(fifo.lines())).toEqual(range(100 - written, written));
  });
});

describe('a stuck sink', () => {
  it('drops the least severe first, keeps a reserve for warnings, and holds back no other sink', async () => {
    const dir = scratch();
    const fifo = new Fifo(dir);
    const { pipeline, openLogger, sink, drained } = await startPipeline(
      [fileSink(fifo.path), fileSink(join(dir, 'log'), 'other')],
      { bufferBytes: 2 * MB },
    );

    const admitted: number[] = [];
    for (const severity of [Severity.debug, Severity.log, Severity.notice, Severity.warning]) {
      const { pending, dropped } = sink();
      while (sink().dropped === dropped) {
        raiseMany(openLogger(), 100, KB, 0, severity);
        await drained(1);
      }
      admitted.push(sink().pending - pending);
    }
    const total = sink().pending;
    expect(admitted.map((count) => Math.round((10 * count) / total))).toEqual([7, 1, 1, 1]);
    expect(pipeline.stats().bufferedBytes).toBeLessThan(MB);
    expect(sink(1)).toMatchObject({ written: pipeline.stats().received, dropped: 0 });
  });

  it("leaves a gap line in each target's sequence, even if no later notice comes", async () => {
    const fifo = new Fifo(scratch()).openReader();
    const { openLogger, sink, logsMatching, drained } = await startPipeline([fileSink(fifo.path)], {
      bufferBytes: MB,
    });
    raiseMany(openLogger('a'), 2000, KB);
    raiseMany(openLogger('b'), 2000, KB);
    raiseMany(openLogger('a'), 1, 0, 2000, Severity.warning);
    await until(() => expect(sink().healthy).toBe(false));
    fifo.keepReading();
    await drained();
    await until(() => expect(droppedIn(fifo.lines())).toBe(sink().dropped));

    for (const [target, count] of [
      ['a', 2001],
      ['b', 2000],
    ] as const) {
      expectCovered(
        fifo.lines().filter((line) => line.target === target),
        count,
      );
    }
    expect(JSON.stringify(fifo.lines().at(-1))).toMatch(
      /^\{"level":40,"time":\d+,"target":"b","dropped":\d+,"msg":"notices dropped: the sink is too slow"\}$/,
    );
    expect(logsMatching(/too slow/)).toHaveLength(1);
  });

  it('does not hold up closing, which says what is left', async () => {
    const fifo = new Fifo(scratch()).openReader();
    const { pipeline, openLogger, sink, logsMatching } = await startPipeline([fileSink(fifo.path)]);
    raiseMany(openLogger(), 1000, KB);
    await pipeline.close(300);
    expect(logsMatching(/unwritten/)).toMatchObject([{ sink: 'file', lost: 1000 - fifo.lines().length }]);
    raise(openLogger(), 'too late');
    expect(sink().dropped).toBe(1);
  });

  it('leaves one gap line for a run of drops that begins in the reserve', async () => {
    const fifo = new Fifo(scratch());
    const { pipeline, openLogger, sink } = await startPipeline([fileSink(fifo.path)], { bufferBytes: MB });
    raiseMany(openLogger(), 2000, KB, 0, Severity.warning);
    fifo.openReader().keepReading();
    await pipeline.close(20_000);
    expect(fifo.lines().filter((line) => line.dropped)).toMatchObject([{ dropped: sink().dropped }]);
  });

  it('keeps the counts of only so many targets apart', () => {
    const gaps = new DropCounts();
    for (let index = 0; index < 10_500; index++) gaps.add(`t${index}`, 2);
    expect([...gaps.targets()]).toHaveLength(10_001);
    expect([gaps.get('t0'), gaps.get('*')]).toEqual([2, 1000]);
  });
});

describe('the wait after a failure', () => {
  it('doubles with each failure in a row, up to 5 s', () => {
    expect([1, 2, 3, 7, 8, 9, 10_000].map(backoffMs)).toEqual([50, 100, 200, 3200, 5000, 5000, 5000]);
  });
});
