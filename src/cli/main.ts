#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, CommanderError, Option } from 'commander';
import type { CheckOptions } from './check/check.js';
import { addDriftCommand } from './drift/command.js';
import { Exit, explainFailure } from './exit-status.js';
import { choice, refuseLostFlags, wholeNumber, withExamples } from './flags.js';
import { addLoadCommand } from './load/command.js';
import { addMigrateCommand } from './migrate/command.js';
import { addQueryCommand, escapeLeadingComments } from './query/command.js';
import type { ServeOptions } from './serve.js';
import {
  addActivityCommand,
  addConnectionsCommand,
  addJobsCommand,
  addNoticesCommand,
  addSchedulesCommand,
  addTransactionsCommand,
} from './service/commands.js';
import { safeLine, safeLines } from './terminal/safe-text.js';

const CHECKS_AT_ONCE = 8;

const { version } = createRequire(import.meta.url)('../../../package.json') as { version: string };

/** Formats a usage error as one line, hiding any DSN that was put in the wrong place. */
function oneLine(message: string): string {
  const line = message
    .trim()
    .replace(/^error: /, '')
    .replace(/\s*\n/g, ' ');
  return safeLine(line.replace(/'[^']*(?::\/\/|password\s*=).*'/i, "'(not shown)'"));
}

// Each command is imported when it runs, so that none pays for loading the others.
const program = new Command('pgfan')
  .description('Fan SQL out to many Postgres databases.')
  .version(version)
  .configureOutput({ outputError: (message, write) => write(`pgfan: ${oneLine(message)}\n`) })
  .exitOverride();

withExamples(
  program,
  'pgfan demo',
  "pgfan query -d eu=postgres://db1/app -d us=postgres://db2/app 'table plans'",
  'pgfan migrate up db/migrations --config pgfan.yaml',
  'pgfan serve --config pgfan.yaml',
  'pgfan query --help',
);

addQueryCommand(program);
addMigrateCommand(program);
addDriftCommand(program);
addLoadCommand(program);

withExamples(
  program.command('check'),
  'pgfan check --config pgfan.yaml',
  'pgfan check eu=postgres://app@db1/app',
)
  .description('validate settings, and try every connection and the journal')
  .argument('[NAME=DSN...]', "connections, added to the file's")
  .addOption(new Option('-c, --config <file>', 'a YAML or JSON file of settings').env('PGFAN_CONFIG'))
  .option('-j, --concurrency <n>', 'the most connections tried at once', wholeNumber(1), CHECKS_AT_ONCE)
  .addOption(choice('--format <format>', 'of the report', ['table', 'json']))
  .action(async (connections: string[], options: CheckOptions) => {
    process.exitCode = await (await import('./check/check.js')).check(connections, options);
  });

program
  .command('serve')
  .description('run the service')
  .argument('[NAME=DSN...]', "connections, added to the file's")
  .addOption(new Option('-c, --config <file>', 'a YAML or JSON file of settings').env('PGFAN_CONFIG'))
  .option('--host <address>', 'the address to listen on (127.0.0.1)')
  .option('--port <number>', 'the port to listen on (7432)')
  .option('--processes <n>', 'how many processes serve, or auto for one a core (1)')
  .option('--log-level <level>', 'debug, info, warn, error or silent (info)')
  .addHelpText(
    'after',
    '\nExamples:\n  pgfan serve --config pgfan.yaml\n  pgfan serve eu=postgres://app@db1/app us=postgres://app@db2/app',
  )
  .action(async (connections: string[], options: ServeOptions) =>
    (await import('./serve.js')).serve(connections, options),
  );

program
  .command('demo')
  .description('serve sample shards from a throwaway Postgres')
  .option('--port <number>', 'the port to listen on (7432)', wholeNumber(0, 65_535))
  .addHelpText('after', '\nExamples:\n  pgfan demo\n  pgfan demo --port 8080')
  .action(async (options: { port?: number }) => (await import('./demo.js')).demo(options));

addActivityCommand(program);
addJobsCommand(program);
addSchedulesCommand(program);
addTransactionsCommand(program);
addConnectionsCommand(program);
addNoticesCommand(program);

// A reader such as `head` may leave before the help has been written.
program.on('beforeAllHelp', () => process.stdout.on('error', () => undefined));

const args = escapeLeadingComments(program, process.argv.slice(2));
refuseLostFlags(program, args);

try {
  await program.parseAsync(args, { from: 'user' });
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? Exit.ok : Exit.badCall;
  } else {
    const failure = explainFailure(error);
    if (!failure) throw error;
    process.stderr.write(`pgfan: ${safeLines(failure.message).join('\n')}\n`);
    process.exitCode = failure.status;
  }
}
