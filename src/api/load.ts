// The query parameters of a load, whose body is the file.
import { oneOf, strict } from './common.js';
import { boolean, custom, integer, optional, string, type Infer, type Schema } from './json-schema.js';
import { queryRequest } from './query-request.js';

/** A parameter that may be repeated, and whose values may be lists with commas. */
function list(description: string): Schema<string | string[]> {
  const item = string({ minLength: 1 });
  return custom({ ...item, type: ['string', 'array'], items: item, description });
}

const csvOptions = strict({
  /** One character, or `comma`, `semicolon`, `tab` or `pipe`. */
  separator: optional(
    string({ maxLength: 16, description: 'One character, or comma, semicolon, tab or pipe.' }),
  ),
  /** Such as `windows-1252`. UTF-8 and UTF-16 are recognized. */
  encoding: optional(
    string({ maxLength: 64, description: 'Such as windows-1252. UTF-8 and UTF-16 are recognized.' }),
  ),
  /** The lines above this one are left out. */
  headerLine: optional(
    integer({ minimum: 1, description: "The header's line, from 1. The lines above it are left out." }),
  ),
  emptyRows: optional(
    oneOf(['skip', 'null'], 'Whether a row without values is left out, or is a row of NULLs.'),
  ),
  /** The decimal mark of numbers. With it, thousands separators are accepted. */
  decimal: optional(
    oneOf(['point', 'comma'], 'The decimal mark of numbers. With it, thousands separators are accepted.'),
  ),
  /** How to read a date such as 01/02/03. */
  dateOrder: optional(oneOf(['dmy', 'mdy', 'ymd'], 'How to read a date such as 01/02/03.')),
});
export type CsvOptions = Infer<typeof csvOptions>;

const { atomic, once, dryRun, label, concurrency, priority, onError, timeoutMs, targetTimeoutMs, progress } =
  queryRequest.properties;

export const loadQuery = strict({
  targets: list('Names, groups or globs.'),
  exclude: optional(list('Names, groups or globs to leave out.')),
  /** As in SQL, with or without its schema. */
  table: string({
    minLength: 1,
    maxLength: 300,
    pattern: '^[^\\u0000\\p{Surrogate}]*$',
    description: 'As in SQL, with or without its schema.',
  }),
  /** The file's rows take the place of the table's. */
  replace: optional(boolean({ description: "The file's rows take the place of the table's." })),
  onConflict: optional(oneOf(['update', 'ignore'], 'What becomes of a row whose primary key the table has.')),
  waves: optional(list('Stages, such as 1,10%,eu+us: a number of targets, a share, or selectors.')),
  ...{ atomic, once, dryRun, label, concurrency, priority, onError, timeoutMs, targetTimeoutMs, progress },
  ...csvOptions.properties,
});
export type LoadQuery = Infer<typeof loadQuery>;

/** The options that say what a load does with its file. */
export type LoadOptions = CsvOptions & Pick<LoadQuery, 'table' | 'replace' | 'onConflict'>;
