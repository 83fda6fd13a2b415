// Keeps a request's SQL and parameters as JSON bytes, since parsed they take up to ten times their size in the body.
import { createHash } from 'node:crypto';
import { withoutCopyData } from '../sql/statements.js';
import { Ascii } from '../values/ascii.js';
import { parseField } from '../values/json-parser.js';
import { jsonText, type BindValue } from '../values/params.js';
import { readMigrations } from './migrations/files.js';
import type { HeldParams, HeldSql, QueryRequest, Sql } from './request.js';

/** A shorter text of SQL stays a string. */
const COMPACT_TEXT_CHARACTERS = 4096;

/** What V8 takes for each kind of value, beside its characters, bytes or members. */
const SLOT_BYTES = 8;
const STRING_BYTES = 24;
const OBJECT_BYTES = 48;
const BYTE_ARRAY_BYTES = 104;

const TWO_BYTE_CHARACTER = /[\u0100-\uffff]/;

export interface CompactRequest {
  request: QueryRequest;
  /** The memory of all the request's JSON bytes. */
  buffer: ArrayBuffer;
}

/** The result shares no string with `original`'s body once it has been cloned or sent to another thread. */
export function compactRequest(original: QueryRequest, withFingerprint: boolean): CompactRequest {
  const request = { ...original };
  if (withFingerprint) request.fingerprint = fingerprintOf(original);
  if (request.perTarget)
    request.perTarget = Object.fromEntries(
      Object.entries(request.perTarget).map(([name, own]) => [name, { ...own }]),
    );
  if (request.reduce) request.reduce = { ...request.reduce };
  if (request.migrations) request.migrationFiles = readMigrations(request.migrations);
  delete request.migrations;

  const fields: { holder: Pick<QueryRequest, 'sql' | 'params'>; name: 'sql' | 'params'; json: string }[] = [];
  const holders: Pick<QueryRequest, 'sql' | 'params'>[] = [
    request,
    ...Object.values(request.perTarget ?? {}),
    ...(request.migrationFiles ?? []),
  ];
  for (const holder of holders) {
    for (const name of ['sql', 'params'] as const) {
      const value = holder[name] as Sql | BindValue[] | undefined;
      if (value && value.length > (typeof value === 'string' ? COMPACT_TEXT_CHARACTERS : 0))
        fields.push({ holder, name, json: jsonText(value) });
    }
  }
  if (request.reduce?.params?.length)
    fields.push({
      holder: request.reduce,
      name: 'params',
      json: jsonText(request.reduce.params as BindValue[]),
    });
  const bytes = Buffer.allocUnsafeSlow(fields.reduce((sum, { json }) => sum + Buffer.byteLength(json), 0));
  let at = 0;
  for (const { holder, name, json } of fields) {
    const length = bytes.write(json, at);
    holder[name] = new Uint8Array(bytes.buffer, at, length);
    at += length;
  }
  return { request, buffer: bytes.buffer };
}

export function expandSql(sql: HeldSql): Sql {
  return sql instanceof Uint8Array ? (parseField(sql, 'sql') as Sql) : sql;
}

export function expandParams(params: HeldParams): BindValue[] {
  return params instanceof Uint8Array ? (parseField(params, 'params') as BindValue[]) : params;
}

export function isStatementList(sql: HeldSql | undefined): boolean {
  return sql instanceof Uint8Array ? sql[0] === Ascii.openBracket : Array.isArray(sql);
}

/** The same for bodies that differ only in spacing and in the order of keys. A compact request must have come with its own. */
export function fingerprintOf(request: QueryRequest): string {
  return (
    request.fingerprint ??
    createHash('sha256')
      .update(jsonText(request as BindValue, true))
      .digest('base64')
  );
}

/** The memory that plain data takes. */
export function sizeOf(value: unknown): number {
  if (typeof value === 'string')
    return STRING_BYTES + value.length * (TWO_BYTE_CHARACTER.test(value) ? 2 : 1);
  if (typeof value !== 'object' || value === null) return SLOT_BYTES;
  if (ArrayBuffer.isView(value)) return BYTE_ARRAY_BYTES + value.byteLength;
  let bytes = OBJECT_BYTES;
  if (Array.isArray(value)) for (const item of value) bytes += sizeOf(item);
  else for (const key in value) bytes += key.length + sizeOf((value as Record<string, unknown>)[key]);
  return bytes;
}

/** The start of a request's SQL without its parameters and COPY data, at a cost that does not grow with the request. */
export function sqlHeadOf(sql: HeldSql, characters: number): string {
  const headOf = (text: string): string =>
    withoutCopyData(text.slice(0, characters), { standardStrings: true });
  if (typeof sql === 'string') return headOf(sql);
  const items = sql instanceof Uint8Array ? firstStatements(sql, characters) : sql.slice(0, characters);
  const texts = items.map((item) => headOf(typeof item === 'string' ? item : item.sql));
  return texts.join('; ').slice(0, characters);
}

const JSON_TOKEN = /"((?:[^"\\]|\\[^u]|\\u.{4})*)(":?|\\?.{0,4}$)|[[\]{}]/gs;

/** Reads the statements from the first bytes of compact SQL, which may end anywhere. */
function firstStatements(json: Uint8Array, characters: number): string[] {
  const head = new TextDecoder().decode(json.subarray(0, 8 * characters + 64));
  const texts: string[] = [];
  let depth = 0;
  for (const [token, content, ending] of head.matchAll(JSON_TOKEN)) {
    if (content === undefined) depth += token === '[' || token === '{' ? 1 : -1;
    // A parameter lies deeper than the list and its item, and a key is followed by a colon.
    else if (depth <= 2 && ending !== '":') texts.push(JSON.parse(`"${content}"`) as string);
  }
  return texts;
}
