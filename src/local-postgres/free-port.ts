import { once } from 'node:events';
import { connect, createServer, type AddressInfo } from 'node:net';

const HOST = '127.0.0.1';

/**
 * A loopback port that was free a moment ago. On Linux it is left in TIME_WAIT: for a minute the kernel picks it for
 * no other socket, while a server that names it can listen there.
 */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  try {
    if (process.platform === 'linux') {
      // The end that closes first gets the TIME_WAIT.
      server.on('connection', (socket) => socket.destroy());
      await once(connect(port, HOST).resume(), 'close');
    }
  } finally {
    await once(server.close(), 'close');
  }
  return port;
}
