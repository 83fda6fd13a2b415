import { spawn, type ChildProcess, type StdioOptions } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

const running = new Set<ChildProcess>();
process.on('exit', () => running.forEach((child) => child.kill('SIGKILL')));

/** The helper programs are plain JavaScript, so that no TypeScript loader adds to their time and memory. */
export function program(name: string): string {
  return fileURLToPath(new URL(`programs/${name}.js`, import.meta.url));
}

/** Starts Node as a process that does not outlive the benchmark. */
export function startNode(args: string[], stdio: StdioOptions, ownSession = false) {
  const child = spawn(process.execPath, args, {
    // A PGFAN_ variable would override pgfan's file.
    env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('PGFAN_'))),
    stdio,
    detached: ownSession,
  });
  return killOnExit(child);
}

/** Keeps a process from outliving the benchmark. */
export function killOnExit(child: ChildProcess) {
  running.add(child);
  const exited = once(child, 'exit').then(() => running.delete(child));
  return {
    child,
    async stop() {
      child.kill();
      await exited;
    },
  };
}

/** Starts a helper program that says when it is ready, and that answers one message with its findings. */
export async function startObserver<Findings>(name: string, input: object, { ownSession = false } = {}) {
  const { child, stop } = startNode(
    [program(name), JSON.stringify(input)],
    ['ignore', 'inherit', 'inherit', 'ipc'],
    ownSession,
  );
  const exited = once(child, 'exit').then(() => undefined);
  const nextMessage = async () => {
    const received = await Promise.race([once(child, 'message'), exited]);
    if (!received) throw new Error(`the program ${name} ended early`);
    return received[0];
  };
  await nextMessage();
  return {
    finish(): Promise<Findings> {
      child.send('finish', () => {});
      return nextMessage().finally(stop);
    },
  };
}
