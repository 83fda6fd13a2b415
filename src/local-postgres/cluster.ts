import { createReadStream } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { SetupError } from '../errors.js';
import { serverAccount } from './account.js';
import { ClusterDirectory, type SpawnedProgram } from './cluster-directory.js';
import { freePort } from './free-port.js';
import type { Installation } from './installation.js';

const HOST = '127.0.0.1';
const SUPERUSER = 'postgres';
const START_TIMEOUT_MS = 60_000;
const PORT_ATTEMPTS = 5;
const LOG_TAIL_BYTES = 1500;

export interface ClusterOptions {
  /** The superuser's password. Without one, every local user is trusted. */
  password?: string;
  /** Lines for postgresql.conf. */
  settings?: Record<string, string>;
  /** The whole of pg_hba.conf. */
  hba?: string;
  /** Files for the data directory, by name. */
  files?: Record<string, string>;
  initdbArgs?: string[];
  /** Aborting cancels the start and removes the cluster's files. */
  signal?: AbortSignal;
}

/** A throwaway Postgres on a free loopback port and a private socket. Its superuser is `postgres`. */
export class Cluster {
  readonly host = HOST;
  readonly binDir: string;
  readonly version: string;
  readonly socketDir: string;
  readonly dataDir: string;
  readonly logFile: string;
  port = 0;

  static async start(installation: Installation, options: ClusterOptions = {}): Promise<Cluster> {
    const { signal } = options;
    const directory = await ClusterDirectory.create(await serverAccount());
    const cluster = new Cluster(installation, directory, options);
    const interrupt = (): void => void directory.stop('SIGQUIT');
    signal?.addEventListener('abort', interrupt);
    try {
      await cluster.initialize();
      await cluster.configure();
      await cluster.launchOnFreePort();
      signal?.throwIfAborted();
      return cluster;
    } catch (error) {
      await cluster.destroy();
      signal?.throwIfAborted();
      throw error;
    } finally {
      signal?.removeEventListener('abort', interrupt);
    }
  }

  private constructor(
    installation: Installation,
    private readonly directory: ClusterDirectory,
    private readonly options: ClusterOptions,
  ) {
    this.binDir = installation.binDir;
    this.version = installation.version;
    this.socketDir = directory.path;
    this.dataDir = join(directory.path, 'data');
    this.logFile = directory.logFile;
  }

  dsn(database = 'postgres'): string {
    const { password } = this.options;
    const login = password === undefined ? SUPERUSER : `${SUPERUSER}:${encodeURIComponent(password)}`;
    return `postgres://${login}@${HOST}:${this.port}/${encodeURIComponent(database)}`;
  }

  /** Makes a fast shutdown, which ends the sessions and keeps the data. */
  stop(): Promise<void> {
    return this.directory.stop('SIGINT');
  }

  /** Starts again on the same port, whether running or stopped. */
  async restart(): Promise<void> {
    await this.stop();
    await this.launch();
  }

  destroy(): Promise<void> {
    return this.directory.destroy();
  }

  private async initialize(): Promise<void> {
    const { password, initdbArgs = [], signal } = this.options;
    const args = ['-D', this.dataDir, '-U', SUPERUSER, '--no-sync', '--encoding=UTF8', '--locale=C'];
    if (password === undefined) {
      args.push('--auth=trust');
    } else {
      const passwordFile = join(this.directory.path, 'password');
      await this.directory.write(passwordFile, `${password}\n`);
      args.push('--auth=scram-sha-256', `--pwfile=${passwordFile}`);
    }
    signal?.throwIfAborted();
    const initdb = this.directory.start(join(this.binDir, 'initdb'), [...args, ...initdbArgs]);
    if (!(await initdb.ended)) throw new SetupError(`initdb failed:\n${await this.logSince(0)}`);
  }

  private async configure(): Promise<void> {
    const settings = {
      listen_addresses: HOST,
      unix_socket_directories: this.socketDir,
      fsync: 'off',
      ...this.options.settings,
    };
    const lines = Object.entries(settings).map(
      ([name, value]) => `${name} = '${value.replace(/['\\]/g, '$&$&').replaceAll('\n', '\\n')}'\n`,
    );
    const defaults = await readFile(join(this.dataDir, 'postgresql.conf'), 'utf8');
    const files: Record<string, string> = {
      'postgresql.conf': defaults + lines.join(''),
      ...this.options.files,
    };
    if (this.options.hba !== undefined) files['pg_hba.conf'] = this.options.hba;
    for (const [name, content] of Object.entries(files)) {
      await this.directory.write(join(this.dataDir, name), content);
    }
  }

  private async launchOnFreePort(): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      this.port = await freePort();
      this.options.signal?.throwIfAborted();
      try {
        return await this.launch();
      } catch (error) {
        // Another process can take the port between `freePort` and the server's bind.
        const portTaken = error instanceof SetupError && error.message.includes('could not bind');
        if (!portTaken || attempt === PORT_ATTEMPTS) throw error;
      }
    }
  }

  private async launch(): Promise<void> {
    const logStart = (await stat(this.logFile)).size;
    const args = ['-D', this.dataDir, '-p', String(this.port)];
    const server = this.directory.start(join(this.binDir, 'postgres'), args);
    const deadline = performance.now() + START_TIMEOUT_MS;
    while (!(await this.isReady(server))) {
      const ended = await Promise.race([server.ended.then(() => true), delay(10, false)]);
      if (ended || performance.now() > deadline) {
        await this.directory.stop('SIGQUIT');
        throw new SetupError(`Postgres did not start:\n${await this.logSince(logStart)}`);
      }
    }
  }

  /** Reads the status in postmaster.pid, as pg_ctl does. That needs no login, so it works under any pg_hba.conf. */
  private async isReady(server: SpawnedProgram): Promise<boolean> {
    const pidFile = await readFile(join(this.dataDir, 'postmaster.pid'), 'utf8').catch(() => '');
    const lines = pidFile.split('\n');
    return Number(lines[0]) === server.child.pid && /^(ready|standby)/.test(lines[7] ?? '');
  }

  private async logSince(start: number): Promise<string> {
    return (await text(createReadStream(this.logFile, { start }))).trim().slice(-LOG_TAIL_BYTES);
  }
}
