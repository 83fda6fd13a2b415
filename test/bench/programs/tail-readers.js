// Follows the notice log on many connections, and counts lines without parsing them. A message makes it send its counts.
import { connect } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';

const { port, token, count, raised } = JSON.parse(process.argv[2]);
const SILENCE_MS = 10_000;
const NEWLINE = 10;
/** A search for the key alone is slow, since its first character, the quote, is common. */
const GAP_KEY = Buffer.from('pped":');

const buffer = Buffer.allocUnsafeSlow(1024 * 1024);
let lastReadAt = 0;

class TailReader {
  notices = 0;
  inGaps = 0;
  #unfinishedLine = Buffer.alloc(0);

  add(bytes) {
    const [first, end] = [bytes.indexOf(NEWLINE) + 1, bytes.lastIndexOf(NEWLINE) + 1];
    if (first === 0) return void (this.#unfinishedLine = Buffer.concat([this.#unfinishedLine, bytes]));
    this.#addLines(Buffer.concat([this.#unfinishedLine, bytes.subarray(0, first)]));
    this.#addLines(bytes.subarray(first, end));
    this.#unfinishedLine = Buffer.from(bytes.subarray(end));
  }

  #addLines(lines) {
    for (let at = lines.indexOf(NEWLINE); at >= 0; at = lines.indexOf(NEWLINE, at + 1)) this.notices++;
    for (let at = lines.indexOf(GAP_KEY); at >= 0; at = lines.indexOf(GAP_KEY, at + 1)) {
      this.notices--;
      this.inGaps += parseInt(lines.latin1Slice(at + GAP_KEY.length, lines.indexOf(NEWLINE, at)));
    }
  }
}

/** HTTP/1.0 gets the lines without chunk headers between them. */
function follow() {
  return new Promise((resolve) => {
    let reader;
    const callback = (length) => {
      lastReadAt = performance.now();
      if (reader) return void reader.add(buffer.subarray(0, length));
      const head = buffer.latin1Slice(0, length);
      if (!/^HTTP\S+ 200 .*\r\n\r\n$/s.test(head)) throw new Error(`the tail was answered with ${head}`);
      resolve((reader = new TailReader()));
    };
    connect({ host: '127.0.0.1', port, onread: { buffer, callback } }).write(
      `GET /v1/notices HTTP/1.0\r\nHost: 127.0.0.1:${port}\r\nAuthorization: Bearer ${token}\r\n\r\n`,
    );
  });
}

const readers = await Promise.all(Array.from({ length: count }, follow));
process.on('disconnect', () => process.exit());
process.on('message', async () => {
  lastReadAt = performance.now();
  const isBehind = ({ notices, inGaps }) => notices + inGaps < raised;
  while (readers.some(isBehind) && performance.now() - lastReadAt < SILENCE_MS) await delay(10);
  process.send(readers);
});
process.send('ready');
