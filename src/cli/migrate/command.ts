import type { Command } from 'commander';
import type { MigrateAction } from '../../analysis/migrations/standings.js';
import { NOTICE_LEVELS } from '../../config/types.js';
import {
  choice,
  milliseconds,
  setting,
  wholeNumber,
  withExamples,
  withScheduling,
  withTargets,
  withUrlOrConfig,
} from '../flags.js';
import type { MigrateFlags } from './migrate.js';

const MAX_LOCK_RETRIES = 1000;

const EXIT_STATUS = `
Exit status: 0 all ok; 1 a target failed or was refused, or the outcome is
unknown; 2 a bad call or folder, and nothing ran; 130 interrupted.`;

const STATUS_EXIT_STATUS = `
Exit status: 0 all are up to date; 1 a target could not be read; 2 a bad call or
folder; 3 a target is behind or has a problem; 130 interrupted.`;

export function addMigrateCommand(program: Command): void {
  const migrate = withExamples(
    program.command('migrate').description('apply a folder of migrations to many databases'),
    'pgfan migrate status db/migrations',
    'pgfan migrate up db/migrations --waves 1,10%',
    'pgfan migrate up --help',
  );

  addAction(
    migrate,
    'up',
    'take each target through its pending files, in order',
    (up) =>
      up
        .option('--to <version>', 'stop after this version')
        .option('--dry-run', 'run the pending files, then roll them back')
        .option('--out-of-order', 'apply pending files that are older than applied ones')
        .option('--lock-timeout <duration>', 'the longest wait for a lock, or 0 for any (2s)', lockTimeout)
        .option('--lock-retries <n>', 'tries after a lock timeout (5)', wholeNumber(0, MAX_LOCK_RETRIES)),
    'pgfan migrate up db/migrations --dry-run',
    'pgfan migrate up db/migrations -t tenants --waves 1,10% -j 8',
    'pgfan migrate up db/migrations -d app=postgres://db1/app --to 12',
  );
  addAction(
    migrate,
    'status',
    'group the targets by where they stand; it writes nothing',
    (status) => status.option('--out-of-order', 'take an older pending file for no problem'),
    'pgfan migrate status db/migrations',
    'pgfan migrate status db/migrations -c pgfan.yaml --format json',
  );
  addAction(
    migrate,
    'adopt',
    "record the files in another tool's history as applied, without running them",
    (adopt) =>
      adopt
        .option('--at <version>', 'record all files up to this version, whatever the history')
        .option('--dry-run', 'only tell what it would record'),
    'pgfan migrate adopt db/migrations',
    'pgfan migrate adopt db/migrations -t eu1 --at 12',
  );
  addAction(
    migrate,
    'repair',
    'accept edited files, and let a half-applied file run again',
    (repair) => repair.option('--dry-run', 'only tell what it would repair'),
    'pgfan migrate repair db/migrations --dry-run',
    'pgfan migrate repair db/migrations -t eu1',
  );
}

function addAction(
  migrate: Command,
  action: MigrateAction,
  description: string,
  addOwnFlags: (command: Command) => void,
  ...examples: string[]
): void {
  const command = migrate
    .command(action)
    .description(description)
    .argument('<DIR>', 'the folder of migrations');
  addOwnFlags(command.optionsGroup('What to do, and where:'));
  withTargets(command).option('-s, --set <name=value>', 'a server setting for this run; repeatable', setting);
  withUrlOrConfig(command).option('--detach', "submit it as a job of the service, and print the job's id");
  withScheduling(command.optionsGroup('How to run it:')).option(
    '--label <text>',
    'shown in job lists and logs',
  );
  command
    .optionsGroup('What to print:')
    .addOption(choice('--format <format>', 'of the outcome (default: table)', ['table', 'json']))
    .addOption(choice('--notices <level>', 'the least severity shown', NOTICE_LEVELS))
    .option('-q, --quiet', 'no progress, notices or summary, unless something is wrong')
    .addHelpText('after', action === 'status' ? STATUS_EXIT_STATUS : EXIT_STATUS);
  withExamples(command, ...examples).action(async (folder: string, flags: MigrateFlags) => {
    process.exitCode = await (await import('./migrate.js')).migrate(action, folder, flags);
  });
}

function lockTimeout(text: string): number {
  return /^0 ?(?:ms|s)?$/.test(text) ? 0 : milliseconds(text);
}
