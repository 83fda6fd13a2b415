// The one place where the parts are wired together.
import type { Logger } from 'pino';
import type { Config } from './config/types.js';
import { Gateway } from './gateway/gateway.js';
import { exposeNoticeMetrics } from './gateway/notice-metrics.js';
import { startHttpServer } from './http/server.js';
import { NoticePipeline } from './notices/pipeline.js';
import { createServiceLog } from './telemetry/log.js';
import { Metrics } from './telemetry/metrics.js';

/** What is left of the drain may be nothing, yet the last answers still need a moment to be read. */
const LAST_ANSWERS_MS = 1000;
const LOG_FLUSH_MS = 500;

export interface Service {
  url: string;
  log: Logger;
  gateway: Gateway;
  /** Lets running work finish within `drainMs`, cancels the rest, and flushes the notices. */
  close(drainMs?: number): Promise<void>;
}

export async function startService(config: Config): Promise<Service> {
  const serviceLog = createServiceLog(config.log.level);
  const { log } = serviceLog;
  const pipeline = await NoticePipeline.start(config.notices, log);
  try {
    const gateway = new Gateway(config, pipeline);
    const metrics = new Metrics();
    exposeNoticeMetrics(metrics, pipeline);
    metrics.expose(
      () => serviceLog.dropped(),
      [
        {
          name: 'pgfan_log_dropped_total',
          help: "Lines of pgfan's own log that stderr was too slow for.",
          read: (count) => count,
        },
      ],
    );
    const server = await startHttpServer(gateway, metrics, log);
    log.info({ url: server.url, connections: config.connections.length }, `listening on ${server.url}`);

    const close = async (drainMs: number = config.limits.drainMs): Promise<void> => {
      const drainEndsAt = performance.now() + drainMs;
      await gateway.close(drainMs);
      await Promise.all([
        server.close(Math.max(drainEndsAt - performance.now(), LAST_ANSWERS_MS)),
        pipeline.close(),
      ]);
      log.info('stopped');
      await serviceLog.flush(LOG_FLUSH_MS);
    };
    let closed: Promise<void> | undefined;
    return { url: server.url, log, gateway, close: (drainMs) => (closed ??= close(drainMs)) };
  } catch (error) {
    await pipeline.close();
    throw error;
  }
}
