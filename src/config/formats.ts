// The kinds of value a setting can take. Convict's own are too lenient: it reads the port "80x" as 80.
import { isIPv6 } from 'node:net';
import convict from 'convict';
import { usableCores } from './cores.js';

export interface SettingFormat<T> {
  /** The words that complete the message "must be ...". Convict also knows the format by this name. */
  expects: string;
  parse(text: string): T | undefined;
}

/** What convict stores for text that its format refuses. `ConfigReader` reports it and restores the default. */
export const INVALID = Symbol('invalid');

function defineFormat<T>(expects: string, parse: SettingFormat<T>['parse']): SettingFormat<T> {
  // Convict demands a `validate`, but `coerce` has already checked the value.
  convict.addFormat({
    name: expects,
    coerce: (text: string) => parse(text) ?? INVALID,
    validate: () => undefined,
  });
  return { expects, parse };
}

export const text = defineFormat('text that is not empty and holds no NUL', (value) =>
  value.includes('\0') ? undefined : value.trim() || undefined,
);

/** A password is not trimmed, since spaces may be part of it. */
export const secret = defineFormat('a password that is not empty and holds no NUL', (value) =>
  value === '' || value.includes('\0') ? undefined : value,
);

export const host = defineFormat('a host name or an IP address, without a port', (value) => {
  const address = value.trim().replace(/^\[(.*)\]$/, '$1');
  return /^[\w.-]+$/.test(address) || isIPv6(address) ? address : undefined;
});

// A name of dots alone could not stand in a URL's path.
export const name = defineFormat(
  'a name without spaces, commas, slashes, control characters or any of *?[]{}',
  (value) => (/^\.*$|[\s,/\\*?[\]{}\p{Cc}\p{Cf}\p{Cs}]/u.test(value) ? undefined : value),
);

/** A schema's name is taken as it is, but Postgres would cut a longer one. */
export const schemaName = defineFormat(
  "a schema's name of 1 to 63 bytes, without quotes around it",
  (value) =>
    value === '' || value.includes('\0') || /^".*"$/s.test(value) || Buffer.byteLength(value) > 63
      ? undefined
      : value,
);

export const instanceName = defineFormat(
  '1 to 16 letters and digits',
  (value) => /^[a-z\d]{1,16}$/i.exec(value.trim())?.[0],
);

export const token = defineFormat(
  'printable ASCII without spaces',
  (value) => /^[!-~]+$/.exec(value.trim())?.[0],
);

const FLAGS = new Map(
  Object.entries({ true: true, yes: true, on: true, 1: true, false: false, no: false, off: false, 0: false }),
);

export const flag = defineFormat('true or false', (value) => FLAGS.get(value.trim().toLowerCase()));

export function oneOf<const T extends string>(
  choices: readonly T[],
  synonyms: Record<string, NoInfer<T>> = {},
): SettingFormat<T> {
  const meanings = new Map([
    ...choices.map((choice) => [choice, choice] as const),
    ...Object.entries(synonyms),
  ]);
  return defineFormat(`one of ${choices.join(', ')}`, (value) => meanings.get(value.trim().toLowerCase()));
}

export function integer(min: number, max: number): SettingFormat<number> {
  return defineFormat(`a whole number from ${min} to ${max}`, (value) =>
    within(wholeNumber(value), min, max),
  );
}

const MAX_PROCESSES = 256;

export const processCount = defineFormat(`auto, or a whole number from 1 to ${MAX_PROCESSES}`, (value) =>
  value.trim().toLowerCase() === 'auto'
    ? Math.min(usableCores(), MAX_PROCESSES)
    : within(wholeNumber(value), 1, MAX_PROCESSES),
);

// Size units are powers of 1024, as in postgresql.conf.
const SIZE_UNITS = new Map([
  ['b', 1],
  ...['k', 'm', 'g', 't'].flatMap((prefix, index) =>
    [`${prefix}b`, `${prefix}ib`].map((unit) => [unit, 1024 ** (index + 1)] as const),
  ),
]);

export function size(min: string, max: string): SettingFormat<number> {
  return quantity(`a size from ${min} to ${max}, as bytes or with kB, MB or GB`, SIZE_UNITS, min, max);
}

const DURATION_UNITS = new Map(Object.entries({ ms: 1, s: 1e3, m: 6e4, min: 6e4, h: 36e5, d: 864e5 }));

/** Node fires a timer of 2^31 ms (24.8 days) or more at once. */
const LONGEST_TIMER = '24d';

export function duration(min: string, max: string = LONGEST_TIMER): SettingFormat<number> {
  const expects = `a duration from ${min} to ${max}, as milliseconds or with ms, s, min, h or d`;
  return quantity(expects, DURATION_UNITS, min, max);
}

function quantity(
  expects: string,
  units: Map<string, number>,
  min: string,
  max: string,
): SettingFormat<number> {
  const measure = (value: string): number => {
    const [, amount, unit] = /^(\d+(?:\.\d+)?)\s*([a-z]+)$/.exec(value.trim().toLowerCase()) ?? [];
    return unit ? Math.round(Number(amount) * (units.get(unit) ?? NaN)) : wholeNumber(value);
  };
  return defineFormat(expects, (value) => within(measure(value), measure(min), measure(max)));
}

/** A whole number may be written as 100_000 or 10.0, but not as 10.000, which may mean ten thousand. */
function wholeNumber(value: string): number {
  return /^\d[\d_]*(\.0)?$/.test(value.trim()) ? Number(value.replaceAll('_', '')) : NaN;
}

function within(value: number, min: number, max: number): number | undefined {
  return value >= min && value <= max ? value : undefined;
}
