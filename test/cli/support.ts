import { spawnPgfan } from '../support/process.js';

/** Starts the command without the PGFAN_ variables of whoever runs the tests. */
export function start(args: string[], env: Record<string, string> = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('PGFAN_'));
  return spawnPgfan(args, { env: { ...Object.fromEntries(inherited), ...env } });
}

export function pgfan(args: string[], env?: Record<string, string>) {
  return start(args, env).exited;
}

/** Sleeps everywhere but in the database `name`. */
export function sleepUnlessIn(name: string): string {
  return `select pg_sleep(case current_database() when '${name}' then 0 else 600 end)`;
}

const SCREEN =
  'for (const s of [process.stdout, process.stderr]) Object.assign(s, { isTTY: true, columns: 100 })';

/** The variables that make the command take its pipes for a terminal. */
export const ON_SCREEN = {
  NODE_OPTIONS: `--import data:text/javascript,${encodeURIComponent(SCREEN)}`,
  NO_COLOR: '1',
  TERM: 'xterm',
};
