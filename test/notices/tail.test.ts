import { PassThrough, Writable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { TailBacklog } from '../../src/notices/tail/backlog.js';
import { TailFollower } from '../../src/notices/tail/follower.js';
import { Severity } from '../../src/wire/notice-fields.js';
import {
  droppedIn,
  expectCovered,
  Fifo,
  fileSink,
  KB,
  MB,
  numbersOf,
  parseLines,
  raise,
  raiseMany,
  range,
  scratch,
  startPipeline,
  until,
} from './support.js';

const everything = { accepts: () => true, min: 'debug' } as const;

function collect(stream: PassThrough) {
  let text = '';
  stream.setEncoding('utf8').on('data', (data) => (text += data));
  return () => parseLines(text);
}

it('follows by target, owner and level, within what is logged, until it is stopped', async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  const stream = new PassThrough();
  const lines = collect(stream);
  const stop = pipeline.follow(
    { accepts: (target, owner) => target === 'a' && owner === 'me', min: 'notice' },
    stream,
  );
  raise(openLogger('a', { owner: 'me' }), 'wanted', Severity.info);
  raise(openLogger('a', { owner: 'me' }), 'too quiet', Severity.log);
  raise(openLogger('a', { owner: 'me', log: 'warning' }), 'not logged');
  raise(openLogger('a', { owner: 'you' }), 'not mine');
  raise(openLogger('b', { owner: 'me' }), 'elsewhere');
  const stopped = stop();
  raise(openLogger('a', { owner: 'me' }), 'too late');
  expect(await stopped).toBe(true);
  expect(lines().map(({ msg }) => msg)).toEqual(['wanted']);
});

it('works while the sink is stuck, and a slow follower loses only its own lines and is told', async () => {
  const { pipeline, openLogger, sink } = await startPipeline([fileSink(new Fifo(scratch()).path)], {
    bufferBytes: MB,
  });
  const [quick, slow] = [new PassThrough(), new PassThrough()];
  const quickLines = collect(quick);
  const stopQuick = pipeline.follow(everything, quick);
  pipeline.follow(everything, slow);
  for (let round = 0; round < 100; round++) {
    raiseMany(openLogger(), 50, 8 * KB, round * 50);
    await nextTurn();
  }
  raiseMany(openLogger('other'), 7);
  raiseMany(openLogger(), 1, 0, 5000, Severity.warning);
  await stopQuick();
  expect(sink()).toMatchObject({ written: 0 });
  expect(numbersOf(quickLines().filter(({ target }) => target === 'eu1'))).toEqual(range(5001));
  expect(slow.writableLength).toBeLessThan(2 * MB);
  expect(pipeline.stats().tailBytes).toBeLessThan(28 * MB);

  const slowLines = collect(slow);
  await until(() => expect(pipeline.stats().tailBytes + slow.writableLength).toBe(0));
  const lines = slowLines();
  expectCovered(
    lines.filter(({ target }) => target === 'eu1'),
    5001,
  );
  expect(lines.find(({ dropped }) => dropped)).toMatchObject({
    msg: 'notices dropped: the reader is too slow',
  });
  expect(numbersOf(lines).length + droppedIn(lines)).toBe(5008);
});

it('leaves a stream alone once it has ended', async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  const errors: Error[] = [];
  const stream = new PassThrough().on('error', (error) => errors.push(error));
  const stopOpen = pipeline.follow(everything, new PassThrough());
  pipeline.follow(everything, stream);
  stream.end();
  raise(openLogger(), 'unread');
  await stopOpen();
  expect(errors).toEqual([]);
});

const threadsOf = (pipeline) => pipeline.route.tail.formatter?.supervisor.pool.threads ?? [];

/** A reader that takes each chunk at once, and keeps it without a copy. */
function keepChunks() {
  const chunks: Buffer[] = [];
  const stream = new Writable({ write: (chunk, _encoding, done) => (chunks.push(chunk), done()) });
  return { stream, chunks, lines: () => parseLines(Buffer.concat(chunks).toString()) };
}

it('gives 32 followers every line of a storm, from shared buffers and in few writes', async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  const readers = range(32).map(keepChunks);
  const stops = readers.map(({ stream }) => pipeline.follow(everything, stream));
  for (let round = 0; round < 20; round++) {
    raiseMany(openLogger(), 1000, 0, round * 1000);
    await nextTurn();
  }
  expect(new Set(await Promise.all(stops.map((stop) => stop())))).toEqual(new Set([true]));
  expect(numbersOf(readers[0].lines())).toEqual(range(20_000));
  const text = Buffer.concat(readers[0].chunks);
  for (const { chunks } of readers) {
    expect(Buffer.concat(chunks).equals(text)).toBe(true);
    expect(chunks.length).toBeLessThan(100);
  }
  const buffers = new Set(readers.flatMap(({ chunks }) => chunks.map(({ buffer }) => buffer)));
  expect([...buffers].reduce((sum, { byteLength }) => sum + byteLength, 0)).toBeLessThan(4 * text.length);
});

it('keeps the filters of many followers apart when sources and levels alternate', async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  const levels = { debug: Severity.debug, log: Severity.log, warning: Severity.warning };
  const followers = range(40).map((index) => {
    const min = Object.keys(levels)[index % 3] as 'debug';
    const accepts = (target, owner) => target !== `t${index % 7}` && owner !== `o${index % 4}`;
    const reader = keepChunks();
    return { ...reader, min, accepts, stop: pipeline.follow({ min, accepts }, reader.stream) };
  });
  const raised = range(600).map((number) => ({
    number,
    target: `t${(number >> 2) % 7}`,
    owner: `o${(number >> 2) % 5}`,
    severity: ((number * number) % 5) as Severity,
  }));
  let logger;
  for (const { number, target, owner, severity } of raised) {
    if (number % 4 === 0) logger = openLogger(target, { owner });
    raiseMany(logger, 1, 0, number, severity);
  }
  for (const { min, accepts, stop, lines } of followers) {
    await stop();
    const due = raised.filter(
      ({ target, owner, severity }) => accepts(target, owner) && severity >= levels[min],
    );
    expect(numbersOf(lines())).toEqual(due.map(({ number }) => number));
  }
});

it('bounds what stalled followers hold together, keeps their WARNINGs, and counts the rest', async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  const streams = range(64).map(() => new PassThrough());
  const stops = streams.map((stream, index) =>
    pipeline.follow({ min: 'debug', accepts: (target) => target === `t${index}` }, stream),
  );
  const formatted = () => pipeline.follow(everything, new PassThrough().resume())();
  for (let round = 0; round < 100; round++) {
    for (const index of range(64))
      raiseMany(
        openLogger(`t${index}`),
        1,
        32 * KB,
        round,
        round === 45 ? Severity.warning : Severity.notice,
      );
    // Each wait for the formatter costs QUIET_MS, and its ring has room for five rounds.
    if (round % 5 === 4) await formatted();
  }
  expect(pipeline.stats().tailBytes).toBeLessThanOrEqual(96 * MB);
  expect(streams.reduce((sum, stream) => sum + stream.writableLength, 0)).toBeLessThan(64 * MB);

  const lines = collect(streams[0]);
  expect(await stops[0]()).toBe(true);
  expectCovered(lines(), 100);
  expect(droppedIn(lines())).toBeGreaterThan(0);
  expect(numbersOf(lines())).toContain(45);
  expect(new Set(await Promise.all(stops.slice(1).map((stop) => stop())))).toEqual(new Set([false]));
  expect(pipeline.stats().tailBytes).toBe(0);
});

it("counts in order what one turn brings beyond the formatter's ring", async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  const [all, loud] = [keepChunks(), keepChunks()];
  const stops = [
    pipeline.follow(everything, all.stream),
    pipeline.follow({ ...everything, min: 'warning' }, loud.stream),
  ];
  raiseMany(openLogger(), 600, 100 * KB);
  raiseMany(openLogger(), 3, 0, 600, Severity.warning);
  await Promise.all(stops.map((stop) => stop()));
  expectCovered(all.lines(), 603);
  expect(all.lines().at(-1).dropped).toBeGreaterThan(3);
  expect(loud.lines()).toMatchObject([{ target: 'eu1', dropped: 3 }]);
});

it('has a thread only while it is followed, and loses nothing when that thread crashes', async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  expect(threadsOf(pipeline)).toEqual([]);
  const { stream, lines } = keepChunks();
  const stop = pipeline.follow(everything, stream);
  raiseMany(openLogger(), 10);
  await until(() => expect(lines()).toHaveLength(10));
  raiseMany(openLogger(), 5000, 100, 10);
  await threadsOf(pipeline)[0].terminate();
  raiseMany(openLogger(), 10, 0, 5010);
  await until(() => expect(numbersOf(lines())).toEqual(range(5020)));
  expect(pipeline.stats().workerRestarts).toBe(1);

  const [thread] = threadsOf(pipeline);
  await stop();
  await until(() => expect(thread.threadId).toBe(-1));
  const later = keepChunks();
  const stopLater = pipeline.follow(everything, later.stream);
  raise(openLogger(), 'again');
  await stopLater();
  expect(later.lines()).toMatchObject([{ msg: 'again' }]);
});

it('slows a storm only for a follower that reads, is about to lose lines and has lost none', async () => {
  const backlog = new TailBacklog(() => undefined);
  const follower = new TailFollower(everything, new PassThrough(), backlog.writeSoon);
  backlog.followers.add(follower);
  const block = { target: 'eu1', audience: { followers: new Set([follower]), threshold: 0 } };
  const addMegabytes = (count: number) => {
    for (let left = count; left > 0; left--) {
      const runs = Int32Array.of(0, Severity.notice, 1, MB);
      backlog.add({ kind: 'lines', to: 0, blockCount: 1, time: 0, lines: new ArrayBuffer(MB), runs }, [
        block,
      ]);
    }
  };
  const atRiskIfReadAt = (time: number) => {
    follower.activeAt = time;
    return backlog.hasReaderAtRisk;
  };
  addMegabytes(10);
  await nextTurn();
  expect(atRiskIfReadAt(Infinity)).toBe(false);
  addMegabytes(14);
  expect([atRiskIfReadAt(Infinity), atRiskIfReadAt(-Infinity)]).toEqual([true, false]);
  addMegabytes(10);
  expect(atRiskIfReadAt(Infinity)).toBe(false);
});
