// Reads answers of gigabytes cheaply, since the reader shares its cores with pgfan.
import assert from 'node:assert/strict';
import type { IncomingMessage } from 'node:http';

const NEWLINE = 10;
/** The types of event differ in their first two letters, but for some that are handled alike. */
const TYPE_OFFSET = '{"type":"'.length;
const [ROW, NOTICE, RESULT, END] = ['ro', 'no', 're', 'en'].map((type) => Buffer.from(type).readUInt16BE());

/** Calls `onLine` with each line's place in a buffer. */
export async function readLines(
  response: IncomingMessage,
  onLine: (bytes: Buffer, start: number, end: number) => void,
) {
  assert.equal(response.statusCode, 200);
  let unfinished: Buffer[] = [];
  for await (const chunk of response as AsyncIterable<Buffer>) {
    let start = 0;
    for (let end; (end = chunk.indexOf(NEWLINE, start)) >= 0; start = end + 1) {
      if (unfinished.length === 0) {
        onLine(chunk, start, end);
        continue;
      }
      const line = Buffer.concat([...unfinished, chunk.subarray(0, end)]);
      unfinished = [];
      onLine(line, 0, line.length);
    }
    if (start < chunk.length) unfinished.push(chunk.subarray(start));
  }
}

/** Counts a stream's rows and notices, and parses only its results and its end. */
export async function summarizeStream(response: IncomingMessage) {
  const summary = { rows: 0, rowBytes: 0, notices: 0, results: [] as any[], end: undefined as any };
  await readLines(response, (bytes, start, end) => {
    const type = bytes.readUInt16BE(start + TYPE_OFFSET);
    if (type === ROW) {
      summary.rows++;
      summary.rowBytes += end - start;
    } else if (type === NOTICE) summary.notices++;
    else if (type === END) summary.end = JSON.parse(bytes.toString('utf8', start, end));
    else if (type === RESULT) {
      const { earlier = [], ...result } = JSON.parse(bytes.toString('utf8', start, end));
      summary.results.push({ ...result, statements: earlier.length + 1 });
    }
  });
  assert(summary.end, 'the stream has no end');
  return summary;
}
