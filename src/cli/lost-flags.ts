// Calls in which commander would drop a flag in silence.
import { CommanderError, Option, type Command } from 'commander';

/** Each says what is to run, or where, so a second value would drop work. Of other flags, the last value holds. */
const SINGLE_VALUED = ['--config', '--url', '--once', '--reduce', '--reduce-on'];

/** Call it once `program` has all its commands. `args` are those that it will parse. */
export function refuseLostFlags(program: Command, args: string[]): void {
  refuseSecondValues(program);
  program.hook('preAction', (_, command) => refuseFlagAsValue(command, args));
  // Otherwise a value such as `-p -Victor` is taken for -V, and nothing runs.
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
