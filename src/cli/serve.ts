import { isOutOfDescriptors, openFileLimit, tooFewDescriptors } from '../telemetry/open-files.js';
import type { ServeOptions } from './run-service.js';

export type { ServeOptions };

/** Under a lower limit the service could not run, and Node may report its modules as missing. */
const LEAST_LIMIT = 80;

/** Node opens all the modules of one import at once. Under a lower limit, they are imported a part at a time. */
const LIMIT_FOR_ONE_IMPORT = 1024;

/** Resolves when the service has stopped. */
export async function serve(connections: string[], options: ServeOptions): Promise<void> {
  const limit = openFileLimit() ?? Infinity;
  if (limit < LEAST_LIMIT) throw tooFewDescriptors();
  try {
    if (limit < LIMIT_FOR_ONE_IMPORT) await importInParts();
    await (await import('./run-service.js')).runService(connections, options);
  } catch (error) {
    throw isOutOfDescriptors(error) ? tooFewDescriptors() : error;
  }
}

async function importInParts(): Promise<void> {
  await import('../config/load.js');
  await import('../pool/pool.js');
  await import('../gateway/gateway.js');
  await import('../listener/listener.js');
  await import('../http/server.js');
}
