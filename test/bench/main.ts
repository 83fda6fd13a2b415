import { mkdtempSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { messageOf, SetupError } from '../../src/errors.js';
import { unsetLibpqVariables } from '../../src/local-postgres/environment.js';
import { ratiosChart } from './charts/ratios.js';
import { ISOLATION_INPUTS } from './isolation/inputs.js';
import { OPTIONS_HELP, readOptions, type BenchOptions } from './options.js';
import { BenchReport } from './report.js';
import type { Scenario } from './scenario.js';
import { atomic } from './scenarios/atomic.js';
import { bank } from './scenarios/bank.js';
import { webConsole } from './scenarios/console.js';
import { fairness } from './scenarios/fairness.js';
import { faults } from './scenarios/faults.js';
import { growth, targets } from './scenarios/growth.js';
import { chatter, rows, storm, tiny } from './scenarios/headline.js';
import { isolation } from './scenarios/isolation.js';
import { jobs, wake } from './scenarios/jobs.js';
import { journal } from './scenarios/journal.js';
import { load } from './scenarios/load.js';
import { logins } from './scenarios/logins.js';
import { migrate } from './scenarios/migrate.js';
import { pgbench } from './scenarios/pgbench.js';
import { processes } from './scenarios/processes.js';
import { flood, sinks } from './scenarios/sinks.js';
import { soak } from './scenarios/soak.js';
import { stream } from './scenarios/stream.js';
import { tails } from './scenarios/tails.js';
import { callers, defaults, params, tls } from './scenarios/variants.js';
import { choosePostgres, BenchContext } from './context.js';

const SCENARIOS: Scenario[] = [
  ...[storm, chatter, rows, tiny],
  ...[defaults, params, tls, callers],
  ...[sinks, flood, wake, jobs, journal],
  ...[stream, targets, growth, fairness],
  migrate,
  ...[pgbench, logins],
  processes,
  load,
  atomic,
  webConsole,
  ...[isolation, tails, soak, faults, bank],
];

const DOCS = fileURLToPath(new URL('../../docs', import.meta.url));
const QUICK_WARNING = 'This is a quick run, with sizes shrunk: its figures are not for quoting';

const USAGE = [
  `Usage: npm run bench -- [OPTION ...] [SCENARIO ...]\n${OPTIONS_HELP}\n`,
  ...SCENARIOS.map(({ name, title }) => `  ${name.padEnd(10)}${title}`),
  '\nThe inputs of isolation:',
  ...ISOLATION_INPUTS.map(({ name, title }) => `  ${name.padEnd(17)}${title}`),
].join('\n');

function readArguments() {
  try {
    const options = readOptions(process.argv.slice(2));
    const unnamed = options.inputs ? [isolation] : SCENARIOS;
    return {
      options,
      scenarios: options.scenarios.length > 0 ? options.scenarios.map(scenarioNamed) : unnamed,
    };
  } catch (error) {
    throw new SetupError(`${messageOf(error)}\n${USAGE}`);
  }
}

function scenarioNamed(name: string): Scenario {
  const scenario = SCENARIOS.find((candidate) => candidate.name === name);
  if (!scenario) throw new Error(`there is no scenario "${name}"`);
  return scenario;
}

function writeCharts(report: BenchReport, { quick }: BenchOptions) {
  if (report.ratios.length > 0) report.charts.set('ratios.svg', ratiosChart(report.ratios));
  if (report.charts.size === 0) return console.log('These scenarios and peers give no chart.');
  const folder = quick ? mkdtempSync(join(tmpdir(), 'pgfan-charts-')) : DOCS;
  for (const [name, svg] of report.charts) {
    writeFileSync(join(folder, name), svg);
    console.log(`Drew ${join(folder, name)}`);
  }
}

async function main() {
  const { options, scenarios } = readArguments();
  if (options.help) return console.log(USAGE);

  unsetLibpqVariables();
  const postgres = await choosePostgres();
  const report = new BenchReport(options.quick);
  // The report is saved as it grows, so that a bad path shows at once and a late failure loses nothing.
  const save = () => options.markdown && writeFileSync(options.markdown, report.markdown());
  if (options.quick) report.note(QUICK_WARNING);
  if (options.cpuProf) report.note('pgfan runs under the profiler, which slows it');
  report.note(`Postgres ${postgres.version}, Node ${process.versions.node}`);
  report.note(`${availableParallelism()} cores (${cpus()[0]?.model}), shared by servers, peers and client`);
  report.note('Peers take turns after a warm-up, and every answer and every log is checked');
  report.note(
    "Back to back, a time is the median over blocks of fan-outs with no pause, of each block's mean",
  );
  report.note(
    "CPU time, per fan-out, and peak RSS are those of the peer's own processes, not of the remote server",
  );
  save();

  for (const { name, title, cluster, run } of scenarios) {
    const start = performance.now();
    report.heading(name, title);
    const cpuProf = options.cpuProf && resolve(options.cpuProf, name);
    await BenchContext.with(postgres, { ...options, cpuProf }, cluster?.() ?? {}, (context) =>
      run(context, report),
    );
    console.log(`  (${Math.round((performance.now() - start) / 1000)} s)`);
    save();
  }

  console.log();
  if (options.charts) writeCharts(report, options);
  if (options.quick) console.log(QUICK_WARNING);
  for (const failure of report.failures) console.log(`Failed: ${failure}`);
  if (report.failures.length > 0) process.exitCode = 1;
}

// Exiting is enough: the clusters end with this process, and the rest is cleaned up on 'exit'.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => process.exit(130));

main().catch((error) => {
  console.error(error instanceof SetupError ? error.message : error);
  process.exit(2);
});
