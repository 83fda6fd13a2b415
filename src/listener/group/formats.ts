// The settings that decide how values are written and how input is read. A client reads one result with one value
// of each, so every target of a group runs with the same.
import { quoteLiteral } from '../../sql/quote.js';

export const FORMAT_SETTINGS = [
  'datestyle',
  'intervalstyle',
  'timezone',
  'timezone_abbreviations',
  'standard_conforming_strings',
  'backslash_quote',
  'bytea_output',
  'extra_float_digits',
  'array_nulls',
  'xmlbinary',
  'xmloption',
];

/** SQL that sets these values for the rest of a transaction. It skips those that a database has already. */
export function setLocalSql(values: Iterable<readonly [string, string]>): string {
  const rows = Array.from(values, ([name, value]) => `(${quoteLiteral(name)}, ${quoteLiteral(value)})`);
  return `SELECT pg_catalog.set_config(name, value, true) FROM (VALUES ${rows.join(', ')}) AS wanted (name, value)
    WHERE pg_catalog.current_setting(name, true) OPERATOR(pg_catalog.=) value IS NOT TRUE`;
}

export function showSql(names: string[]): string {
  return `SELECT ${names.map((name) => `pg_catalog.current_setting(${quoteLiteral(name)})`).join(', ')}`;
}

/**
 * lc_monetary cannot be made the same: it says what currency and scale a database's stored amounts have.
 * This shows whether two databases agree on it, whatever their locales are called.
 */
export const MONEY_SAMPLE_SQL = `SELECT '-1234567.891'::pg_catalog.numeric::pg_catalog.money`;
