import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import {
  frame,
  frames,
  hangUp,
  int16,
  int32,
  send,
  startScriptedBackend,
  waitFor,
  type Step,
} from '../support/scripted-backend.js';
import { eventually, serve } from '../support/service.js';
import { nothingHeld } from './support.js';

const healthy = { name: 'healthy', dsn: (await createDatabase()).dsn };
const MB = 1024 * 1024;

async function serveBeside(script: Step[] | (() => Step[])) {
  const server = await startScriptedBackend(script);
  onTestFinished(() => server.close());
  const pgfan = await serve({
    connections: [{ name: 'broken', dsn: server.dsn, pool: { reset: 'none' } }, healthy],
    limits: { messageBytes: '8MB' },
  });
  async function brokenResult(more: object = {}) {
    const { results } = await pgfan.query({ sql: 'select 1', ...more });
    expect(results[1]).toMatchObject({ status: 'ok', rows: [[1]] });
    return results[0];
  }
  async function allGivenBack() {
    await nothingHeld(pgfan);
    await eventually(() => expect(server.openConnections).toBe(0));
  }
  return { brokenResult, allGivenBack };
}

const header = (type: string, bodyBytes: number) => Buffer.concat([Buffer.from(type), int32(bodyBytes + 4)]);
const described = frames.rowDescription('a');

const CASES: Record<string, [Step[], string]> = {
  'a length that no server can send': [[send(described, header('D', 2 ** 31 - 5))], '08P01'],
  'an oversized description': [[send(frame('T', Buffer.alloc(9 * MB)))], '54000'],
  'an oversized row that never ends': [
    [send(described, header('D', 900 * MB), Buffer.alloc(3 * MB))],
    '08006',
  ],
  'a large row that is cut off': [
    [send(described, header('D', 7 * MB), Buffer.alloc(3 * MB)), hangUp],
    '08006',
  ],
  'a bad row after many good ones': [
    [
      send(
        described,
        ...Array(100).fill(frames.dataRow('x'.repeat(10_000))),
        frame('D', int16(1), int32(-7)),
      ),
    ],
    '08P01',
  ],
  'a cut while rows wait for their type': [
    [send(frames.rowDescription({ name: 'a', oid: 99_999 }), frames.dataRow('x'.repeat(MB))), hangUp],
    '08006',
  ],
};

test.each(Object.entries(CASES))(
  '%s fails its target alone, and holds nothing',
  async (_name, [steps, code]) => {
    const { brokenResult, allGivenBack } = await serveBeside([waitFor('Q'), ...steps]);
    expect(await brokenResult()).toMatchObject({
      status: 'unknown',
      safeToRetry: false,
      rows: [],
      error: { code },
    });
    await allGivenBack();
  },
);

test('an answer with random bytes changed always ends in valid JSON, and holds nothing', async () => {
  const whole = Buffer.concat([
    frames.rowDescription(...[23, 25, 114, 1007, 1184].map((oid) => ({ name: `c${oid}`, oid }))),
    frames.notice('hello'),
    frames.dataRow('1', 'text', '{"a": [1]}', '{1,NULL}', '2024-01-02 03:04:05+00'),
    frames.commandComplete('SELECT 1'),
    frames.readyForQuery(),
  ]);
  let answer = whole;
  const { brokenResult, allGivenBack } = await serveBeside(() => [waitFor('Q'), send(answer), hangUp]);
  const changes = fc.array(fc.tuple(fc.nat(whole.length - 1), fc.nat(255)), { minLength: 1, maxLength: 3 });
  const seen = new Set<string>();
  for (const change of fc.sample(changes, { seed: 5, numRuns: 150, unbiased: true })) {
    answer = Buffer.from(whole);
    for (const [at, byte] of change) answer[at] = byte;
    const { status, error } = await brokenResult();
    expect(error?.message ?? '', JSON.stringify(change)).not.toContain('internal error');
    seen.add(status);
    await allGivenBack();
  }
  expect([...seen]).toEqual(expect.arrayContaining(['ok', 'unknown']));
}, 120_000);
