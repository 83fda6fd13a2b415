import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import { freePort } from '../../src/local-postgres/free-port.js';
import { isListening } from './leftovers.js';

test.runIf(process.platform === 'linux')(
  'a free port is in TIME_WAIT, and a server can take it',
  async () => {
    const port = await freePort();
    const hex = port.toString(16).toUpperCase().padStart(4, '0');
    const timeWait = new RegExp(`: 0100007F:${hex} \\S+ 06 `);
    await expect
      .poll(() => timeWait.test(readFileSync('/proc/net/tcp', 'utf8')), { timeout: 15_000 })
      .toBe(true);
    expect(await isListening(port)).toBe(false);

    const server = createServer().listen(port, '127.0.0.1');
    await once(server, 'listening');
    server.close();
  },
);
