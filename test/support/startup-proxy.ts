// A stand-in for the proxies of hosted Postgres: it drops or refuses startup parameters, and passes all else on.
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';
import { frames, int32 } from './scripted-backend.js';

const PROTOCOL_3 = 196608;
const SSL_REQUEST = 80877103;

export interface StartupRule {
  /** The parameters that are passed on. Without it, all are. */
  forwards?: string[];
  /** A login with this parameter is refused, in the words of RDS Proxy. */
  refuses?: string;
}

/** It lasts for the current test. */
export async function startStartupProxy(upstream: { host: string; port: number }, rule: StartupRule) {
  const sockets = new Set<Socket>();
  const track = (socket: Socket) => (sockets.add(socket), socket.on('error', () => {}));

  function greet(client: Socket, packet: Buffer) {
    if (packet.readInt32BE(4) === SSL_REQUEST) {
      client.once('data', (next) => greet(client, next)).write('N');
      return;
    }
    if (packet.readInt32BE(4) === PROTOCOL_3) {
      const words = packet.toString('utf8', 8, packet.length - 2).split('\0');
      const pairs = words.flatMap((name, index) => (index % 2 ? [] : [[name, words[index + 1]]]));
      if (pairs.some(([name]) => name === rule.refuses)) {
        const message = "Feature not supported: RDS Proxy currently doesn't support command-line options.";
        return void client.end(frames.error('0A000', message, 'FATAL'));
      }
      const kept = pairs.filter(([name]) => rule.forwards?.includes(name) ?? true);
      const body = Buffer.from(`${kept.flat().join('\0')}\0\0`);
      packet = Buffer.concat([int32(body.length + 8), int32(PROTOCOL_3), body]);
    }
    const server = track(connect({ ...upstream, noDelay: true }));
    server.write(packet);
    client.pipe(server).pipe(client);
    client.on('close', () => server.end());
    server.on('close', () => client.end());
  }

  const listener = createServer({ noDelay: true }, (client) =>
    track(client).once('data', (packet) => greet(client, packet)),
  );
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    listener.close();
    for (const socket of sockets) socket.destroy();
  });
  const { port } = listener.address() as AddressInfo;
  return { dsn: (database: string) => `postgres://postgres@127.0.0.1:${port}/${database}` };
}
