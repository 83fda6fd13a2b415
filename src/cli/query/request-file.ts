// `pgfan query --request`: a request body from a file, with the flags laid over it.
import { buffer } from 'node:stream/consumers';
import { RawJson } from '../../client/encode.js';
import type { QueryRequest, TargetOutcome } from '../../client/types.js';
import { decodeText, readTextFile } from '../../config/text-file.js';
import { Refusal, SetupError } from '../../errors.js';
import { ExactNumber, parseJson } from '../../values/json-parser.js';
import type { SqlSource } from './sql-source.js';

/** The service's own limit. */
const MAX_DEPTH = 128;

/** Only the service checks the fields, so each may hold any JSON. Numbers in `params` keep their spelling. */
export async function readRequestFile(path: string): Promise<QueryRequest> {
  const name = path === '-' ? 'stdin' : path;
  const text = path === '-' ? decodeText(await buffer(process.stdin), name) : readTextFile(path);
  let body: unknown;
  try {
    body = withRawNumbers(parseJson(text, { maxDepth: MAX_DEPTH }));
  } catch (error) {
    throw error instanceof Refusal ? new SetupError(`${name}: ${error.message}`) : error;
  }
  if (!isObject(body))
    throw new SetupError(`${name}: a request is a JSON object, such as {"targets": "*", "sql": "select 1"}`);
  return body;
}

function withRawNumbers(value: unknown): unknown {
  if (value instanceof ExactNumber) return new RawJson(value.text);
  if (Array.isArray(value)) return value.map(withRawNumbers);
  if (!isObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, withRawNumbers(member)]));
}

/** A flag replaces its field, but adds to `exclude`, `settings`, `notices` and `reduce`. */
export function withFlags(body: QueryRequest, given: QueryRequest): QueryRequest {
  const refuse = (flag: string, field: string): never => {
    throw new SetupError(`${flag} cannot go with a request that has its own ${field}`);
  };
  if (given.sql !== undefined && (body.sql ?? body.migrations) !== undefined)
    refuse('SQL or -f', body.sql === undefined ? 'migrations' : 'sql');
  if (given.once !== undefined && (body.once ?? given.once) !== given.once) refuse('--once', 'once');
  if (given.reduce?.sql !== undefined && body.reduce?.sql !== undefined) refuse('--reduce', 'reduce');

  const request = { ...body, ...defined(given) };
  if (given.exclude && body.exclude !== undefined) request.exclude = [body.exclude, given.exclude].flat();
  for (const field of ['settings', 'notices', 'reduce'] as const) {
    if (body[field] !== undefined) Object.assign(request, { [field]: merged(body[field], given[field]) });
  }
  return request;
}

/** The SQL that a target's error points into. The service has accepted the request, so its fields are sound. */
export function sourceOfError(
  request: QueryRequest,
  { target, error }: TargetOutcome,
  script: SqlSource | undefined,
): { source: SqlSource | undefined; statement: number | undefined } {
  const { position, statement } = error!;
  const sql = request.perTarget?.[target]?.sql ?? request.sql;
  if (script && sql === script.text) return { source: script, statement };
  if (sql === undefined || (position ?? statement) === undefined) return { source: undefined, statement };
  if (typeof sql === 'string') return { source: { text: sql }, statement };
  const item = statement === undefined ? undefined : sql[statement];
  if (item === undefined) return { source: undefined, statement };
  return {
    source: { text: typeof item === 'string' ? item : item.sql, file: `sql[${statement}]` },
    statement: 0,
  };
}

/** A field that is no object stays as it is, for the service to refuse. Names match in any case, as those of settings do. */
function merged(own: unknown, given: object = {}): unknown {
  if (!isObject(own)) return own;
  const replaced = new Set(Object.keys(defined(given)).map((name) => name.toLowerCase()));
  const kept = Object.entries(own).filter(([name]) => !replaced.has(name.toLowerCase()));
  return { ...Object.fromEntries(kept), ...defined(given) };
}

function defined<Fields extends object>(fields: Fields): Fields {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Fields;
}

function isObject(value: unknown): value is object {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
