// The least that a pooler on Node's sockets can do: it checks no login, reads no SQL, and takes each read for
// one whole message. That is just enough for `pgbench -S`.
import { connect, createServer } from 'node:net';
import { createSecureContext, TLSSocket } from 'node:tls';

const { port, serverPort, poolSize, tls } = JSON.parse(process.argv[2]);

const PROTOCOL_3 = 196_608;
const TLS_REQUEST_BYTES = 8;
const [READY, TERMINATE] = Buffer.from('ZX');
const READY_BYTES = 6;

const secureContext = createSecureContext(tls);
const readBuffer = Buffer.allocUnsafeSlow(65_536);
const idle = [];
const waiting = [];
/** What the server said at a login, which every client is told. */
let loginResponse;

function startupPacket() {
  const packet = Buffer.from('........user\0postgres\0\0');
  packet.writeInt32BE(packet.length, 0);
  packet.writeInt32BE(PROTOCOL_3, 4);
  return packet;
}

function openBackend(onReady) {
  const backend = { client: undefined };
  let greeting = Buffer.alloc(0);
  function receive(length) {
    const bytes = Buffer.from(readBuffer.subarray(0, length));
    if (backend.client) backend.client.write(bytes);
    else greeting = Buffer.concat([greeting, bytes]);
    if (bytes[length - READY_BYTES] !== READY) return;
    loginResponse ??= greeting;
    if (!backend.client) onReady();
    if (waiting.length > 0) run(backend, ...waiting.shift());
    else idle.push(backend);
  }
  const onread = { buffer: readBuffer, callback: receive };
  backend.socket = connect({ host: '127.0.0.1', port: serverPort, noDelay: true, onread });
  backend.socket.write(startupPacket());
}

function run(backend, client, query) {
  backend.client = client;
  backend.socket.write(query);
}

function greet(client) {
  client.on('error', () => client.destroy());
  client.once('data', (startup) => {
    if (startup.length === TLS_REQUEST_BYTES) {
      client.write('S');
      return greet(new TLSSocket(client, { isServer: true, secureContext }));
    }
    client.write(loginResponse);
    client.on('data', (query) => {
      if (query[0] === TERMINATE) return;
      if (idle.length > 0) run(idle.pop(), client, query);
      else waiting.push([client, query]);
    });
  });
}

await Promise.all(Array.from({ length: poolSize }, () => new Promise(openBackend)));
createServer({ noDelay: true }, greet).listen({ host: '127.0.0.1', port, backlog: 4096 });
