import { availableParallelism, cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { messageOf, SetupError } from '../../src/errors.js';
import type { Scenario } from './scenario.js';
import { rows } from './scenarios/rows.js';
import { storm } from './scenarios/storm.js';
import { openStage } from './stage.js';

const SCENARIOS: Scenario[] = [storm, rows];

const USAGE = [
  'Usage: npm run bench -- [--rounds N] [SCENARIO ...]',
  ...SCENARIOS.map(({ name, title }) => `  ${name.padEnd(8)}${title}`),
].join('\n');

function readArguments() {
  try {
    const { values, positionals } = parseArgs({
      options: { rounds: { type: 'string', default: '21' }, help: { type: 'boolean' } },
      allowPositionals: true,
    });
    if (!/^[1-9]\d*$/.test(values.rounds)) throw new Error('--rounds must be a whole number above 0');
    const scenarios = positionals.length > 0 ? positionals.map(scenarioNamed) : SCENARIOS;
    return { scenarios, rounds: Number(values.rounds), help: values.help };
  } catch (error) {
    throw new SetupError(`${messageOf(error)}\n${USAGE}`);
  }
}

function scenarioNamed(name: string): Scenario {
  const scenario = SCENARIOS.find((candidate) => candidate.name === name);
  if (!scenario) throw new Error(`there is no scenario "${name}"`);
  return scenario;
}

async function main() {
  const { scenarios, rounds, help } = readArguments();
  if (help) return console.log(USAGE);

  const stage = await openStage(rounds);
  try {
    console.log(`Postgres ${stage.remote.version}, Node ${process.versions.node}`);
    console.log(`${availableParallelism()} cores (${cpus()[0]?.model}), shared by servers, peers and client`);
    console.log(`${rounds} alternating rounds after warm-up`);
    for (const scenario of scenarios) {
      console.log(`\n${scenario.name}: ${scenario.title}`);
      for (const { claim, met } of await scenario.run(stage)) {
        console.log(`  ${claim}: ${met ? 'met' : 'MISSED'}`);
        if (!met) process.exitCode = 1;
      }
    }
  } finally {
    await stage.remote.destroy();
  }
}

// Exiting is enough: the clusters end with this process, and the rest is cleaned up on 'exit'.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

main().catch((error) => {
  console.error(error instanceof SetupError ? error.message : error);
  process.exit(2);
});
