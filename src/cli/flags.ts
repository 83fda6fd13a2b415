// Parsers for the values of flags, the flags that several commands share, and guards against flags that get lost.
import { CommanderError, InvalidArgumentError, Option, type Command } from 'commander';
import type { Wave } from '../api/query-request.js';
import { parseWaves } from '../api/waves.js';

export const DEFAULT_URL = 'http://127.0.0.1:7432';

const LONGEST_MS = 2 ** 31 - 1;
const UNIT_MS = new Map(Object.entries({ ms: 1, s: 1e3, m: 6e4, min: 6e4, h: 36e5, d: 864e5 }));
const DATE_AND_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:\d\d)?)?$/;

export function wholeNumber(min: number, max: number = 2 ** 31 - 1): (text: string) => number {
  return (text) => {
    if (!/^\d+$/.test(text) || Number(text) < min || Number(text) > max)
      throw new InvalidArgumentError(`It must be a whole number from ${min} to ${max}.`);
    return Number(text);
  };
}

/** The unit is required: a bare 30 means seconds to some and milliseconds to others. */
export function milliseconds(text: string): number {
  const ms = durationOf(text);
  if (ms >= 1 && ms <= LONGEST_MS) return ms;
  throw new InvalidArgumentError('It must be a duration with its unit, such as 500ms, 30s, 5min or 2h.');
}

function durationOf(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/.exec(text.toLowerCase()) ?? [];
  return Math.round(Number(amount) * (UNIT_MS.get(unit) ?? NaN));
}

/** Parses an age such as `2h`, a date, or a date with a time. Without an offset, the last two are in UTC, as in the API. */
export function pastTime(text: string): Date {
  const ageMs = durationOf(text);
  if (ageMs >= 0) return new Date(Math.max(0, Date.now() - ageMs));
  const [, day, clock = '00:00', offset = 'Z'] = DATE_AND_TIME.exec(text) ?? [];
  const time = new Date(`${day}T${clock}${offset}`);
  // Date reads the 30th of February as a day in March.
  if (day && !Number.isNaN(time.getTime()) && new Date(day).toISOString().startsWith(day)) return time;
  throw new InvalidArgumentError(
    'It must be an age such as 2h or 7d, or a time such as 2026-03-01 or 2026-03-01T06:00+01:00.',
  );
}

export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

/**
 * Parses a list of selectors. An empty list is refused: it is usually an unset variable, and must not mean every
 * target.
 */
export function names(text: string, earlier: string[] = []): string[] {
  const given = text.split(/[,\n]/).flatMap((name) => name.trim() || []);
  if (given.length === 0) throw new InvalidArgumentError('It must be a name, a group or a glob.');
  return [...earlier, ...given];
}

export function waveList(text: string, earlier: Wave[] = []): Wave[] {
  try {
    return [...earlier, ...parseWaves(text)];
  } catch (error) {
    throw new InvalidArgumentError((error as RangeError).message);
  }
}

export function setting(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ''] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('It must be NAME=VALUE, such as lock_timeout=2s.');
  // Postgres takes a setting's name in any case.
  const known = Object.keys(earlier).find((key) => key.toLowerCase() === name.trim().toLowerCase());
  return { ...earlier, [known ?? name.trim()]: value };
}

/** An option whose choices are case-insensitive, as in the settings file. */
export function choice(flags: string, description: string, choices: readonly string[]): Option {
  return new Option(flags, `${description}: ${choices.join(', ')}`).argParser((text) => {
    if (choices.includes(text.toLowerCase())) return text.toLowerCase();
    throw new InvalidArgumentError(`It must be one of ${choices.join(', ')}.`);
  });
}

export function withUrl(command: Command): Command {
  return command.option(
    '--url <url>',
    `the service (PGFAN_URL, or ${DEFAULT_URL}); its token is read from PGFAN_TOKEN`,
  );
}

export function withTargets(command: Command): Command {
  return command
    .option('-t, --target <names>', 'names, groups or globs; repeatable (default: all)', names)
    .option('-x, --exclude <names>', 'names, groups or globs to leave out; repeatable', names);
}

/** The flags that choose between a service and this process. */
export function withUrlOrConfig(command: Command): Command {
  return withInProcess(withUrl(command.optionsGroup('Through a service, or in this process:')));
}

export function withInProcess(command: Command): Command {
  return command
    .addOption(
      new Option('-c, --config <file>', 'run in process with these settings (PGFAN_CONFIG)').conflicts('url'),
    )
    .addOption(
      new Option('-d, --db <name=dsn>', 'run in process with this connection; repeatable')
        .argParser(repeated)
        .conflicts('url'),
    );
}

/** The flags that say when each target runs. */
export function withScheduling(command: Command): Command {
  return command
    .option('-j, --concurrency <n>', 'the most targets running at once', wholeNumber(1))
    .option('--waves <list>', 'run in stages, each only if all before it succeeded: 1,10%,eu+us', waveList)
    .option('--stop-on-error', 'start no more targets after a failure')
    .option('--timeout <duration>', 'a deadline for the whole run, such as 30s', milliseconds)
    .option('--target-timeout <duration>', 'a deadline for each target', milliseconds);
}

export function withExamples(command: Command, ...examples: string[]): Command {
  return command.addHelpText('after', `\nExamples:\n${examples.map((line) => `  ${line}`).join('\n')}`);
}

/** These flags say what to run or where, so a second value would drop work. For other flags the last value wins. */
const SINGLE_VALUED = ['--config', '--url', '--request', '--once', '--table', '--reduce', '--reduce-on'];

/**
 * Refuses calls in which commander would silently drop a flag. `program` must have all its commands, and `args`
 * are the arguments that it will parse.
 */
export function refuseLostFlags(program: Command, args: string[]): void {
  refuseSecondValues(program);
  program.hook('preAction', (_, command) => refuseFlagAsValue(command, args));
  // Without positional options, a value such as `-p -Victor` is taken for -V, and nothing runs.
  program.enablePositionalOptions();
  for (const command of program.commands)
    command.addOption(new Option('-V, --version').hideHelp()).on('option:version', () => {
      process.stdout.write(`${program.version()}\n`);
      throw new CommanderError(0, 'commander.version', '');
    });
}

function refuseSecondValues(command: Command): void {
  for (const option of command.options) {
    if (!SINGLE_VALUED.includes(option.long ?? '')) continue;
    let first: string | undefined;
    command.on(`option:${option.name()}`, (text: string) => {
      if ((first ??= text) !== text) command.error(`${option.long} takes one value, but is given two`);
    });
  }
  command.commands.forEach(refuseSecondValues);
}

/** With an unset variable, `--label $NAME --dry-run` would be a real run with a strange label. */
function refuseFlagAsValue(command: Command, args: string[]): void {
  const optionOf = (arg: string | undefined): Option | undefined =>
    command.options.find(({ short, long }) => arg !== undefined && (arg === short || arg === long));
  for (let at = 0; at < args.length && args[at] !== '--'; at++) {
    const option = optionOf(args[at]);
    if (!option?.required) continue;
    const value = args[++at];
    if (optionOf(value?.startsWith('--') ? value.split('=')[0] : value))
      command.error(
        `${option.long} has no value, since a flag follows it; if that is its value, write ${option.long}=VALUE`,
      );
  }
}
