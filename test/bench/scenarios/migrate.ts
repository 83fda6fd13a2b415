// Whole commands are timed, from their start to their exit, on the same databases.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import PQueue from 'p-queue';
import pg from 'pg';
import { dbmateArgs, findDbmate } from '../../support/dbmate.js';
import { killOnExit, startNode } from '../child.js';
import type { BenchContext } from '../context.js';
import { profilerFlags, PROGRAM } from '../peers/pgfan.js';
import type { Scenario } from '../scenario.js';
import { startServerProcess } from '../server-process.js';
import { median } from '../statistics.js';

const TABLES = ['customers', 'orders', 'invoices', 'payments'];
const DBMATES_AT_ONCE = 4;

const STEPS = TABLES.flatMap((table) => [
  `create table ${table} (id bigint generated always as identity primary key, name text not null);
insert into ${table} (name) select 'row ' || n from generate_series(1, 10) n;`,
  `alter table ${table} add created_at timestamptz not null default now();`,
  `create index on ${table} (created_at);`,
]);

/** Each table's rows, its added column and its two indexes. */
const WORK_DONE = `select ${TABLES.map((table) => `(select count(created_at) from ${table}) = 10`).join(' and ')}
  and (select count(*) from pg_indexes where tablename in ('${TABLES.join("', '")}')) = ${2 * TABLES.length}`;

interface Migrator {
  name: string;
  history: string;
  run(): Promise<unknown>;
  firstMs: number[];
  rerunMs: number[];
}

export const migrate: Scenario = {
  name: 'migrate',
  title: `${STEPS.length} files on 200 tenant databases, beside dbmate run ${DBMATES_AT_ONCE} at a time`,
  async run(context, report) {
    const dbmate = findDbmate();
    if (!dbmate) return report.note("Skipped: dbmate's binary is missing for this platform");
    const tenants = Array.from({ length: context.size(200, 6) }, (_, index) => `tenant${index + 1}`);
    for (const tenant of tenants) await context.query(`create database ${tenant}`);
    const folder = writeFolder(context);
    const service = await startServerProcess(context, (port) => [
      PROGRAM,
      'serve',
      '--config',
      settingsFile(context, { http: { port } }),
    ]);
    const ours = [
      pgfanOn(context, folder, 'pgfan through a service', ['--url', `http://127.0.0.1:${service.port}`]),
      pgfanOn(context, folder, 'pgfan in process', ['--config', settingsFile(context)]),
    ];
    const theirs = dbmateOn(context, folder, dbmate, tenants);
    const migrators = [...ours, theirs];

    const rounds = context.options.rounds ?? context.size(3, 1);
    const wrong = new Set<string>();
    for (let round = 0; round < rounds; round++) {
      for (const { name, history, run, firstMs, rerunMs } of round % 2 ? migrators.toReversed() : migrators) {
        await onEach(context, tenants, 'drop schema public cascade; create schema public');
        await context.query('checkpoint');
        firstMs.push(await timed(run));
        rerunMs.push(await timed(run));
        const check = `${WORK_DONE} and (select count(*) from ${history}) = ${STEPS.length}`;
        if (!(await onEach(context, tenants, check)).every(Boolean)) wrong.add(name);
      }
    }
    await service.stop();

    report.table(
      ['command', 'rounds', 'all pending, median ms', 'nothing pending, median ms'],
      migrators.map(({ name, firstMs, rerunMs }) => [name, rounds, median(firstMs), median(rerunMs)]),
    );
    for (const { name } of migrators)
      report.check(
        `After ${name}, each tenant has every file's work and history row, once`,
        !wrong.has(name),
      );
    for (const { name, firstMs, rerunMs } of ours) {
      const [first, rerun] = [
        median(firstMs) / median(theirs.firstMs),
        median(rerunMs) / median(theirs.rerunMs),
      ];
      report.goal({ what: `With all pending, ${name} over dbmate`, value: first, atMost: 1 });
      report.goal({ what: `With nothing pending, ${name} over dbmate`, value: rerun, atMost: 0.5 });
    }
  },
};

function writeFolder(context: BenchContext): string {
  const folder = context.newPath('migrations');
  mkdirSync(folder);
  STEPS.forEach((sql, index) =>
    writeFileSync(join(folder, `${101 + index}_step.sql`), `-- migrate:up\n${sql}\n\n-- migrate:down\n`),
  );
  return folder;
}

/** pgfan has its default settings, and discovers the tenants. */
function settingsFile(context: BenchContext, more: object = {}): string {
  const config = context.newPath('pgfan.json');
  const discover = { sql: "select datname from pg_database where datname like 'tenant%'" };
  writeFileSync(
    config,
    JSON.stringify({ connections: [{ name: 'app', dsn: context.dsn, discover }], ...more }),
  );
  return config;
}

function pgfanOn(context: BenchContext, folder: string, name: string, where: string[]): Migrator {
  const args = [...profilerFlags(context), PROGRAM, 'migrate', 'up', folder, ...where];
  const run = () => succeeded(startNode(args, ['ignore', 'ignore', 'pipe']));
  return { name, history: 'pgfan_migrations', run, firstMs: [], rerunMs: [] };
}

function dbmateOn(context: BenchContext, folder: string, dbmate: string, tenants: string[]): Migrator {
  const runOn = (tenant: string) => {
    const args = [...dbmateArgs(context.remote.dsn(tenant), folder), 'migrate'];
    return succeeded(killOnExit(spawn(dbmate, args, { stdio: ['ignore', 'ignore', 'pipe'] })));
  };
  const run = () =>
    new PQueue({ concurrency: DBMATES_AT_ONCE }).addAll(tenants.map((tenant) => () => runOn(tenant)));
  return { name: 'dbmate migrate', history: 'schema_migrations', run, firstMs: [], rerunMs: [] };
}

async function succeeded({ child }: ReturnType<typeof killOnExit>) {
  const [stderr, [code]] = await Promise.all([text(child.stderr!), once(child, 'close')]);
  if (code !== 0) throw new Error(`${child.spawnfile} exited with ${code}: ${stderr}`);
}

async function timed(run: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await run();
  return performance.now() - start;
}

/** Gives each tenant's first value. */
function onEach(context: BenchContext, tenants: string[], sql: string): Promise<unknown[]> {
  const ask = async (tenant: string) => {
    const client = new pg.Client(context.remote.dsn(tenant));
    await client.connect();
    try {
      return [await client.query({ text: sql, rowMode: 'array' })].flat().at(-1).rows[0]?.[0];
    } finally {
      await client.end();
    }
  };
  return new PQueue({ concurrency: 4 }).addAll(tenants.map((tenant) => () => ask(tenant)));
}
