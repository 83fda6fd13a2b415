// The one place where the parts are wired together.
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { exposureOnReload } from './config/auth.js';
import { readDoorCredentials } from './config/credentials.js';
import type { Config } from './config/types.js';
import { OwnDoors, type Doors, type Ports } from './doors.js';
import { messageOf, SetupError } from './errors.js';
import { exposeGatewayMetrics } from './gateway/gateway-metrics.js';
import { Gateway, type GatewayRole } from './gateway/gateway.js';
import { exposeNoticeMetrics } from './gateway/notice-metrics.js';
import type { Reload } from './listener/admin/service.js';
import { WireMetrics } from './listener/wire-metrics.js';
import { NoticePipeline } from './notices/pipeline.js';
import { DescriptorMonitor } from './pool/descriptor-monitor.js';
import { exposeListenOverflows, warnIfBacklogIsCapped } from './telemetry/listen-queue.js';
import { createServiceLog } from './telemetry/log.js';
import { Metrics } from './telemetry/metrics.js';
import { exposeProcessMetrics } from './telemetry/process-metrics.js';

/** What is left of the drain may be nothing, yet the last answers still need a moment to be read. */
const LAST_ANSWERS_MS = 1000;

const FIXED_AT_START = [
  'instance',
  'console',
  'processes',
  'http',
  'notices',
  'limits',
  'jobs',
  'journal',
  'wire',
] as const;

export interface Service {
  url: string;
  /** Of the Postgres protocol listener, if there is one. */
  wirePort: number | undefined;
  accept: Doors['accept'];
  log: Logger;
  gateway: Gateway;
  pipeline: NoticePipeline;
  /**
   * Takes on connections, servers, tokens, schedules and the log level, or throws a SetupError with nothing changed.
   * It resolves when every process has them, to the changed keys that need a restart.
   */
  reload(config: Config): Promise<string[]>;
  /** Logs why a reload changed nothing, and shows that in the metrics until one succeeds. */
  reportFailedReload(error: unknown): void;
  /** Ends the drain early. */
  cancelAll(): void;
  /** Lets running work finish within `drainMs`, cancels the rest, and flushes the notices. */
  close(drainMs?: number): Promise<void>;
}

export interface ServiceOptions {
  /** If false, it opens no port, and is reached through `accept` alone. */
  listen?: boolean;
  /** Serves the admin database's RELOAD. */
  reloadSettings?: Reload;
}

export async function startService(
  config: Config,
  { listen = true, reloadSettings }: ServiceOptions = {},
): Promise<Service> {
  const serviceLog = createServiceLog(config.log.level);
  const { log } = serviceLog;
  const pipeline = await NoticePipeline.start(config.notices, log).catch(async (error: unknown) => {
    await serviceLog.close();
    throw error;
  });
  const metrics = new Metrics();
  let isReloadFailing = false;
  const stopSampling = exposeProcessMetrics(metrics, () => ({
    droppedLogLines: serviceLog.dropped(),
    descriptorShortages: descriptors?.shortages ?? 0,
    isReloadFailing,
  }));
  let gateway: Gateway | undefined;
  let doors: Doors = new OwnDoors(listen);
  let ports: Ports | undefined;
  let descriptors: DescriptorMonitor | undefined;

  const stop = async (drainMs: number): Promise<void> => {
    const drainEndsAt = performance.now() + drainMs;
    doors.beginDrain(drainMs);
    // Jobs may come back through the listener with dblink, and a long one must not cause an outage for its clients.
    await gateway?.close(drainMs, () =>
      doors.drain(Math.max(drainEndsAt - performance.now(), Math.min(drainMs, LAST_ANSWERS_MS))),
    );
    await Promise.all([
      doors.close(Math.max(drainEndsAt - performance.now(), LAST_ANSWERS_MS)),
      pipeline.close(),
    ]);
    await gateway?.jobs.close();
    stopSampling();
    descriptors?.stop();
    if (ports) log.info('stopped');
    await serviceLog.close();
  };

  try {
    let role: GatewayRole = { isReplica: listen };
    if (listen && config.processes > 1) {
      const { Primary } = await import('./processes/primary.js');
      const primary = (doors = new Primary(pipeline, serviceLog));
      role = primary.role;
    }
    gateway = new Gateway(config, pipeline, log, role);
    // A command that runs in process reaches the journal only if it has a use for it.
    if (listen) await gateway.journal?.replica.start();
    exposeNoticeMetrics(metrics, pipeline);
    exposeGatewayMetrics(metrics, gateway);
    exposeListenOverflows(metrics);
    descriptors = new DescriptorMonitor(gateway.servers.registry.connectionLimits.descriptors, log);
    const wireMetrics = new WireMetrics(metrics);
    const parts = { gateway, tail: pipeline, metrics, wireMetrics, clientLimit: descriptors, reloadSettings };
    ports = await doors.open(
      config,
      readDoorCredentials(listen ? config : { ...config, wire: undefined }),
      parts,
    );
  } catch (error) {
    await stop(0);
    throw error;
  }
  const url = ports.http === undefined ? '' : urlOf(config.http, ports.http);
  const wirePort = ports.wire;
  if (listen) {
    gateway.scheduler.start();
    log.info({ url, wirePort, connections: config.connections.length }, `listening on ${url}`);
    warnIfBacklogIsCapped(log, 'http.backlog', config.http.backlog);
    if (config.wire) warnIfBacklogIsCapped(log, 'wire.backlog', config.wire.backlog);
  }

  const reload = reloader(gateway, doors);
  let stopped: Promise<void> | undefined;
  return {
    url,
    wirePort,
    accept: doors.accept,
    log,
    gateway,
    pipeline,
    reload(newConfig) {
      const reloaded = reload(newConfig);
      isReloadFailing = false;
      return reloaded;
    },
    reportFailedReload(error) {
      isReloadFailing = true;
      log.error(
        { cause: messageOf(error) },
        'the settings were not reloaded, and the old ones stay in force',
      );
    },
    cancelAll() {
      doors.cancelAll();
      gateway.cancelAll();
    },
    close: (drainMs = config.limits.drainMs) => (stopped ??= stop(drainMs)),
  };
}

function urlOf({ host, tls }: Config['http'], port: number): string {
  return `${tls ? 'https' : 'http'}://${host.includes(':') ? `[${host}]` : host}:${port}`;
}

function reloader(gateway: Gateway, doors: Doors): Service['reload'] {
  return (config) => {
    const { config: running, log } = gateway;
    const exposure = exposureOnReload(running, config.auth);
    if (exposure) throw new SetupError(exposure);
    const credentials = readDoorCredentials(running);
    if (running.wire && config.wire?.auth !== running.wire.auth) {
      throw new SetupError(
        'wire.auth decides what wire.users means, so changing it or removing the listener needs a restart',
      );
    }
    if (running.wire?.users.length && config.wire?.users.length === 0)
      throw new SetupError(
        'wire.users: with none left, any name could use every target; that needs a restart',
      );

    gateway.reconfigure(config);
    const reconfiguring = doors.reconfigure(config, credentials);
    log.level = config.log.level;
    return Promise.resolve(reconfiguring).then(() => {
      log.info(
        { connections: config.connections.length, tokens: config.auth.tokens.length },
        'settings reloaded',
      );
      const settings = keysNeedingRestart(config, running);
      if (settings.length > 0) log.warn({ settings }, 'these settings have changed, but need a restart');
      return settings;
    });
  };
}

function keysNeedingRestart(config: Config, running: Config): string[] {
  const fixedPart = (of: Config, key: (typeof FIXED_AT_START)[number]): unknown =>
    key === 'wire' ? of.wire && { ...of.wire, users: [] } : of[key];
  return FIXED_AT_START.filter((key) => !isDeepStrictEqual(fixedPart(config, key), fixedPart(running, key)));
}
