import { setTimeout as delay } from 'node:timers/promises';

/** Stops the processes for a time. They go on if this process exits first, since a stopped one cannot shut down. */
export async function freeze(pids: number[], ms: number) {
  const resume = () => signalAll(pids, 'SIGCONT');
  process.on('exit', resume);
  signalAll(pids, 'SIGSTOP');
  await delay(ms);
  resume();
  process.off('exit', resume);
}

function signalAll(pids: number[], signal: NodeJS.Signals) {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch (error: any) {
      if (error.code !== 'ESRCH') throw error;
    }
  }
}
