import { setFlagsFromString } from 'node:v8';
import type { SettingsTask } from '../../workers/settings.js';
import { startService, type Service } from '../app.js';
import { loadConfig } from '../config/load.js';
import { parseConninfo } from '../conninfo/conninfo.js';
import { checkRequest } from '../http/check-request.js';
import { loadConfigOnThread } from './settings-thread.js';

export interface ServeOptions {
  config?: string;
  host?: string;
  port?: string;
  logLevel?: string;
}

/**
 * V8 counts new buffers against the heap's next full collection. With a small heap it may set that limit so low that every
 * few large answers cause one. This fixes the heap's growth at the factor that V8 itself chooses when it is busy.
 */
const HEAP_GROWTH_FLAG = '--heap-growing-percent=300';

/** Resolves when the service has stopped. */
export async function runService(connections: string[], options: ServeOptions): Promise<void> {
  setFlagsFromString(HEAP_GROWTH_FLAG);
  const sources: SettingsTask = {
    file: options.config || undefined,
    connections,
    flags: { 'http.host': options.host, 'http.port': options.port, 'log.level': options.logLevel },
  };
  const starting = startService(
    loadConfig({ ...sources, checkDsn: (dsn) => void parseConninfo(dsn), checkRequest }),
  );
  const stopSignal = new Promise<string>((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve));
  const stopping = new AbortController();
  const reloading = starting.then(
    (service) => reloaderOf(service, sources, stopping.signal),
    () => undefined,
  );
  process.on('SIGHUP', () => void reloading.then((reload) => reload?.()));
  const service = await starting;

  service.log.info({ signal: await stopSignal }, 'draining; a second signal cancels what is running');
  stopping.abort();
  const cancelAll = (): void => service.cancelAll();
  process.on('SIGTERM', cancelAll).on('SIGINT', cancelAll);
  await service.close();
}

/** One reload runs at a time. All the signals that come meanwhile make one more, which reads the file again. */
function reloaderOf(service: Service, sources: SettingsTask, stopping: AbortSignal): () => Promise<void> {
  let isWanted = false;
  let isRunning = false;
  return async () => {
    service.gateway.pipeline.reopen();
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted && !stopping.aborted) {
      isWanted = false;
      await reload(service, sources, stopping);
    }
    isRunning = false;
  };
}

async function reload(service: Service, sources: SettingsTask, stopping: AbortSignal): Promise<void> {
  try {
    const { config, definitions } = await loadConfigOnThread(sources, stopping);
    await service.gateway.fleet.whenStaged(definitions, () => {
      if (!stopping.aborted) service.reload(config);
    });
  } catch (error) {
    if (!stopping.aborted) service.reportFailedReload(error);
  }
}
