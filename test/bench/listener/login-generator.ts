import { program, startNode } from '../child.js';
import { DATABASE } from './endpoints.js';
import type { BenchRole } from './roles.js';

interface LoginBatch {
  port: number;
  roles: BenchRole[];
  atOnce: number;
  most: number;
  forMs: number;
}

interface LoginBatchResult {
  logins: number;
  ms: number;
  failure?: string;
}

export type LoginGenerator = ReturnType<typeof startGenerator>;

export function startGenerator() {
  const { child, stop } = startNode([program('login-generator')], ['ignore', 'inherit', 'inherit', 'ipc']);
  let waiting: { resolve(result: LoginBatchResult): void; reject(error: Error): void } | undefined;
  child.on('message', (result: LoginBatchResult) => waiting?.resolve(result));
  child.on('exit', () => waiting?.reject(new Error('the login generator has exited')));
  return {
    stop,
    run: (batch: LoginBatch) =>
      new Promise<LoginBatchResult>((resolve, reject) => {
        waiting = { resolve, reject };
        child.send({ ...batch, database: DATABASE });
      }),
  };
}
