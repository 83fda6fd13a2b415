// The piscina task of one sink, which runs until the pipeline closes.
import { SetupError } from '../src/errors.js';
import { settlesWithin } from '../src/notices/timing.js';
import type { SinkTask } from '../src/notices/worker-protocol.js';
import { WriteLock } from '../src/telemetry/write-lock.js';
import { DeliveryLoop } from './delivery/delivery-loop.js';
import type { SinkDestination } from './destinations/destination.js';
import { FileDestination, StdoutDestination } from './destinations/file.js';
import { postToSupervisor } from './supervisor-port.js';

/** How long the service's start waits to learn whether a sink can ever work. */
const START_MS = { stdout: 1000, file: 1000, postgres: 1000, transport: 5000 };

export default async function runSink(task: SinkTask): Promise<void> {
  const delivery = new DeliveryLoop(task, await createDestination(task));
  // Only a SetupError fails the start. After any other error, `run` opens again and logs what still fails.
  const opened = delivery.open().then(
    () => undefined,
    (error: unknown) => error,
  );
  if (!task.isRestart && (await settlesWithin(opened, START_MS[task.config.type]))) {
    const failure = await opened;
    if (failure instanceof SetupError) throw failure;
  }
  postToSupervisor({ kind: 'started', recoveredRanges: [] });
  await opened;
  await delivery.run();
}

/** The larger destinations are imported on demand, so that a file sink's thread stays small. */
async function createDestination({ config, lock, state }: SinkTask): Promise<SinkDestination> {
  switch (config.type) {
    case 'stdout':
      return new StdoutDestination(new WriteLock(lock));
    case 'file':
      return new FileDestination(config.path, new WriteLock(lock));
    case 'postgres':
      return new (await import('./destinations/postgres.js')).PostgresDestination(config.dsn, config.table);
    case 'transport':
      return new (await import('./destinations/transport.js')).TransportDestination(config, state);
  }
}
