// Asks for /healthz again and again. A message makes it send its findings.
// It does nothing else and uses a bare socket, since on busy cores its own work would count as pgfan's delay.
import { connect } from 'node:net';
import { repeat } from './repeat.js';

const { port } = JSON.parse(process.argv[2]);
const REQUEST = `GET /healthz HTTP/1.1\r\nHost: 127.0.0.1:${port}\r\n\r\n`;
const PAUSE_MS = 20;
const TIMEOUT_MS = 10_000;

let socket;
let waiting;

function open() {
  let text = '';
  let cause = new Error('the connection closed');
  const opened = connect({ host: '127.0.0.1', port, noDelay: true, timeout: TIMEOUT_MS });
  opened.setEncoding('latin1').on('data', (piece) => {
    text += piece;
    const [head, body] = text.split('\r\n\r\n');
    if (body === undefined || body.length < Number(/^content-length: *(\d+)/im.exec(head)?.[1])) return;
    if (head.startsWith('HTTP/1.1 200')) waiting.resolve();
    else waiting.reject(new Error(text));
    text = '';
  });
  opened.on('timeout', () => opened.destroy(new Error(`no answer within ${TIMEOUT_MS} ms`)));
  opened.on('error', (error) => (cause = error));
  return opened.on('close', () => {
    socket = undefined;
    waiting.reject(cause);
  });
}

function check() {
  return new Promise((resolve, reject) => {
    waiting = { resolve, reject };
    (socket ??= open()).write(REQUEST);
  });
}

await check();
process.on('disconnect', () => process.exit());
let stopping = false;
process.once('message', () => (stopping = true));
process.send('ready');
process.send(await repeat(check, PAUSE_MS, () => stopping));
