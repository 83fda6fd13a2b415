// Stands in for Postgres at almost no cost. It passes each distinct request to the real server once, and from then
// on answers it with the recorded bytes. That suits only requests whose answers depend on no earlier request.
import { connect, createServer } from 'node:net';

const { port, serverPort } = JSON.parse(process.argv[2]);
const [QUERY, SYNC, READY] = Buffer.from('QSZ');
const PROTOCOL_MAJOR = 3;

/** Returns the length up to the end of the first whole message of one of these types, or 0 if there is none yet. */
function lengthThrough(bytes, types) {
  for (let at = 0; at + 5 <= bytes.length;) {
    const end = at + 1 + bytes.readUInt32BE(at + 1);
    if (end <= bytes.length && types.includes(bytes[at])) return end;
    at = end;
  }
  return 0;
}

function startupLength(bytes) {
  return bytes.length >= 4 && bytes.length >= bytes.readUInt32BE() ? bytes.readUInt32BE() : 0;
}

function remember(map, bytes, make) {
  const key = bytes.latin1Slice();
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

/** Opens a real backend, and returns a function that gives a promise of its first answer to a request. */
function openRecording() {
  const answers = new Map();
  const waiting = [];
  let unread = Buffer.alloc(0);
  const backend = connect({ host: '127.0.0.1', port: serverPort, noDelay: true });
  backend.on('close', () => process.exit(1));
  backend.on('data', (chunk) => {
    unread = Buffer.concat([unread, chunk]);
    for (let length; (length = lengthThrough(unread, [READY])); unread = unread.subarray(length)) {
      waiting.shift()(unread.subarray(0, length));
    }
  });
  return (request) =>
    remember(answers, request, () => {
      backend.write(request);
      return new Promise((resolve) => waiting.push(resolve));
    });
}

/** Clients with the same startup message share a recording, so that all its answers name the same backend. */
const recordings = new Map();

createServer({ noDelay: true }, (client) => {
  let answerTo;
  let unread = Buffer.alloc(0);
  let written = Promise.resolve();
  const nextLength = () => (answerTo ? lengthThrough(unread, [QUERY, SYNC]) : startupLength(unread));
  client.on('error', () => client.destroy());
  client.on('data', (chunk) => {
    unread = Buffer.concat([unread, chunk]);
    for (let length; (length = nextLength()); unread = unread.subarray(length)) {
      const request = unread.subarray(0, length);
      // A cancel request, or one for TLS, is not a login.
      if (!answerTo && request.readUInt16BE(4) !== PROTOCOL_MAJOR) return void client.destroy();
      answerTo ??= remember(recordings, request, openRecording);
      const answer = answerTo(request);
      written = written.then(async () => client.write(await answer));
    }
  });
}).listen(port, '127.0.0.1');
