import { PassThrough } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { Severity } from '../../src/wire/notice-fields.js';
import {
  droppedIn,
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
  stop();
  raise(openLogger('a', { owner: 'me' }), 'too late');
  await nextTurn();
  expect(lines().map(({ msg }) => msg)).toEqual(['wanted']);
});

it('works while the sink is stuck, and a slow follower loses only its own lines and is told', async () => {
  const { pipeline, openLogger, sink } = await startPipeline([fileSink(new Fifo(scratch()).path)], {
    bufferBytes: MB,
  });
  const [quick, slow] = [new PassThrough(), new PassThrough()];
  const quickLines = collect(quick);
  pipeline.follow(everything, quick);
  pipeline.follow(everything, slow);
  for (let round = 0; round < 100; round++) {
    raiseMany(openLogger(), 50, KB, round * 50);
    await nextTurn();
  }
  raiseMany(openLogger('other'), 7);
  raiseMany(openLogger(), 1, 0, 5000, Severity.warning);
  await nextTurn();
  expect(sink()).toMatchObject({ written: 0 });
  expect(numbersOf(quickLines().filter(({ target }) => target === 'eu1'))).toEqual(range(5001));
  expect(slow.writableLength).toBeLessThan(2 * MB);

  const slowLines = collect(slow);
  await until(() => expect(slowLines().at(-1)).toMatchObject({ target: 'other', dropped: 7 }));
  const kept = numbersOf(slowLines());
  expect(kept).toEqual([...range(kept.length - 1), 5000]);
  expect(kept.length + droppedIn(slowLines())).toBe(5008);
});

it('leaves a stream alone once it has ended', async () => {
  const { pipeline, openLogger } = await startPipeline([]);
  const errors: Error[] = [];
  const stream = new PassThrough().on('error', (error) => errors.push(error));
  pipeline.follow(everything, stream);
  stream.end();
  raise(openLogger(), 'unread');
  await nextTurn();
  expect(errors).toEqual([]);
});
