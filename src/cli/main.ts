#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, CommanderError, InvalidArgumentError, Option } from 'commander';
import { SetupError } from '../errors.js';
import type { ServeOptions } from './serve.js';

const BAD_CALL = 2;

const { version } = createRequire(import.meta.url)('../../../package.json') as { version: string };

function parsePort(text: string): number {
  if (!/^\d{1,5}$/.test(text) || Number(text) > 65_535)
    throw new InvalidArgumentError('It must be from 0 to 65535.');
  return Number(text);
}

// Each command is imported when it runs, so that none pays for loading the others.
const program = new Command('pgfan')
  .description('Fan SQL out to many Postgres databases.')
  .version(version)
  .exitOverride();

program
  .command('serve')
  .description('run the service')
  .argument('[NAME=DSN...]', "connections, added to the file's")
  .addOption(new Option('-c, --config <file>', 'a YAML or JSON file of settings').env('PGFAN_CONFIG'))
  .option('--host <address>', 'the address to listen on (127.0.0.1)')
  .option('--port <number>', 'the port to listen on (7432)')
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
  .option('--port <number>', 'the port to listen on (7432)', parsePort)
  .addHelpText('after', '\nExamples:\n  pgfan demo\n  pgfan demo --port 8080')
  .action(async (options: { port?: number }) => (await import('./demo.js')).demo(options));

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof SetupError) process.stderr.write(`pgfan: ${error.message}\n`);
  else if (!(error instanceof CommanderError)) throw error;
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : BAD_CALL;
}
