// The built `pgfan serve` as a process, without vitest, so that the benchmark can use it too.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdtempSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { stringify } from 'yaml';
import { apiAt } from './api.js';

const MAIN = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
const START_TIMEOUT_MS = 60_000;

const ACCESS = { admin: 'admin', writer: 'write', reader: 'read', other: 'read' } as const;
type CallerName = keyof typeof ACCESS;
export const tokenOf = (name: string) => `${name}-token-for-tests`;

export interface ProcessOptions {
  nodeFlags?: string[];
  /** The process's `ulimit -n`. */
  openFiles?: number;
  /** Starts the process in a session of its own, as a service manager would. Ctrl-C then does not reach it. */
  ownSession?: boolean;
}

export type Api = ReturnType<typeof apiAt>;
export type ServiceProcess = Awaited<ReturnType<typeof startServiceProcess>>;

/** Adds a token for each caller, and a listener that trusts every login. The default sink, stdout, is discarded. */
export async function startServiceProcess(
  settings: object,
  { nodeFlags = [], openFiles, ownSession }: ProcessOptions = {},
) {
  const folder = mkdtempSync(join(tmpdir(), 'pgfan-service-'));
  const [settingsFile, logFile] = [join(folder, 'pgfan.yaml'), join(folder, 'stderr')];
  const save = (changes: object) => {
    const tokens = Object.entries(ACCESS).map(([name, access]) => ({ name, access, token: tokenOf(name) }));
    const doors = { http: { port: 0 }, wire: { port: 0, auth: 'trust' }, auth: { tokens } };
    const text = stringify({ ...doors, ...settings, ...changes }, { aliasDuplicateObjects: false });
    // The rename keeps a reload that is under way from reading half a file.
    writeFileSync(`${settingsFile}.new`, text);
    renameSync(`${settingsFile}.new`, settingsFile);
  };
  save({});

  const command = [process.execPath, ...nodeFlags, MAIN, 'serve', '--config', settingsFile];
  if (openFiles) command.unshift('sh', '-c', `ulimit -n ${openFiles} && exec "$@"`, 'sh');
  const stderr = openSync(logFile, 'w');
  const child = spawn(command[0], command.slice(1), {
    // A PGFAN_ variable would override the file.
    env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('PGFAN_'))),
    stdio: ['ignore', 'ignore', stderr],
    detached: ownSession,
  });
  closeSync(stderr);
  const exited = once(child, 'exit');
  const discard = () => {
    child.kill('SIGKILL');
    rmSync(folder, { recursive: true, force: true });
    process.off('exit', discard);
  };
  process.on('exit', discard);

  const isAlive = () => child.exitCode === null && child.signalCode === null;
  const output = () => readFileSync(logFile, 'utf8');
  const log = (): any[] => (output().match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line));
  const deadline = performance.now() + START_TIMEOUT_MS;
  let listening;
  while (!(listening = log().find(({ url }) => url))) {
    if (!isAlive() || performance.now() > deadline) {
      const error = new Error(`pgfan did not start: ${output()}`);
      discard();
      throw error;
    }
    await delay(50);
  }

  const { url, wirePort } = listening as { url: string; wirePort: number };
  const callers = Object.keys(ACCESS).map((name) => [
    name,
    apiAt(url, { authorization: `Bearer ${tokenOf(name)}` }),
  ]);
  return {
    ...(Object.fromEntries(callers) as Record<CallerName, Api>),
    pid: child.pid!,
    exited,
    wirePort,
    url,
    isAlive,
    log,
    /** What the process wrote to stderr besides its log, such as the report of a crash. */
    strayOutput: () =>
      output()
        .replace(/^\{.*\n?/gm, '')
        .trim(),
    listenerDsn: (database: string) => `postgres://postgres@127.0.0.1:${wirePort}/${database}`,
    /** Saves the first settings with these keys replaced. */
    save,
    /** Saves them so, and sends SIGHUP. */
    reload(changes: object) {
      save(changes);
      child.kill('SIGHUP');
    },
    /** Lets the process end by itself for `graceMs`, as a CPU profile needs, and then kills it. */
    async stop(graceMs = 0) {
      child.kill();
      await Promise.race([exited, delay(graceMs, undefined, { ref: graceMs === 0 })]);
      discard();
      await exited;
    },
  };
}
