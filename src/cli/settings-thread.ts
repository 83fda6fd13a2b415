import { Piscina } from 'piscina';
import type { SettingsResult, SettingsTask } from '../../workers/settings.js';
import type { Config } from '../config/types.js';
import type { ConnectionDefinition } from '../gateway/targets/connection.js';
import { unpackDefinitions } from '../gateway/targets/packed-definitions.js';
import { settlesWithin } from '../notices/timing.js';
import { killAtExitIf, workerFile } from '../telemetry/threads.js';

/** A thread that has not ended this long after it was terminated is blocked in the kernel. */
const TERMINATE_MS = 1000;

/** Does what `loadConfig` does, on a thread that lasts for this call. Rejects with the same message. */
export async function loadConfigOnThread(
  task: SettingsTask,
  signal: AbortSignal,
): Promise<{ config: Config; definitions: ConnectionDefinition[] }> {
  const { settings, batches } = await runOnThread(task, signal);
  const definitions = await unpackDefinitions(batches);
  return { config: { ...settings, connections: definitions.map(({ config }) => config) }, definitions };
}

async function runOnThread(task: SettingsTask, signal: AbortSignal): Promise<SettingsResult> {
  const pool = new Piscina<SettingsTask, SettingsResult>({
    filename: workerFile('settings'),
    minThreads: 0,
    maxThreads: 1,
    recordTiming: false,
    resourceLimits: { maxYoungGenerationSizeMb: 16 },
  });
  // The pool's errors are ignored, because `run` rejects with the one that matters.
  pool.on('error', () => {});
  const result = pool.run(task, { signal });
  const { threads } = pool;
  try {
    return await result;
  } finally {
    const exits = threads.map(async (thread) => void (await thread.terminate()));
    const ended = Promise.all([pool.destroy(), ...exits]);
    if (!(await settlesWithin(ended, TERMINATE_MS))) {
      for (const thread of threads) thread.unref();
      const removeCheck = killAtExitIf(() => true);
      ended.then(removeCheck, removeCheck);
    }
  }
}
