// pgfan's own small queries, whose answers are wanted as strings.
import { serialize } from 'pg-protocol';
import { protocolViolation, SqlError, SqlState } from '../errors.js';
import type { Backend } from './backend.js';

export type TextRow = (string | null)[];

/** A command's answer is held in memory, so its size is limited. */
const MAX_ANSWER_BYTES = 16 * 1024 * 1024;

/** Runs `sql`, as a simple query unless there are `params`, and rejects with a SqlError if it fails. */
export function command(backend: Backend, sql: string, params?: (string | null)[]): Promise<TextRow[]> {
  const request = params
    ? Buffer.concat([
        serialize.parse({ text: sql }),
        serialize.bind({ values: params }),
        serialize.execute(),
        serialize.sync(),
      ])
    : serialize.query(sql);
  return send(backend, request);
}

/**
 * Runs `sql`, in which only the last statement may have `tag`. An error after that tag undoes nothing, and is ignored: a server
 * that logs durations raises a cancel there, if it arrived while the transaction was being flushed.
 */
export function commitCommand(
  backend: Backend,
  sql: string,
  tag: 'COMMIT' | 'PREPARE TRANSACTION' = 'COMMIT',
): Promise<TextRow[]> {
  return send(backend, serialize.query(sql), tag);
}

function send(backend: Backend, request: Buffer, finalTag?: string): Promise<TextRow[]> {
  const tooLarge = (): SqlError => new SqlError(SqlState.overLimit, 'the answer is too large to hold');

  return new Promise((resolve, reject) => {
    const rows: TextRow[] = [];
    let answerBytes = 0;
    let failure: SqlError | undefined;
    let isFinal = false;
    backend.send(request, {
      row(bytes, start, end) {
        answerBytes += end - start;
        if (answerBytes > MAX_ANSWER_BYTES) throw tooLarge();
        rows.push(readTextRow(bytes, start, end));
      },
      oversizedRow() {
        throw tooLarge();
      },
      message(message) {
        if (message.name === 'error') failure = message.error;
        if (message.name === 'commandComplete') isFinal = message.text === finalTag;
        if (message.name === 'copyInResponse') throw protocolViolation('unexpected COPY FROM STDIN');
      },
      ready: () => (failure && !isFinal ? reject(failure) : resolve(rows)),
      lost: (reason) => reject(failure ?? reason),
    });
  });
}

export function readTextRow(bytes: Buffer, start: number, end: number): TextRow {
  const row: TextRow = [];
  let at = start + 2;
  while (at + 4 <= end) {
    const length = bytes.readInt32BE(at);
    at += 4;
    row.push(length < 0 ? null : bytes.toString('utf8', at, Math.min(end, at + length)));
    at += Math.max(length, 0);
  }
  if (at !== end) throw protocolViolation('malformed row');
  return row;
}
