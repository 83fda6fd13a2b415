import { faultOfCron, isTimeZone } from './cron.js';
import { isMap, SpelledNumber, valueAt, type ConfigReader, type KeyPath } from './reader.js';
import { messageOf } from '../errors.js';
import { scheduleSchema } from './schema.js';
import type { Access, AuthConfig, ScheduleConfig } from './types.js';

/** Throws for the JSON of a request that a token with this access could not run on any fleet. */
export type RequestCheck = (json: string, access: Access) => void;

const EXAMPLE = '[{ name: nightly, cron: "0 3 * * *", request: { targets: "*", sql: analyze } }]';

const JSON_NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;

export function readSchedules(
  reader: ConfigReader,
  { tokens }: AuthConfig,
  checkRequest: RequestCheck | undefined,
): ScheduleConfig[] {
  const schedules: ScheduleConfig[] = [];
  const names = new Set<string | null>();
  for (const path of reader.entries(['schedules'], EXAMPLE)) {
    const { name, cron, timezone, as } = reader.section(path, scheduleSchema);
    const report = (key: string, cause: string): void => reader.problems.add([...path, key], cause);
    if (names.has(name)) report('name', 'another schedule has this name');
    names.add(name);
    const fault = cron === null ? undefined : faultOfCron(cron);
    if (fault) report('cron', fault);
    if (!isTimeZone(timezone))
      report('timezone', 'must be the name of a time zone, such as Europe/Berlin or UTC');
    const token = tokens.find((each) => each.name === as);
    if (as !== undefined && !token) report('as', 'no entry of auth.tokens has this name');
    if (as === undefined && tokens.length > 0)
      report('as', 'is missing; give the name of the token whose rights the schedule runs with');

    const request = readRequest(reader, [...path, 'request'], name ?? '');
    if (request === undefined) continue;
    try {
      checkRequest?.(request, token?.access ?? 'admin');
    } catch (error) {
      report('request', messageOf(error));
    }
    if (name !== null && cron !== null) schedules.push({ name, cron, timezone, as, request });
  }
  return schedules;
}

/** Returns the request as JSON, unless it has a problem. */
function readRequest(reader: ConfigReader, path: KeyPath, label: string): string | undefined {
  const { problems, source } = reader;
  const request = valueAt(source.typedRoot?.() ?? source.root, path);
  const before = problems.count;
  if (!isPlainMap(request)) {
    const cause =
      request === undefined ? 'is missing' : 'must be a map, such as { targets: "*", sql: analyze }';
    return void problems.add(path, cause);
  }
  if (request.session !== undefined)
    problems.add([...path, 'session'], "a session is its caller's, so a schedule cannot use one");
  if (request.label !== undefined)
    problems.add([...path, 'label'], "a scheduled job's label is the schedule's name, so leave this out");
  const json = jsonOf(reader, { ...request, label }, path);
  return problems.count === before ? json : undefined;
}

function jsonOf(reader: ConfigReader, value: unknown, path: KeyPath): string {
  if (typeof value === 'string') return JSON.stringify(reader.expandBesideSql(value, path));
  if (value === null || typeof value === 'boolean') return String(value);
  if (Array.isArray(value))
    return `[${value.map((item, index) => jsonOf(reader, item, [...path, index])).join(',')}]`;
  if (isPlainMap(value)) {
    const members = Object.entries(value)
      .filter(([, item]) => item !== undefined)
      .map(([key, item]) => `${JSON.stringify(key)}:${jsonOf(reader, item, [...path, key])}`);
    return `{${members.join(',')}}`;
  }
  const isNumber = typeof value === 'number' || typeof value === 'bigint';
  const digits = value instanceof SpelledNumber ? value.text : isNumber ? String(value) : '';
  // YAML reads 007 as 7 and 0x1F as 31, which is seldom what was meant.
  if (!JSON_NUMBER.test(digits))
    reader.problems.add(path, 'must be written as in JSON, or in quotes if it is text');
  return digits;
}

function isPlainMap(value: unknown): value is Record<string, unknown> {
  return isMap(value) && !(value instanceof SpelledNumber);
}
