import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath, pathToFileURL } from 'node:url';
import pg from 'pg';
import { killOnExit, program, startNode } from '../child.js';
import type { BenchContext } from '../context.js';
import type { BenchReport } from '../report.js';
import type { Scenario } from '../scenario.js';
import { startServerProcess } from '../server-process.js';
import { figure, median, worst } from '../statistics.js';
import { GB, MB } from '../usage.js';

const MAIN = fileURLToPath(new URL('../../../dist/src/cli/main.js', import.meta.url));
const HEADER = 'id,customer,city,total,placed_at,note\n';
const CITIES = ['Berlin', 'São Paulo', '"Washington, D.C."', 'Lagos'];
const TABLE = `create table orders
  (id int primary key, customer text, city text, total numeric(10, 2), placed_at timestamptz, note text)`;
const CONTENTS = `select count(*), sum(hashtext(orders::text)) from orders`;

export const load: Scenario = {
  name: 'load',
  title: 'a CSV file into many tenants beside parallel psql, and the memory for a file of 1 GB',
  async run(context, report) {
    await intoTenants(context, report);
    await largeFile(context, report);
  },
};

async function intoTenants(context: BenchContext, report: BenchReport) {
  const [rows, tenants] = context.size([100_000, 20], [2000, 3]);
  const file = context.newPath('orders.csv');
  writeFileSync(file, HEADER + lines(0, rows));
  const names = Array.from({ length: tenants }, (_, index) => `tenant${index}`);
  const dsns: string[] = [];
  for (const name of names) dsns.push(await createDatabase(context, name));
  const connections = names.map((name, index) => `${name}=${dsns[index]}`);
  const service = await startServerProcess(context, (port) => [
    MAIN,
    'serve',
    '--port',
    `${port}`,
    ...connections,
  ]);

  const pgfan = (...where: string[]) =>
    outputOf(startNode([MAIN, 'load', file, '--table', 'orders', ...where], 'pipe').child);
  const copy = `\\copy orders from '${file}' csv header`;
  const psql = (dsn: string) =>
    outputOf(killOnExit(spawn(join(context.remote.binDir, 'psql'), ['-X', '-c', copy, dsn])).child);
  const commands = [
    { name: 'psql \\copy, all at once', run: () => Promise.all(dsns.map(psql)) },
    { name: 'pgfan load, through a service', run: () => pgfan('--url', `http://127.0.0.1:${service.port}`) },
    { name: 'pgfan load, in process', run: () => pgfan(...connections.flatMap((each) => ['--db', each])) },
  ].map((command) => ({ ...command, times: [] as number[] }));

  const contents = new Set<string>();
  const rounds = context.options.rounds ?? context.size(5, 1);
  for (let round = 0; round < rounds; round++) {
    for (const { run, times } of commands) {
      await context.query('checkpoint');
      const start = performance.now();
      await run();
      times.push(performance.now() - start);
      const found = await Promise.all(dsns.map((dsn) => firstRow(dsn, `${CONTENTS}; truncate orders`)));
      for (const row of found) contents.add(row.join());
    }
  }
  await service.stop();

  const [ofPsql, ...ofPgfan] = commands;
  report.table(
    [`${figure(rows)} rows into ${tenants} tenants`, 'median ms', 'worst ms'],
    commands.map(({ name, times }) => [name, median(times), worst(times)]),
  );
  const isSame = contents.size === 1 && [...contents][0].startsWith(`${rows},`);
  report.check('Every tenant had the same rows after every command', isSame);
  for (const { name, times } of ofPgfan)
    report.goal({ what: `${name}, over psql`, value: median(times) / median(ofPsql.times), atMost: 1 });
}

async function largeFile(context: BenchContext, report: BenchReport) {
  const file = context.newPath('large.csv');
  writeFileSync(file, HEADER);
  let rows = 0;
  for (; statSync(file).size < context.size(GB, 10 * MB); rows += 10_000)
    appendFileSync(file, lines(rows, 10_000, ' and so on'.repeat(30)));
  const dsn = await createDatabase(context, 'large');
  const preload = ['--import', pathToFileURL(program('report-peak-rss')).href];
  const start = performance.now();
  const args = [...preload, MAIN, 'load', file, '--table', 'orders', '--db', `large=${dsn}`];
  const output = await outputOf(startNode(args, 'pipe').child);
  const seconds = (performance.now() - start) / 1000;
  const peakMb = Number(/peak RSS kB (\d+)/.exec(output)![1]) / 1024;
  report.table(['rows', 'MB', 'seconds', 'peak RSS MB'], [[rows, statSync(file).size / MB, seconds, peakMb]]);
  rmSync(file);
  const [count, sum] = await firstRow(dsn, 'select count(*), sum(id) from orders');
  report.check(`All ${figure(rows)} rows arrived`, +count === rows && +sum === (rows * (rows - 1)) / 2);
  report.goal({ what: 'Peak RSS of the command, in process', value: peakMb, unit: ' MB', atMost: 300 });
}

function lines(first: number, count: number, filler = ''): string {
  return Array.from({ length: count }, (_, index) => {
    const id = first + index;
    const placedAt = new Date(1.7e12 + id * 61_000).toISOString();
    const note = id % 5 === 0 ? '' : `order number ${id}${filler}`;
    return `${id},customer ${id % 997},${CITIES[id % 4]},${((id % 50_000) / 100).toFixed(2)},${placedAt},${note}\n`;
  }).join('');
}

async function createDatabase(context: BenchContext, name: string): Promise<string> {
  await context.query(`create database ${name}`);
  const dsn = `${context.remote.dsn(name)}?sslmode=disable`;
  await firstRow(dsn, TABLE);
  return dsn;
}

/** The first row of the first statement. */
async function firstRow(dsn: string, sql: string): Promise<string[]> {
  const client = new pg.Client(dsn);
  await client.connect();
  try {
    return [await client.query({ text: sql, rowMode: 'array' })].flat()[0].rows[0];
  } finally {
    await client.end();
  }
}

async function outputOf(child: ChildProcess): Promise<string> {
  const [stdout, stderr, [code]] = await Promise.all([
    text(child.stdout!),
    text(child.stderr!),
    once(child, 'close'),
  ]);
  if (code !== 0) throw new Error(`${child.spawnargs.join(' ')} failed: ${stderr}`);
  return stdout;
}
