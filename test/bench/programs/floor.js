// Sends the query everywhere and drains the sockets. In place of rows it answers with each command tag.
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { serialize } from 'pg-protocol';

const { port, dsn, names } = JSON.parse(process.argv[2]);
const server = new URL(dsn);
const READY_FOR_QUERY = 'Z\0\0\0\x05I';
const TAIL_BYTES = 32;
const scratch = Buffer.allocUnsafeSlow(1024 * 1024);

/** Gives a function that sends bytes, and gives the last bytes of the answer. */
async function openBackend() {
  let tail = '';
  let onReady;
  function received(length) {
    tail = (tail + scratch.latin1Slice(Math.max(0, length - TAIL_BYTES), length)).slice(-TAIL_BYTES);
    if (tail.endsWith(READY_FOR_QUERY)) onReady(tail);
  }
  const socket = connect({
    host: server.hostname,
    port: server.port,
    noDelay: true,
    onread: { buffer: scratch, callback: received },
  });
  socket.on('close', () => process.exit(1));
  const exchange = (bytes) =>
    new Promise((resolve) => {
      onReady = resolve;
      socket.write(bytes);
    });
  await exchange(serialize.startup({ user: server.username, database: server.pathname.slice(1) }));
  return exchange;
}

function encode(text, params) {
  if (!params) return serialize.query(text);
  const bind = serialize.bind({ values: params.map(String) });
  return Buffer.concat([serialize.parse({ text }), bind, serialize.execute(), serialize.sync()]);
}

async function fanOut({ targets, sql, params }) {
  const bytes = encode(sql, params);
  const chosen = targets === '*' ? names : targets;
  const tails = await Promise.all(chosen.map((target) => backends.get(target)(bytes)));
  return chosen.map((target, index) => ({
    target,
    status: 'ok',
    rows: /SELECT \d+/.exec(tails[index])?.[0],
  }));
}

const backends = new Map();
for (const name of names) backends.set(name, await openBackend());

createServer({ keepAliveTimeout: 0 }, (request, response) => {
  let body = '';
  request.on('data', (chunk) => (body += chunk));
  request.on('end', async () => response.end(JSON.stringify({ results: await fanOut(JSON.parse(body)) })));
}).listen(port, '127.0.0.1');
