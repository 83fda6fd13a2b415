import { InvalidArgumentError, type Command } from 'commander';
import { choice, milliseconds, wholeNumber, withExamples, withTargets, withUrlOrConfig } from '../flags.js';
import type { DriftFlags } from './flags.js';

const EXIT_STATUS = `
Exit status: 0 no drift; 1 a target could not be compared; 2 a bad call;
3 drift; 130 interrupted.`;

export function addDriftCommand(program: Command): void {
  const drift = withTargets(
    program
      .command('drift')
      .description('group the targets by their schema, and say how each group differs from the largest')
      .optionsGroup('What to compare:'),
  )
    .option('--schema <names>', 'compare only these schemas of each database; repeatable', schemaNames)
    .option('--column-order', "count the order of a table's columns as drift");

  withUrlOrConfig(drift)
    .optionsGroup('How to run it:')
    .option('-j, --concurrency <n>', 'the most targets read at once', wholeNumber(1))
    .option('--timeout <duration>', 'a deadline for the whole run, such as 30s', milliseconds)
    .option('--target-timeout <duration>', 'a deadline for each target', milliseconds)
    .addOption(choice('--format <format>', 'of the report (default: table)', ['table', 'json']));

  withExamples(
    drift.addHelpText('after', EXIT_STATUS),
    'pgfan drift -t shards',
    'pgfan drift -d prod=postgres://db1/app -d staging=postgres://db2/app',
    'pgfan drift -c pgfan.yaml --schema billing --format json',
  ).action(async (flags: DriftFlags) => {
    process.exitCode = await (await import('./drift.js')).drift(flags);
  });
}

/** An empty list is refused: it is usually an unset variable. */
function schemaNames(text: string, earlier: string[] = []): string[] {
  const given = text.split(',').flatMap((name) => name.trim() || []);
  if (given.length === 0) throw new InvalidArgumentError("It must be a schema's name.");
  if (given.some((name) => name.startsWith('pg_') || name === 'information_schema'))
    throw new InvalidArgumentError("Postgres's own schemas are not compared.");
  return [...new Set([...earlier, ...given])];
}
