// A RESET returns to what a backend logged in with. A startup parameter that was set after the login is set again.
import { serialize } from 'pg-protocol';
import { SqlError, SqlState } from '../../errors.js';
import { nullableSetConfigCalls } from '../../sql/set-config-calls.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { MessageReader } from '../../wire/frontend-messages.js';
import { DISCARD_ALL, RESET_ALL, type Reset, type SettingChanges } from '../../sql/setting-changes.js';
import { FrameType } from '../../wire/messages.js';
import { message } from '../../wire/backend-messages.js';
import { LABEL_SETTINGS } from '../client-settings.js';
import { HIDDEN_STEP, HIDDEN_SYNC, type PendingResponse, type ResponseStatus } from './pending-responses.js';
import { closeMessage, parseMessage, SCRATCH, type LeasedBackend } from './leased-backend.js';
import { isLoginEncoding, literal } from './backend-session-state.js';
import { IDENTITY } from './followed-settings.js';

type StartupValues = ReadonlyMap<string, string>;

const NOTHING = Buffer.alloc(0);

/** The most SQL that is added to one query. */
const MAX_ADDED_BYTES = 1024 * 1024;

/** SET would quote the whole of such a list as one element. */
const QUOTED_LISTS = /^(?:search_path|temp_tablespaces|\w+_preload_libraries)$/;

function namesTakenBy(reset: string, values: StartupValues): string[] {
  const plain = [...values.keys()].filter((name) => !IDENTITY.includes(name));
  if (reset === RESET_ALL) return plain;
  const identity = IDENTITY.filter((name) => values.has(name));
  if (reset === DISCARD_ALL) return [...plain, ...identity];
  if (reset === 'session_authorization') return identity;
  return values.has(reset) ? [reset] : [];
}

/** The statements that restore what a reset takes. SET takes no snapshot, and so lets SET TRANSACTION follow. */
function restoreStatements({ name: reset, local }: Reset, defaults: StartupValues): string[] {
  return namesTakenBy(reset, defaults).map((name) => {
    const value = literal(defaults.get(name)!);
    return QUOTED_LISTS.test(name) || !/^[\w.]{1,63}$/.test(name)
      ? `SELECT WHERE pg_catalog.set_config(${literal(name)}, ${value}, ${local}) IS NULL`
      : `SET ${local ? 'LOCAL ' : ''}"${name}" TO ${value}`;
  });
}

/** The error for SQL that would go on with the server's default in place of the client's. */
export function lostDefaultError(
  { sessionState }: LeasedBackend,
  nestedResets: string[],
): SqlError | undefined {
  if (nestedResets.length === 0) return undefined;
  const { defaults } = sessionState;
  const isLost = (name: string): boolean =>
    name === 'client_encoding'
      ? !isLoginEncoding(defaults.get(name)!)
      : (!sessionState.gotOptions && !LABEL_SETTINGS.has(name)) ||
        (name === 'search_path' && sessionState.schemaPath !== undefined);
  const lost = [...new Set(nestedResets)].flatMap((reset) => namesTakenBy(reset, defaults)).find(isLost);
  if (lost === undefined) return undefined;
  return new SqlError(
    SqlState.notSupported,
    `pgfan cannot return ${lost} to its startup value from set_config or a DO block`,
    {
      hint: 'Send RESET as a statement of its own, or give set_config the value as a constant or a parameter.',
    },
  );
}

/**
 * The error for SQL that may give set_config a null for a startup value that would be lost.
 * `sql` ends with a NUL. `bindTail` is as much as has arrived of its Bind, after the two names.
 */
export function nullSetConfigError(
  leased: LeasedBackend,
  sql: Buffer,
  options: ScanOptions,
  bindTail?: Buffer,
): SqlError | undefined {
  const calls = nullableSetConfigCalls(sql.toString('latin1', 0, sql.indexOf(0)), options);
  const values = bindTail && calls.length > 0 ? parameterValues(bindTail) : [];
  const names = calls.flatMap(({ name, valueParameter }) => {
    if (valueParameter !== undefined && values[valueParameter]) return [];
    const known = typeof name === 'number' ? values[name]?.toString('latin1') : name;
    if (known !== undefined) return [known.toLowerCase()];
    // A computed name may be any. If only the encoding can be lost, the server reports that change.
    return leased.sessionState.gotOptions ? [] : [DISCARD_ALL];
  });
  return lostDefaultError(leased, names);
}

/** The values of a Bind, as far as they have arrived. A null is undefined. */
export function parameterValues(bindTail: Buffer): (Buffer | undefined)[] {
  const reader = new MessageReader(bindTail);
  const values: (Buffer | undefined)[] = [];
  try {
    reader.take(2 * reader.uint16());
    for (let left = reader.uint16(); left > 0; left--) {
      const length = reader.int32();
      values.push(length < 0 ? undefined : reader.take(length));
    }
  } catch {
    // A large Bind is streamed, and its later values count as unknown.
  }
  return values;
}

/** Sends a simple query with the SQL that must follow its resets. If none must, it sends nothing and returns false. */
export function sendQueryWithResets(
  leased: LeasedBackend,
  body: Buffer,
  { resets, isOneStatement }: SettingChanges,
  response: PendingResponse,
): boolean {
  const { defaults } = leased.sessionState;
  const additions: (Reset & { statements: string[] })[] = [];
  let addedBytes = 0;
  for (const reset of resets) {
    // Among other statements, DISCARD ALL fails.
    const statements = isOneStatement || reset.name !== DISCARD_ALL ? restoreStatements(reset, defaults) : [];
    if (statements.length === 0) continue;
    additions.push({ ...reset, statements });
    addedBytes += statements.join(';').length;
    if (addedBytes <= MAX_ADDED_BYTES) continue;
    const problem = 'this query resets startup parameters too often; send it in several parts';
    leased.refuse(new SqlError(SqlState.overLimit, problem), response);
    return true;
  }
  if (additions.length === 0) return false;
  if (isOneStatement) {
    leased.send(message('Q', body), followedByQuery(leased, response, additions[0]!.statements));
    return true;
  }

  const insertions = additions.map(({ end, statements }) => ({ end, text: `;${statements.join(';')}` }));
  let from = 0;
  const parts = insertions.flatMap(({ end, text }) => [body.subarray(from, (from = end)), Buffer.from(text)]);
  const counts = new Map(additions.map(({ ordinal, statements }) => [ordinal, statements.length]));
  let [ordinal, toHide] = [0, 0];
  const rewrite: PendingResponse['rewrite'] = (type, bytes, start, end) => {
    if (type === FrameType.error) return withOwnPosition(bytes.subarray(start, end), body, insertions);
    if (type === FrameType.rowDescription && toHide > 0) return NOTHING;
    if (type !== FrameType.commandComplete) return undefined;
    if (toHide > 0) {
      toHide--;
      return NOTHING;
    }
    if (/^(?:RE)?SET/.test(bytes.toString('latin1', start, end))) toHide = counts.get(ordinal++) ?? 0;
    return undefined;
  };
  const query = message('Q', Buffer.concat([...parts, body.subarray(from)]));
  leased.send(query, { ...response, rewrite, settled: whileRestoring(leased, response.settled) });
  return true;
}

/** Sends an Execute with the SQL that must follow its reset. If none must, it sends nothing and returns false. */
export function sendExecuteWithReset(
  leased: LeasedBackend,
  body: Buffer,
  reset: Reset,
  response: PendingResponse,
): boolean {
  const statements = restoreStatements(reset, leased.sessionState.defaults);
  if (statements.length === 0) return false;
  if (reset.name === DISCARD_ALL) {
    // DISCARD ALL commits at once, so what follows it must not be undone by a later error in the batch.
    leased.send(message('E', body), followedByQuery(leased, response, statements));
    return true;
  }
  leased.send(message('E', body), response);
  sendInBatch(leased, statements);
  return true;
}

/** Runs statements without rows inside the client's batch. The client is not told of the settings that they pass through. */
export function sendInBatch(leased: LeasedBackend, statements: string[]): void {
  const last = { ...HIDDEN_STEP, settled: whileRestoring(leased, undefined) };
  for (const sql of statements) {
    leased.send(closeMessage(SCRATCH), HIDDEN_STEP);
    leased.send(parseMessage(SCRATCH, Buffer.from(`${sql}\0\0\0`)), HIDDEN_STEP);
    leased.send(serialize.bind({ statement: SCRATCH, portal: SCRATCH }), HIDDEN_STEP);
    leased.send(serialize.execute({ portal: SCRATCH }), HIDDEN_STEP);
    leased.send(serialize.close({ type: 'P', name: SCRATCH }), HIDDEN_STEP);
  }
  leased.send(closeMessage(SCRATCH), last);
}

function whileRestoring(
  leased: LeasedBackend,
  also: PendingResponse['settled'],
): (status: ResponseStatus) => void {
  leased.restoring++;
  return (status) => {
    leased.restoring--;
    also?.(status);
  };
}

/** If the request succeeds, `statements` run before the client hears that it is ready, and before its next message. */
function followedByQuery(
  leased: LeasedBackend,
  response: PendingResponse,
  statements: string[],
): PendingResponse {
  const isQuery = response.kind === 'query';
  const first: PendingResponse = { ...response };
  first.settled = whileRestoring(leased, (status) => {
    response.settled?.(status);
    if (status !== 'done') return;
    if (isQuery) first.hidden = true;
    else leased.send(serialize.sync(), HIDDEN_SYNC);
    leased.ownsUnnamed = false;
    leased.send(serialize.query(statements.join(';')), {
      kind: 'query',
      hidden: !isQuery,
      silent: true,
      rewrite: (type) => (type === FrameType.ready ? undefined : NOTHING),
      settled: whileRestoring(leased, (result) => result === 'done' || leased.failRestoring()),
    });
  });
  return first;
}

/** Rewrites an error so that its position counts only the characters of the client's own text. */
function withOwnPosition(error: Buffer, sql: Buffer, insertions: { end: number; text: string }[]): Buffer {
  const fields = error.toString('latin1').replace(/(?<=\0P)\d+(?=\0)/, (written) => {
    let position = Number(written);
    let [from, characters] = [0, 0];
    for (const { end, text } of insertions) {
      characters += [...sql.toString('utf8', from, (from = end))].length;
      if (position <= characters) break;
      position = Math.max(characters + 1, position - text.length);
    }
    return String(position);
  });
  return message('E', Buffer.from(fields, 'latin1'));
}
