import { startService, type Service } from '../app.js';
import { loadConfig } from '../config/load.js';
import type { Config } from '../config/types.js';
import { parseConninfo } from '../conninfo/conninfo.js';
import { messageOf } from '../errors.js';

export interface ServeOptions {
  config?: string;
  host?: string;
  port?: string;
  logLevel?: string;
}

/** Resolves when the service has stopped. */
export async function serve(connections: string[], options: ServeOptions): Promise<void> {
  const load = (): Config =>
    loadConfig({
      file: options.config || undefined,
      connections,
      flags: { 'http.host': options.host, 'http.port': options.port, 'log.level': options.logLevel },
      checkDsn: (dsn) => void parseConninfo(dsn),
    });
  const starting = startService(load());
  const stopSignal = new Promise<string>((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve));
  process.on(
    'SIGHUP',
    () =>
      void starting.then(
        (service) => reload(service, load),
        () => undefined,
      ),
  );
  const service = await starting;

  service.log.info({ signal: await stopSignal }, 'draining; a second signal cancels what is running');
  const cancelAll = (): void => service.cancelAll();
  process.on('SIGTERM', cancelAll).on('SIGINT', cancelAll);
  await service.close();
}

function reload(service: Service, load: () => Config): void {
  const { gateway, log } = service;
  gateway.pipeline.reopen();
  if (gateway.dispatcher.closing) return;
  try {
    service.reload(load());
  } catch (error) {
    log.error({ cause: messageOf(error) }, 'the settings were not reloaded, and the old ones stay in force');
  }
}
