import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from 'vitest';
import { SetupError } from '../../src/errors.js';
import {
  Fifo,
  fileSink,
  fixture,
  KB,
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

const transportSink = (
  options,
  target = './transport.mjs',
  resolveFrom = dirname(fixture('transport.mjs')),
) => {
  return { name: 'transport', type: 'transport', target, options, resolveFrom };
};

/** A killed process whose parent thread has gone stays a zombie, which counts as ended. */
function isRunning(pid: number) {
  try {
    process.kill(pid, 0);
    return process.platform !== 'linux' || !readFileSync(`/proc/${pid}/stat`, 'utf8').includes(') Z');
  } catch {
    return false;
  }
}

it("gets pino's config and every line, and is ended in good order", async () => {
  const path = join(scratch(), 'log');
  const { pipeline, openLogger } = await startPipeline([transportSink({ path })]);
  raiseMany(openLogger(), 6000, KB);
  await pipeline.close(20_000);
  expect(numbersOf(readLines(path))).toEqual(range(6000));
  expect(JSON.parse(readFileSync(`${path}.config`, 'utf8'))).toMatchObject({
    messageKey: 'msg',
    levels: { values: { warn: 40 } },
  });
  expect(existsSync(`${path}.ended`)).toBe(true);
});

it("runs pino-pretty on the service's stdout", async () => {
  const sinks = [transportSink({ colorize: false }, 'pino-pretty', scratch())];
  const { child, ask } = startService({ sinks }, ['pipe', 'ignore']);
  let text = '';
  child.stdout!.on('data', (data) => (text += data));
  await ask('raise', 2, 5);
  await ask('close', 20_000);
  await until(() => expect(text).toMatch(/INFO: 0 xxx\n +target: "eu1"[^]*INFO: 1 xxx/));
});

it('is refused if it is unknown or is no transport', async () => {
  const dir = scratch();
  writeFileSync(join(dir, 'empty.mjs'), 'export const nothing = 1;');
  for (const target of ['./missing.mjs', join(dir, 'missing.mjs'), './empty.mjs']) {
    const error = await startPipeline([transportSink({}, target, dir)]).catch((error) => error);
    expect(error).toBeInstanceOf(SetupError);
    expect(error.message).toMatch(/sink "transport": .*(missing.mjs|not a function)/);
  }
});

it('is started again after it throws, and reported once', async () => {
  const dir = scratch();
  const [path, downWhile] = [join(dir, 'log'), join(dir, 'down')];
  writeFileSync(downWhile, '');
  const { openLogger, logsMatching, drained } = await startPipeline([transportSink({ path, downWhile })]);
  raiseMany(openLogger(), 50);
  const pids = new Set();
  await until(() => expect(pids.add(readFileSync(`${path}.pid`, 'utf8') || [...pids][0]).size).toBe(3));
  rmSync(downWhile);
  await drained();
  expect(numbersOf(readLines(path))).toEqual(range(50));
  expect(logsMatching(/fails/)).toMatchObject([{ sink: 'transport', cause: 'the transport broke' }]);
});

it('loses only the line that it always throws on', async () => {
  const path = join(scratch(), 'log');
  const { openLogger, sink, drained } = await startPipeline([transportSink({ path })]);
  for (const message of ['before', 'throw', 'after']) raise(openLogger(), message);
  await drained();
  expect(readLines(path).map(({ msg }) => msg)).toEqual([
    'before',
    'notices dropped: the sink refused them',
    'after',
  ]);
  expect(sink()).toMatchObject({ written: 2, dropped: 1 });
});

it.each(['hang', 'spin', 'block'])(
  'holds back neither another sink nor closing when told to %s',
  async (order) => {
    const dir = scratch();
    const path = join(dir, 'log');
    const sinks = [transportSink({ path, fifo: new Fifo(dir).path }), fileSink(join(dir, 'other'))];
    const { pipeline, openLogger, sink, logsMatching, drained } = await startPipeline(sinks);
    raise(openLogger(), order);
    raiseMany(openLogger(), 100);
    await drained(1);
    await pipeline.close(300);
    expect(sink(0).pending).toBe(101);
    expect(logsMatching(/unwritten/)).toMatchObject([{ sink: 'transport', lost: 101 }]);
    await until(() => expect(isRunning(Number(readFileSync(`${path}.pid`, 'utf8')))).toBe(false));
  },
);
