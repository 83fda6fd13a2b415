import { spawn, type ChildProcess } from 'node:child_process';
import { chownSync, closeSync, fchownSync, mkdtempSync, openSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { messageOf, SetupError } from '../errors.js';
import { mayUse, type OsAccount } from './account.js';

// The directory must be short and plain: a socket's path is limited to about 100 bytes, and goes unquoted into
// DSNs.
const SUITABLE_TEMP_DIR = /^\/[\w./-]{0,60}$/;

// The cleanup script reads the running program's pid, or an empty line, until its input ends. The input ends when
// this process does, so the script stops the program and removes the directory even after SIGKILL.
const CLEANUP_SCRIPT = `
  trap '' HUP INT TERM
  while read -r line; do pid=$line; done
  if [ -n "$pid" ] && kill -s QUIT "$pid"; then
    tries=0
    while [ $((tries += 1)) -le 100 ] && kill -0 "$pid"; do sleep 0.1; done
  fi
  rm -rf "$1"`;

export interface SpawnedProgram {
  child: ChildProcess;
  /** Resolves to whether the program succeeded, once it has exited. The promise never rejects. */
  ended: Promise<boolean>;
}

/** A cluster's private temporary directory, in which one program runs at a time. Neither outlives this process. */
export class ClusterDirectory {
  readonly logFile: string;
  private readonly log: number;
  private readonly cleanup: SpawnedProgram;
  private readonly cleanupInput: Writable;
  private running: SpawnedProgram | undefined;
  private destroyed: Promise<void> | undefined;

  static async create(account: OsAccount): Promise<ClusterDirectory> {
    const suitable = SUITABLE_TEMP_DIR.test(tmpdir()) && (await mayUse(account, tmpdir(), 'write'));
    try {
      return new ClusterDirectory(account, mkdtempSync(join(suitable ? tmpdir() : '/tmp', 'pgfan-')));
    } catch (error) {
      throw new SetupError(`could not make a temporary folder for Postgres: ${messageOf(error)}`);
    }
  }

  private constructor(
    private readonly account: OsAccount,
    readonly path: string,
  ) {
    const cleanup = spawn('/bin/sh', ['-c', CLEANUP_SCRIPT, 'pgfan-cleanup', path], {
      ...account,
      env: { PATH: `/usr/bin:/bin:${account.env.PATH ?? ''}` },
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    this.cleanup = watch(cleanup);
    // If the cleanup script is killed, destroy() still removes the directory.
    this.cleanupInput = cleanup.stdin.on('error', () => undefined);
    this.logFile = join(path, 'postgres.log');
    this.log = openSync(this.logFile, 'a', 0o600);
    chownSync(path, account.uid ?? -1, account.gid ?? -1);
  }

  /** Writes a file that only the server's user can read, replacing any that is there. */
  async write(file: string, content: string): Promise<void> {
    // The file is created anew, so that root never writes through a link left by the server's user.
    await rm(file, { force: true });
    const descriptor = openSync(file, 'wx', 0o600);
    try {
      writeFileSync(descriptor, content);
      fchownSync(descriptor, this.account.uid ?? -1, this.account.gid ?? -1);
    } finally {
      closeSync(descriptor);
    }
  }

  /** Starts a program whose output goes to `logFile`. */
  start(command: string, args: string[]): SpawnedProgram {
    if (this.destroyed) throw new Error('this Postgres has been destroyed');
    // The program is detached, so that Ctrl-C reaches only this process and the server stops last.
    const program = watch(
      spawn(command, args, { ...this.account, detached: true, stdio: ['ignore', this.log, this.log] }),
    );
    this.running = program;
    this.cleanupInput.write(`${program.child.pid ?? ''}\n`);
    void program.ended.then(() => this.cleanupInput.write('\n'));
    return program;
  }

  /** Signals the running program, if there is one, and waits until it is gone. */
  async stop(signal: NodeJS.Signals): Promise<void> {
    this.running?.child.kill(signal);
    await this.running?.ended;
  }

  destroy(): Promise<void> {
    return (this.destroyed ??= this.stopAndRemove());
  }

  private async stopAndRemove(): Promise<void> {
    await this.stop('SIGQUIT');
    closeSync(this.log);
    this.cleanupInput.end();
    await this.cleanup.ended;
    await rm(this.path, { recursive: true, force: true });
  }
}

function watch(child: ChildProcess): SpawnedProgram {
  const ended = new Promise<boolean>((resolve) => {
    child.on('exit', (code) => resolve(code === 0)).on('error', () => resolve(false));
  });
  return { child, ended };
}
