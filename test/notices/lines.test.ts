import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import fc from 'fast-check';
import { Parser } from 'pg-protocol/dist/parser.js';
import { pino } from 'pino';
import { describe, expect, it } from 'vitest';
import { VERBOSITIES } from '../../src/config/types.js';
import { writeNoticeFields } from '../../src/notices/notice-json.js';
import { ByteWriter } from '../../src/values/byte-writer.js';
import { frameOf, FrameType } from '../../src/wire/messages.js';
import { Severity, SEVERITY_NAMES } from '../../src/wire/notice-fields.js';
import { bodyOf, fileSink, KB, MB, parseLines, raise, readLines, scratch, startPipeline } from './support.js';

const noNul = (bytes: Uint8Array) => bytes.map((byte) => byte || 1);
const text = fc.oneof(
  fc.string({ maxLength: 40 }).map((string) => Buffer.from(string)),
  fc.string({ unit: 'binary', maxLength: 40 }).map((string) => noNul(Buffer.from(string))),
  fc.uint8Array({ maxLength: 60 }).map(noNul),
  // As doubles, these bytes spell NaNs.
  fc.array(fc.constantFrom(0xff, 0xf1, 0x7f, 0x41), { maxLength: 40 }).map((bytes) => Buffer.from(bytes)),
  fc.tuple(fc.nat(20_000), fc.uint8Array({ maxLength: 6 })).map(([length, tail]) => {
    return Buffer.concat([Buffer.alloc(length, 'p'), noNul(tail)]);
  }),
);

const optional = Object.fromEntries([...'DHWstcdnFRqZ'].map((type) => [type, text]));
const fields = fc.record(
  { C: text, M: text, L: fc.nat(99_999).map(String), ...optional },
  { requiredKeys: ['C', 'M'] },
);
const anyOrder = fields.chain((all) => {
  const entries = Object.entries(all);
  return fc.shuffledSubarray(entries, { minLength: entries.length }).map(Object.fromEntries);
});
const severity = fc.constantFrom(...Object.values(Severity));
const verbosity = fc.constantFrom(...VERBOSITIES);

/** What pg-protocol makes of a body: its code, its message, and what `level` adds. */
function parse(body: Buffer, level: string) {
  let notice: any;
  new Parser().parse(frameOf(FrameType.notice, body), (message) => (notice = message));
  const { code, message, detail, hint, where, schema, table, column, dataType, constraint, file, routine } =
    notice;
  const line = notice.line && Number(notice.line);
  const verbose = { context: where, schema, table, column, dataType, constraint, file, line, routine };
  return {
    code,
    message,
    more: { ...(level !== 'terse' && { detail, hint }), ...(level === 'verbose' && verbose) },
  };
}

function pinoLine(time: number, { target, queryId, label, verbosity }, severity: Severity, body: Buffer) {
  let line = '';
  const options = { level: 'debug', base: null, timestamp: () => `,"time":${time}` };
  const { code, message, more } = parse(body, verbosity);
  const method = (['debug', 'info', 'info', 'info', 'warn'] as const)[severity];
  const sourceJson = { target, queryId, label, severity: SEVERITY_NAMES[severity], code, ...more };
  pino(options, { write: (written) => (line = written) })[method](sourceJson, message);
  return line;
}

describe('log lines', () => {
  it('equal what pino writes for what pg-protocol parses, in the file and in the live tail', async () => {
    const path = join(scratch(), 'log');
    const { pipeline, drained } = await startPipeline([fileSink(path)]);
    const name = fc.string({ unit: 'binary', maxLength: 12 });
    const source = fc.record(
      { target: name, queryId: name, label: name, verbosity },
      { requiredKeys: ['target', 'verbosity'] },
    );
    // Notices that differ from the first in little but their message take the formatter's short cut, or nearly do.
    const changes = fc.array(fc.record({ M: text, D: text, C: text, severity }, { requiredKeys: [] }), {
      maxLength: 3,
    });
    const runs = fc.sample(
      fc.tuple(source, anyOrder, severity, fc.array(text, { maxLength: 4 }), changes, fc.nat(7)),
      {
        seed: 3,
        numRuns: 250,
      },
    );
    let tailed = '';
    const stopTail = pipeline.follow(
      { accepts: () => true, min: 'debug' },
      new PassThrough().setEncoding('utf8').on('data', (data) => (tailed += data)),
    );

    const sent: any[] = [];
    for (const [from, first, firstSeverity, messages, changed, offset] of runs) {
      const logger = pipeline.open({ ...from, log: 'debug', owner: 'never shown' });
      for (const { severity = firstSeverity, ...change } of [
        {},
        ...messages.map((M) => ({ M })),
        ...changed,
      ] as any[]) {
        const body = bodyOf({ ...first, ...change });
        logger.push(
          Buffer.concat([Buffer.alloc(offset, 1), body, Buffer.alloc(3, 1)]),
          offset,
          offset + body.length,
          severity,
        );
        sent.push([from, severity, body]);
      }
      await new Promise(setImmediate);
    }
    await Promise.all([drained(), stopTail()]);

    for (const written of [readFileSync(path), Buffer.from(tailed)]) {
      const times = parseLines(written.toString()).map((line) => line.time);
      const expected = sent.map(([from, severity, body], index) =>
        pinoLine(times[index], from, severity, body),
      );
      expect(written.toString().split('\n')).toEqual(expected.join('').split('\n'));
      expect(written.equals(Buffer.from(expected.join('')))).toBe(true);
    }
  });

  it('have at most 160 bytes beside a 1 kB message, and the time of arrival', async () => {
    const path = join(scratch(), 'log');
    const { openLogger, drained } = await startPipeline([fileSink(path)]);
    const before = Date.now();
    raise(openLogger('shard49', { queryId: 'k3f9-1a' }), 'x'.repeat(KB), Severity.notice, {
      W: 'line 4 at RAISE',
      L: '3923',
    });
    const after = Date.now();
    await drained();
    expect(readFileSync(path).length).toBeLessThanOrEqual(KB + 160);
    expect(readLines(path)[0].time).toBeGreaterThanOrEqual(before);
    expect(readLines(path)[0].time).toBeLessThanOrEqual(after);
  });

  it('stay JSON for bodies that no Postgres sends', async () => {
    const path = join(scratch(), 'log');
    const { openLogger, drained } = await startPipeline([fileSink(path)]);
    const verbose = openLogger('eu1', { verbosity: 'verbose' });
    const bodies = ['\0', '\0', 'M\0\0', 'L1x\0\0', 'L007\0\0', 'L\0\0', 'Ma\0Mb\0\0', 'Ma\0\0junk\0\0'];
    for (const body of bodies) verbose.push(Buffer.from(body), 0, body.length, Severity.notice);
    await drained();
    expect(readLines(path).map(({ msg, line }) => [msg, line])).toEqual(
      ['', '', '', '', '', '', 'b', 'a'].map((msg) => [msg, undefined]),
    );
  });

  it('hold a notice of nearly 1 MB whole, even if every byte needs escaping, and cut a larger one', async () => {
    const path = join(scratch(), 'log');
    const { openLogger, drained } = await startPipeline([fileSink(path)], { bufferBytes: 64 * MB });
    const label = '\x01'.repeat(5000);
    raise(openLogger('eu1', { label }), '\x01'.repeat(MB - 100));
    raise(openLogger(), '世'.repeat(MB), Severity.warning, { H: 'a hint', q: 'q'.repeat(MB) });
    raise(openLogger(), `${'x'.repeat(2 * MB)} [cut by pgfan: 999999999 bytes in all]`);
    await drained();

    const [whole, cut, cutTwice] = readLines(path);
    expect(whole.msg === '\x01'.repeat(MB - 100)).toBe(true);
    expect(whole.label).toBe(label.slice(0, 1000));
    expect(cut).toMatchObject({ code: '00000', hint: 'a hint' });
    expect(cut.msg.replaceAll('世', '')).toBe(` [cut by pgfan: ${3 * MB} bytes in all]`);
    expect(Buffer.byteLength(cut.msg)).toBeGreaterThan(MB - 200);
    expect(cutTwice.msg.replaceAll('x', '')).toBe(' [cut by pgfan: 999999999 bytes in all]');
  });

  it('fit the smallest buffers, however much they grow', async () => {
    const path = join(scratch(), 'log');
    const { openLogger, drained } = await startPipeline([fileSink(path)], { bufferBytes: 1 });
    const wordy = openLogger('\x02'.repeat(400), { label: '\x02'.repeat(1000), queryId: '\x02'.repeat(400) });
    raise(wordy, '\x01'.repeat(100 * KB));
    raise(wordy, 'after');
    await drained();
    expect(readLines(path).map(({ msg }) => msg.slice(-14))).toEqual([' bytes in all]', 'after']);
  });
});

describe("a caller's notices", () => {
  it('equal what pg-protocol parses, without the SQL text', () => {
    const property = fc.property(anyOrder, severity, verbosity, (fields, severity, verbosity) => {
      const body = bodyOf(fields);
      const out = new ByteWriter();
      writeNoticeFields(
        out,
        Buffer.concat([Buffer.from('x'), body]),
        1,
        body.length + 1,
        severity,
        verbosity,
      );
      const { code, message, more } = parse(body, verbosity);
      const expected = JSON.stringify({ severity: SEVERITY_NAMES[severity], code, message, ...more });
      expect(Buffer.concat(out.take()).equals(Buffer.from(expected.slice(1, -1)))).toBe(true);
    });
    fc.assert(property, { seed: 3, numRuns: 500 });
  });
});
