import { keepOffFirstCore } from '../cores.js';
import { ISOLATION_INPUTS } from '../isolation/inputs.js';
import { measureInput, type Measurement } from '../isolation/measure.js';
import { MAX_HEALTH_MS, MAX_RSS_MB, missesOf } from '../isolation/misses.js';
import type { Scenario } from '../scenario.js';
import { figure } from '../statistics.js';

const HEAD = [
  'input',
  's',
  'lived',
  'peak RSS MB',
  '/healthz ms',
  '400 kB queries',
  'pooler ms',
  'outcome',
  'verdict',
];

export const isolation: Scenario = {
  name: 'isolation',
  title: 'one heavy caller at a time, beside a health check, another caller and a pooler client',
  async run(context, report) {
    const { inputs, quick, shareCores, cpuWeight } = context.options;
    report.note(
      !shareCores && keepOffFirstCore([await context.postmasterPid()])
        ? 'The server is kept off the first core, since dozens of busy backends would starve every other process'
        : 'The server shares all cores with pgfan, so the times include waiting for a core',
    );
    if (cpuWeight) report.note('pgfan has the CPU weight of nine backends');
    report.note('Each input gets a new process, with a heap of 512 MB and `jobs.keepBytes: 128MB`');
    report.note(
      `It must stay under ${MAX_RSS_MB} MB, and answer /healthz within ${MAX_HEALTH_MS} ms. Times are the slowest seen`,
    );
    const rows = [];
    for (const input of ISOLATION_INPUTS.filter(({ name }) => inputs?.includes(name) ?? true)) {
      const measurement = await measureInput(context, input);
      const misses = missesOf(measurement, quick);
      report.note(`\`${input.name}\`: ${input.title}${measurement.detail ? ` (${measurement.detail})` : ''}`);
      for (const miss of misses) report.miss(`${input.name}: ${miss}`);
      rows.push([
        input.name,
        ...cellsOf(measurement),
        misses.length > 0 ? 'MISSED' : quick ? 'right' : 'met',
      ]);
    }
    report.table(HEAD, rows);
  },
};

function cellsOf({ seconds, death, peakRssMb, health, query, pooler, wrongOutcome }: Measurement) {
  return [
    seconds,
    death === undefined ? 'yes' : 'NO',
    peakRssMb,
    health.slowestMs,
    `${figure(query.calls - query.failures)} of ${figure(query.calls)}`,
    pooler.slowestMs,
    wrongOutcome === undefined ? 'right' : 'WRONG',
  ];
}
