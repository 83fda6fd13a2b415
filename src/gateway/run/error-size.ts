// An error can quote a huge value, and every target of a fan-out can fail with one.
import { SqlError } from '../../errors.js';

/** What one field may take in all the errors of a fan-out together. */
const SHARED_CHARACTERS = 16 * 1024 * 1024;
const LEAST_CHARACTERS = 4096;

/** Cuts each text of `error` to its target's share. */
export function fitError(error: SqlError, targets: number): SqlError {
  const limit = Math.max(LEAST_CHARACTERS, Math.floor(SHARED_CHARACTERS / targets));
  const isLong = (value: unknown): value is string => typeof value === 'string' && value.length > limit;
  const long = Object.entries(error.fields).filter((field): field is [string, string] => isLong(field[1]));
  if (long.length === 0 && !isLong(error.message)) return error;

  // Copied through a Buffer, since a slice would keep the whole string alive.
  const cut = (text: string): string =>
    isLong(text) ? `${Buffer.from(text.slice(0, limit)).toString()}... (cut by pgfan)` : text;
  const fields = Object.fromEntries(long.map(([name, text]) => [name, cut(text)]));
  return new SqlError(error.code, cut(error.message), { ...error.fields, ...fields });
}
