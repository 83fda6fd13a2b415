import { spawn, type ChildProcess } from 'node:child_process';
import { chownSync, closeSync, fchownSync, mkdtempSync, openSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { messageOf, SetupError } from '../errors.js';
import { mayUse, type Account } from './account.js';

// A socket's whole path must fit in about 100 bytes, and needs no quoting in a DSN if it looks like this.
const SUITABLE_TEMP_DIR = /^\/[\w./-]{0,60}$/;

// Each line of input is the id of the running program, or empty. The input ends when our process does,
// however it does, so this cleans up even after SIGKILL.
const JANITOR = `
  trap '' HUP INT TERM
  while read -r line; do pid=$line; done
  if [ -n "$pid" ] && kill -s QUIT "$pid"; then
    tries=0
    while [ $((tries += 1)) -le 100 ] && kill -0 "$pid"; do sleep 0.1; done
  fi
  rm -rf "$1"`;

export interface Program {
  child: ChildProcess;
  /** Resolves, and never rejects, once the program is gone. True if it succeeded. */
  ended: Promise<boolean>;
}

/** A private temporary folder and one program at a time running in it. Neither outlives this process. */
export class Workspace {
  readonly logFile: string;
  private readonly log: number;
  private readonly janitor: Program;
  private readonly toJanitor: Writable;
  private running: Program | undefined;
  private destroyed: Promise<void> | undefined;

  static async create(account: Account): Promise<Workspace> {
    const suitable = SUITABLE_TEMP_DIR.test(tmpdir()) && (await mayUse(account, tmpdir(), 'write'));
    try {
      return new Workspace(account, mkdtempSync(join(suitable ? tmpdir() : '/tmp', 'pgfan-')));
    } catch (error) {
      throw new SetupError(`could not make a temporary folder for Postgres: ${messageOf(error)}`);
    }
  }

  private constructor(
    private readonly account: Account,
    readonly path: string,
  ) {
    const janitor = spawn('/bin/sh', ['-c', JANITOR, 'pgfan-janitor', path], {
      ...account,
      env: { PATH: `/usr/bin:/bin:${account.env.PATH ?? ''}` },
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    this.janitor = watch(janitor);
    // Should someone kill the janitor, destroy() still does its work.
    this.toJanitor = janitor.stdin.on('error', () => undefined);
    this.logFile = join(path, 'postgres.log');
    this.log = openSync(this.logFile, 'a', 0o600);
    chownSync(path, account.uid ?? -1, account.gid ?? -1);
  }

  /** Writes a file that only the server's user can read, replacing any that is there. */
  async write(file: string, content: string): Promise<void> {
    // Created anew, so that root never writes through a link left by the server's user.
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
  start(command: string, args: string[]): Program {
    if (this.destroyed) throw new Error('this Postgres has been destroyed');
    // Detached, so that Ctrl-C reaches us alone and the server is the last thing to stop.
    const program = watch(
      spawn(command, args, { ...this.account, detached: true, stdio: ['ignore', this.log, this.log] }),
    );
    this.running = program;
    this.toJanitor.write(`${program.child.pid ?? ''}\n`);
    void program.ended.then(() => this.toJanitor.write('\n'));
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
    this.toJanitor.end();
    await this.janitor.ended;
    await rm(this.path, { recursive: true, force: true });
  }
}

function watch(child: ChildProcess): Program {
  const ended = new Promise<boolean>((resolve) => {
    child.on('exit', (code) => resolve(code === 0)).on('error', () => resolve(false));
  });
  return { child, ended };
}
