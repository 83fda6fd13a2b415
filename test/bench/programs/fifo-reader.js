// Reads a log from a FIFO at some pace, counting lines. A message makes it read freely and send its counts.
import { constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';

const [path, pace] = process.argv.slice(2);
const NEWLINE = 10;
const GAP_KEY = Buffer.from('"dropped":');
const BYTES_PER_MS = (1024 * 1024) / 1000;

const counts = { lines: 0, gapLines: 0, inGaps: 0 };
let free = false;
const freed = new Promise((resolve) => process.once('message', resolve)).then(() => (free = true));

/** What to wait for after so many bytes. Pauses fall on the clock's odd seconds, so others can tell when. */
const WAITS = {
  healthy: () => undefined,
  stuck: () => freed,
  slow: (bytes) => delay(bytes / BYTES_PER_MS),
  pausing: () => (Date.now() % 2000 >= 1000 ? delay(1000 - (Date.now() % 1000)) : undefined),
};

function count(lines) {
  for (let at = lines.indexOf(NEWLINE); at >= 0; at = lines.indexOf(NEWLINE, at + 1)) counts.lines++;
  for (let at = lines.indexOf(GAP_KEY); at >= 0; at = lines.indexOf(GAP_KEY, at + 1)) {
    counts.gapLines++;
    counts.inGaps += parseInt(lines.latin1Slice(at + GAP_KEY.length, lines.indexOf(NEWLINE, at)));
  }
}

// Open for writing too, so that there is no end of file before the writer comes.
const fd = openSync(path, constants.O_RDWR | constants.O_NONBLOCK);
process.on('message', () => process.send(counts));
process.on('disconnect', () => process.exit());
process.send('ready');

await WAITS[pace](0);
let unfinished = Buffer.alloc(0);
for await (const chunk of new Socket({ fd, writable: false })) {
  const bytes = Buffer.concat([unfinished, chunk]);
  const end = bytes.lastIndexOf(NEWLINE) + 1;
  count(bytes.subarray(0, end));
  unfinished = bytes.subarray(end);
  if (!free) await WAITS[pace](chunk.length);
}
