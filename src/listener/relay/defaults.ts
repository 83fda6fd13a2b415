// A RESET returns to what a backend logged in with. A startup parameter that was set after the login is set again.
import { serialize } from 'pg-protocol';
import { SqlError, SqlState } from '../../errors.js';
import { nullableSetConfigCalls } from '../../sql/set-config-calls.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { MessageReader } from '../../wire/frontend-messages.js';
import { DISCARD_ALL, RESET_ALL, type Reset, type SettingChanges } from '../../sql/setting-changes.js';
import { FrameType } from '../../wire/messages.js';
import { message } from '../../wire/backend-messages.js';
import { LABELS } from '../client-settings.js';
import { HIDDEN_STEP, HIDDEN_SYNC, type Expectation, type Outcome } from './expectations.js';
import { closeOf, parseOf, refuse, SCRATCH, send, type Line } from './line.js';
import { isLoginEncoding, literal } from './residue.js';

type Defaults = ReadonlyMap<string, string>;

const NOTHING = Buffer.alloc(0);

/** Of the statements that are put into one query. */
const MAX_ADDED_BYTES = 1024 * 1024;

/** RESET ALL leaves these. They are set last and in this order, since either may take away a right. */
const IDENTITY = ['session_authorization', 'role'];

/** SET would quote the whole of such a list as one element. */
const QUOTED_LISTS = /^(?:search_path|temp_tablespaces|\w+_preload_libraries)$/;

function namesTakenBy(reset: string, values: Defaults): string[] {
  const plain = [...values.keys()].filter((name) => !IDENTITY.includes(name));
  if (reset === RESET_ALL) return plain;
  const identity = IDENTITY.filter((name) => values.has(name));
  if (reset === DISCARD_ALL) return [...plain, ...identity];
  if (reset === 'session_authorization') return identity;
  return values.has(reset) ? [reset] : [];
}

/** Statements without rows. SET is preferred, since it takes no snapshot and so lets SET TRANSACTION follow. */
function restoring({ name: reset, local }: Reset, defaults: Defaults): string[] {
  return namesTakenBy(reset, defaults).map((name) => {
    const value = literal(defaults.get(name)!);
    return QUOTED_LISTS.test(name) || !/^[\w.]{1,63}$/.test(name)
      ? `SELECT WHERE pg_catalog.set_config(${literal(name)}, ${value}, ${local}) IS NULL`
      : `SET ${local ? 'LOCAL ' : ''}"${name}" TO ${value}`;
  });
}

/** The error for SQL that would go on with the server's default in place of the client's. */
export function unrestorable({ residue }: Line, nestedResets: string[]): SqlError | undefined {
  if (nestedResets.length === 0) return undefined;
  const { defaults } = residue;
  const isLost = (name: string): boolean =>
    name === 'client_encoding'
      ? !isLoginEncoding(defaults.get(name)!)
      : !residue.gotOptions && !LABELS.has(name);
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
export function unrestorableCall(
  line: Line,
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
    return line.residue.gotOptions ? [] : [DISCARD_ALL];
  });
  return unrestorable(line, names);
}

/** The values of a Bind, as far as they have arrived. A null is undefined. */
function parameterValues(bindTail: Buffer): (Buffer | undefined)[] {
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

/** Sends a simple query with what must follow its resets. False if nothing must, and it has not been sent. */
export function sendQueryWithResets(
  line: Line,
  body: Buffer,
  { resets, isOneStatement }: SettingChanges,
  expectation: Expectation,
): boolean {
  const { defaults } = line.residue;
  const additions: (Reset & { statements: string[] })[] = [];
  let addedBytes = 0;
  for (const reset of resets) {
    // Among other statements, DISCARD ALL fails.
    const statements = isOneStatement || reset.name !== DISCARD_ALL ? restoring(reset, defaults) : [];
    if (statements.length === 0) continue;
    additions.push({ ...reset, statements });
    addedBytes += statements.join(';').length;
    if (addedBytes <= MAX_ADDED_BYTES) continue;
    const problem = 'this query resets startup parameters too often; send it in several parts';
    refuse(line, new SqlError(SqlState.overLimit, problem), expectation);
    return true;
  }
  if (additions.length === 0) return false;
  if (isOneStatement) {
    send(line, message('Q', body), followedByQuery(line, expectation, additions[0]!.statements));
    return true;
  }

  const insertions = additions.map(({ end, statements }) => ({ end, text: `;${statements.join(';')}` }));
  let from = 0;
  const parts = insertions.flatMap(({ end, text }) => [body.subarray(from, (from = end)), Buffer.from(text)]);
  const counts = new Map(additions.map(({ ordinal, statements }) => [ordinal, statements.length]));
  let [ordinal, toHide] = [0, 0];
  const rewrite: Expectation['rewrite'] = (type, bytes, start, end) => {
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
  send(line, query, { ...expectation, rewrite, settled: whileRestoring(line, expectation.settled) });
  return true;
}

/** Sends an Execute with what must follow its reset. False if nothing must, and it has not been sent. */
export function sendExecuteWithReset(
  line: Line,
  body: Buffer,
  reset: Reset,
  expectation: Expectation,
): boolean {
  const statements = restoring(reset, line.residue.defaults);
  if (statements.length === 0) return false;
  if (reset.name === DISCARD_ALL) {
    // It commits at once, so what follows it must not be undone by a later error in the batch.
    send(line, message('E', body), followedByQuery(line, expectation, statements));
    return true;
  }
  const last = { ...HIDDEN_STEP, settled: whileRestoring(line, undefined) };
  send(line, message('E', body), expectation);
  for (const sql of statements) {
    send(line, closeOf(SCRATCH), HIDDEN_STEP);
    send(line, parseOf(SCRATCH, Buffer.from(`${sql}\0\0\0`)), HIDDEN_STEP);
    send(line, serialize.bind({ statement: SCRATCH, portal: SCRATCH }), HIDDEN_STEP);
    send(line, serialize.execute({ portal: SCRATCH }), HIDDEN_STEP);
    send(line, serialize.close({ type: 'P', name: SCRATCH }), HIDDEN_STEP);
  }
  send(line, closeOf(SCRATCH), last);
  return true;
}

function whileRestoring(line: Line, also: Expectation['settled']): (outcome: Outcome) => void {
  line.restoring++;
  return (outcome) => {
    line.restoring--;
    also?.(outcome);
  };
}

/** If the request succeeds, `statements` run before the client hears that it is ready, and before its next message. */
function followedByQuery(line: Line, expectation: Expectation, statements: string[]): Expectation {
  const isQuery = expectation.kind === 'query';
  const first: Expectation = { ...expectation };
  first.settled = whileRestoring(line, (outcome) => {
    expectation.settled?.(outcome);
    if (outcome !== 'done') return;
    if (isQuery) first.hidden = true;
    else send(line, serialize.sync(), HIDDEN_SYNC);
    line.ownsUnnamed = false;
    send(line, serialize.query(statements.join(';')), {
      kind: 'query',
      hidden: !isQuery,
      silent: true,
      rewrite: (type) => (type === FrameType.ready ? undefined : NOTHING),
      settled: whileRestoring(line, (result) => result === 'done' || line.failRestoring()),
    });
  });
  return first;
}

/** An error whose position counts the characters of the client's own text. */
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
