import type { SettingsTask } from '../../workers/settings.js';
import { startService, type Service } from '../app.js';
import { loadConfig } from '../config/load.js';
import { parseConninfo } from '../conninfo/conninfo.js';
import { checkRequest } from '../http/check-request.js';
import type { Reload } from '../listener/admin/service.js';
import { tuneHeapGrowth } from '../telemetry/heap-growth.js';
import { loadConfigOnThread } from './settings-thread.js';

export interface ServeOptions {
  config?: string;
  host?: string;
  port?: string;
  processes?: string;
  logLevel?: string;
}

/** Resolves when the service has stopped. */
export async function runService(connections: string[], options: ServeOptions): Promise<void> {
  tuneHeapGrowth();
  const sources: SettingsTask = {
    file: options.config || undefined,
    connections,
    flags: {
      'http.host': options.host,
      'http.port': options.port,
      processes: options.processes,
      'log.level': options.logLevel,
    },
  };
  const reloadSettings: Reload = async () => (await reloading)?.() ?? [];
  const starting = startService(
    loadConfig({ ...sources, checkDsn: (dsn) => void parseConninfo(dsn), checkRequest }),
    { reloadSettings },
  );
  const stopSignal = new Promise<string>((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve));
  const stopping = new AbortController();
  const reloading = starting.then(
    (service) => reloaderOf(service, sources, stopping.signal),
    () => undefined,
  );
  process.on('SIGHUP', () => void reloadSettings().catch(() => undefined));
  const service = await starting;

  service.log.info({ signal: await stopSignal }, 'draining; a second signal cancels what is running');
  stopping.abort();
  const cancelAll = (): void => service.cancelAll();
  process.on('SIGTERM', cancelAll).on('SIGINT', cancelAll);
  await service.close();
}

/** One reload runs at a time. All who ask meanwhile share one more, which reads the file again. */
function reloaderOf(service: Service, sources: SettingsTask, stopping: AbortSignal): Reload {
  let latest: Promise<unknown> = Promise.resolve();
  let queued: Promise<string[]> | undefined;
  return () => {
    service.pipeline.reopen();
    if (queued) return queued;
    queued = latest.then(() => {
      queued = undefined;
      return reload(service, sources, stopping);
    });
    latest = queued.catch(() => undefined);
    return queued;
  };
}

async function reload(service: Service, sources: SettingsTask, stopping: AbortSignal): Promise<string[]> {
  try {
    stopping.throwIfAborted();
    const { config, definitions } = await loadConfigOnThread(sources, stopping);
    return await service.gateway.fleet.whenStaged(definitions, () => {
      stopping.throwIfAborted();
      return service.reload(config);
    });
  } catch (error) {
    if (stopping.aborted) throw new Error('pgfan is shutting down', { cause: error });
    service.reportFailedReload(error);
    throw error;
  }
}
