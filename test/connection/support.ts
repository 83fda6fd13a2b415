import { onTestFinished } from 'vitest';
import type { Backend } from '../../src/connection/backend.js';
import { command } from '../../src/connection/command.js';
import { connect, type ConnectOptions } from '../../src/connection/connect.js';
import { parseConninfo, type Conninfo } from '../../src/conninfo/conninfo.js';
import type { SqlError } from '../../src/errors.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { startScriptedBackend } from '../support/scripted-backend.js';

/** Keeps the developer's own PG* variables and files out. */
export const EMPTY_ENV = { HOME: '/nonexistent' };

export const LONG_TIMEOUT = { timeout: 20_000 };

/** A backend that is closed when the test ends. */
export async function open(dsn: string | Conninfo, options: Partial<ConnectOptions> = {}): Promise<Backend> {
  const conninfo = typeof dsn === 'string' ? parseConninfo(dsn, { env: EMPTY_ENV }) : dsn;
  const backend = await connect(conninfo, { timeoutMs: 20_000, maxMessageBytes: 1 << 24, ...options });
  onTestFinished(() => backend.close());
  return backend;
}

export async function failureOf(...args: Parameters<typeof open>): Promise<SqlError> {
  return open(...args).then(
    () => Promise.reject(new Error('the login succeeded')),
    (error) => error,
  );
}

export async function valueOf(backend: Backend | Promise<Backend>, sql: string): Promise<string | null> {
  return (await command(await backend, sql))[0]![0]!;
}

export async function scripted(...args: Parameters<typeof startScriptedBackend>) {
  const server = await startScriptedBackend(...args);
  onTestFinished(() => server.close());
  return server;
}

export async function proxyTo(target: { host: string; port: number }) {
  const proxy = await startFaultProxy(target);
  onTestFinished(() => proxy.close());
  return proxy;
}

/** A port that was just ours, and now refuses connections. */
export async function closedPort(): Promise<number> {
  const server = await startScriptedBackend();
  await server.close();
  return server.port;
}
