// The piscina task of one sink: it runs until the pipeline closes.
import { SetupError } from '../src/errors.js';
import type { SinkTask } from '../src/notices/tasks.js';
import { settlesWithin } from '../src/notices/waiting.js';
import { Turn } from '../src/telemetry/turn.js';
import { Delivery } from './delivery/delivery.js';
import { FileOutput, StdoutOutput } from './outputs/file.js';
import type { Output } from './outputs/output.js';
import { report } from './report.js';

/** How long the service's start waits to learn whether a sink can ever work. */
const START_MS = { stdout: 1000, file: 1000, postgres: 1000, transport: 5000 };

export default async function runSink(task: SinkTask): Promise<void> {
  const delivery = new Delivery(task, await createOutput(task));
  // `run` tries again, and reports what still fails.
  const opened = delivery.open().then(
    () => undefined,
    (error: unknown) => error,
  );
  if (!task.isRestart && (await settlesWithin(opened, START_MS[task.config.type]))) {
    const failure = await opened;
    if (failure instanceof SetupError) throw failure;
  }
  report({ kind: 'started', backlogs: [] });
  await opened;
  await delivery.run();
}

/** The larger outputs are imported on demand, so that a file sink's thread stays small. */
async function createOutput({ config, turn, state }: SinkTask): Promise<Output> {
  switch (config.type) {
    case 'stdout':
      return new StdoutOutput(new Turn(turn));
    case 'file':
      return new FileOutput(config.path, new Turn(turn));
    case 'postgres':
      return new (await import('./outputs/postgres.js')).PostgresOutput(config.dsn, config.table);
    case 'transport':
      return new (await import('./outputs/transport.js')).TransportOutput(config, state);
  }
}
