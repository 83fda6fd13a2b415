// Parsers for the values of flags, and the flags that several commands share.
import { InvalidArgumentError, Option, type Command } from 'commander';

export const DEFAULT_URL = 'http://127.0.0.1:7432';

const LONGEST_MS = 2 ** 31 - 1;
const UNIT_MS = new Map(Object.entries({ ms: 1, s: 1e3, m: 6e4, min: 6e4, h: 36e5, d: 864e5 }));

export function wholeNumber(min: number, max: number = 2 ** 31 - 1): (text: string) => number {
  return (text) => {
    if (!/^\d+$/.test(text) || Number(text) < min || Number(text) > max)
      throw new InvalidArgumentError(`It must be a whole number from ${min} to ${max}.`);
    return Number(text);
  };
}

/** The unit is required: a bare 30 means seconds to some and milliseconds to others. */
export function milliseconds(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/.exec(text.toLowerCase()) ?? [];
  const ms = Math.round(Number(amount) * (UNIT_MS.get(unit) ?? NaN));
  if (ms >= 1 && ms <= LONGEST_MS) return ms;
  throw new InvalidArgumentError('It must be a duration with its unit, such as 500ms, 30s, 5min or 2h.');
}

export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

/** An empty one is refused: it is usually an unset variable, and must not come to mean every target. */
export function names(text: string, earlier: string[] = []): string[] {
  const given = text.split(/[,\n]/).flatMap((name) => name.trim() || []);
  if (given.length === 0) throw new InvalidArgumentError('It must be a name, a group or a glob.');
  return [...earlier, ...given];
}

export function setting(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ''] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('It must be NAME=VALUE, such as lock_timeout=2s.');
  // Postgres takes a setting's name in any case.
  const known = Object.keys(earlier).find((key) => key.toLowerCase() === name.trim().toLowerCase());
  return { ...earlier, [known ?? name.trim()]: value };
}

/** Takes its choices in any case, as the settings file does. */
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

export function withExamples(command: Command, ...examples: string[]): Command {
  return command.addHelpText('after', `\nExamples:\n${examples.map((line) => `  ${line}`).join('\n')}`);
}
