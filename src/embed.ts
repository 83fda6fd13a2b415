// pgfan inside another program: the service itself, reached through memory in place of a port.
// The service is imported on the call, so that a program that wants only the client never loads it.
import { clientOver } from './client/methods.js';
import { NodeSender } from './client/node-sender.js';
import { memoryTransport } from './client/memory.js';
import type { Gateway, GatewaySettings } from './client/types.js';
import type { Config } from './config/types.js';

const LAST_ANSWERS_MS = 1000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Resolves after discovery's first attempt. Throws an error with a line for each mistake in `settings`. */
export async function createGateway(settings: GatewaySettings): Promise<Gateway> {
  const { loadConfig } = await import('./config/load.js');
  const { parseConninfo } = await import('./conninfo/conninfo.js');
  const { markAsEmbedded } = await import('./telemetry/threads.js');
  markAsEmbedded();
  const checkDsn = (dsn: string): void => void parseConninfo(dsn);
  return embed(loadConfig({ document: settings, env: {}, ignore: ['http', 'auth', 'schedules'], checkDsn }));
}

/** `http`, `auth` and `schedules` have no effect: there is no port, the caller is an admin, and only a service fires schedules. */
export async function embed(config: Config): Promise<Gateway> {
  const { startService } = await import('./app.js');
  const service = await startService(
    {
      ...config,
      http: { ...config.http, host: 'localhost', tls: undefined },
      auth: { tokens: [], allowAnonymous: false },
      schedules: [],
    },
    { listen: false },
  );
  // With no listening socket, only this timer keeps Node from exiting during a call that waits.
  const keepAlive = setInterval(() => undefined, LONGEST_TIMER_MS);
  await service.gateway.fleet.whenReady();

  const transport = memoryTransport(service.accept);
  return {
    ...clientOver(new NodeSender(transport)),
    async close({ drainMs } = {}) {
      try {
        await service.close(drainMs);
        await transport.close(LAST_ANSWERS_MS);
      } finally {
        clearInterval(keepAlive);
      }
    },
  };
}
