// Matches a file's columns with a table's, and refuses what could be read in two ways.
import type { LoadOptions } from '../../api/load.js';
import { nearest } from '../../config/nearest.js';
import { SqlError } from '../../errors.js';
import { TARGET_COLUMN } from '../output/output.js';
import type { ColumnSurvey, Example } from './csv/notation.js';
import { MAX_EMPTY_RUNS, type EmptyRun, type FileSummary, type Header } from './csv/reader.js';
import type { FieldAction, Rewrite } from './csv/rewrite.js';
import { counted, option, quoted } from './messages.js';
import type { Column, Table } from './table.js';

const UNDEFINED_COLUMN = '42703';
const DUPLICATE_COLUMN = '42701';
const INVALID_NUMBER = '22P02';
const INVALID_DATE = '22007';
const BAD_COPY_FILE = '22P04';
const MAX_NAMES = 20;

/** Ever looser ways to compare names. The first under which a name matches any column decides. */
const SPELLINGS: ((name: string) => string)[] = [
  (name) => name,
  (name) => name.trim(),
  (name) => name.trim().normalize().toLowerCase(),
  (name) =>
    name
      .normalize()
      .toLowerCase()
      .replace(/[\s_\u200b-]+/g, ''),
];

export interface Mapping {
  header: Header;
  /** The table's column for each of the file's, or undefined for one that is not loaded. */
  fields: (Column | undefined)[];
  /** The columns that are loaded, in the file's order. */
  columns: Column[];
  /** Unset if the rows can be sent as they are. */
  rewrite: Rewrite | undefined;
  /** Empty lines are sent as NULLs, and the server must leave them out. */
  skipsNulls: boolean;
  /** The empty rows that the reader left out, and that this table gets as rows of NULLs. */
  nullRuns: EmptyRun[];
  /** What of the file is not loaded as it stands. */
  warnings: string[];
}

/** Maps one file to its targets' tables. Tables with the same columns share the work. */
export class Mapper {
  private last: { signature: string; mapping: Mapping } | undefined;

  constructor(
    private readonly file: FileSummary,
    private readonly options: LoadOptions,
  ) {}

  /** Throws a SqlError. */
  map(table: Table): Mapping {
    const signature = JSON.stringify(table.columns);
    if (this.last?.signature !== signature)
      this.last = { signature, mapping: mapColumns(this.file, table, this.options) };
    return this.last.mapping;
  }
}

function mapColumns(file: FileSummary, table: Table, options: LoadOptions): Mapping {
  const matches = matcherOf(table);
  const namesAll = ({ names }: Header): boolean => names.every((name) => matches(name).length === 1);
  const first = file.headers[0]!;
  const mayBeTitle = options.headerLine === undefined && !first.names.some((name) => matches(name)[0]);
  const header = (mayBeTitle ? file.headers.find(namesAll) : undefined) ?? first;
  const { titleCells } = file;
  if (titleCells.length > 1 && titleCells.every((name) => matches(name)[0])) {
    const lines = `lines ${file.titleLine} and ${header.line}`;
    throw new SqlError(
      UNDEFINED_COLUMN,
      `${lines} both name the table's columns: give ${option('headerLine', 'N')}`,
    );
  }
  const named = matchHeader(header, file, table, matches);

  const warnings: string[] = [];
  const titleLine = file.titleLine ?? (header === first ? undefined : first.line);
  if (titleLine !== undefined)
    warnings.push(`the text above the header on line ${header.line} was taken for a title, and left out`);
  if (header.names.length > 1 && header.names.slice(1).every((name) => name.startsWith(' ')))
    warnings.push(
      'the header has a space after each separator; in text without quotes, such spaces were kept',
    );
  const fields = named.map((column, field) => {
    if (column?.isGenerated)
      warnings.push(`${quoted(column.name)} is generated, so its values were computed anew`);
    const takesSequence =
      column?.sequence && column.notNull && !file.columns[field]!.hasValues && file.rows > 0;
    return column?.isGenerated || (takesSequence && named.length > 1) ? undefined : column;
  });
  const columns = fields.filter((column) => column !== undefined);
  if (columns.length === 0)
    throw new SqlError(
      UNDEFINED_COLUMN,
      `the header on line ${header.line} names no column that can be loaded`,
    );
  fields.forEach((column, field) => column && refuseAmbiguous(column, file.columns[field]!, file, options));

  const skipsNulls = options.emptyRows === undefined && file.nullRows > 0 && columns[0]!.notNull;
  const skipped = skipsNulls ? file.nullRows : file.skippedRows;
  const nullRuns = options.emptyRows === undefined && header === first ? nullRunsOf(file, named) : [];
  if (nullRuns.length > 0)
    warnings.push(
      `read ${counted(skipped, 'empty row')} as NULLs, as pgfan writes them; ${option('emptyRows', 'skip')} leaves such rows out`,
    );
  else if (skipped > 0 && options.emptyRows === undefined)
    warnings.push(`left out ${counted(skipped, 'empty row')}`);
  else if (file.nullRows > 0 && options.emptyRows === undefined)
    warnings.push(
      `read ${counted(file.nullRows, 'empty line')} as NULL; ${option('emptyRows', 'skip')} leaves such lines out`,
    );

  const { decimal } = options;
  const actions = fields.map((column): FieldAction =>
    column ? ((decimal && column.decimalMark) ?? 'keep') : 'drop',
  );
  const rewrite = actions.every((action) => action === 'keep') ? undefined : { actions, decimal };
  return { header, fields, columns, rewrite, skipsNulls, nullRuns, warnings };
}

/** A spreadsheet's empty row looks like pgfan's row of NULLs. It is the latter if pgfan could have written the file from this table. */
function nullRunsOf({ headers, emptyRuns = [] }: FileSummary, named: (Column | undefined)[]): EmptyRun[] {
  const { names } = headers[0]!;
  if (!named.every((column, field) => column && column.name === names[field] && !column.notNull)) return [];
  if (emptyRuns.length <= MAX_EMPTY_RUNS) return emptyRuns;
  const choice = `${option('emptyRows', 'null')} or ${option('emptyRows', 'skip')}`;
  throw new SqlError(
    BAD_COPY_FILE,
    `the file has empty rows in over ${MAX_EMPTY_RUNS} places: give ${choice}`,
  );
}

function matcherOf({ columns }: Table): (name: string) => Column[] {
  const indexes = SPELLINGS.map((spell) => {
    const index = new Map<string, Column[]>();
    for (const column of columns)
      index.set(spell(column.name), [...(index.get(spell(column.name)) ?? []), column]);
    return index;
  });
  return (name) => {
    for (const [level, spell] of SPELLINGS.entries()) {
      const found = indexes[level]!.get(spell(name));
      if (found) return found;
    }
    return [];
  };
}

function matchHeader(
  { names, line }: Header,
  { titleLine }: FileSummary,
  table: Table,
  matches: (name: string) => Column[],
): (Column | undefined)[] {
  const isTargetName = (name: string): boolean => name.trim().toLowerCase() === TARGET_COLUMN;
  const unknown: string[] = [];
  const seen = new Map<Column, string>();
  const fields = names.map((name, field) => {
    const [column, other] = matches(name);
    // pgfan's CSV of a table that has such a column has two, of which the first is pgfan's own.
    if (isTargetName(name) && (!column || (field === 0 && names.slice(1).some(isTargetName))))
      return undefined;
    if (name.trim() === '') return undefined;
    if (!column) return void unknown.push(name);
    if (other) {
      const both = `${quoted(column.name)} or ${quoted(other.name)}`;
      throw new SqlError(DUPLICATE_COLUMN, `${quoted(name)} in the header on line ${line} may be ${both}`);
    }
    if (seen.has(column)) {
      const both = `${quoted(seen.get(column)!)} and ${quoted(name)}`;
      throw new SqlError(DUPLICATE_COLUMN, `the header on line ${line} names one column twice, as ${both}`, {
        column: column.name,
      });
    }
    seen.set(column, name);
    return column;
  });
  if (unknown.length === 0) return fields;

  const unused = table.columns.filter((column) => !seen.has(column)).map(({ name }) => name);
  const near = seen.size > 0 && nearest(unknown[0]!.slice(0, 64), unused.slice(0, 200));
  const hint =
    seen.size > 0
      ? near && `The nearest to ${quoted(unknown[0]!)} is ${quoted(near)}.`
      : `${titleLine === undefined ? '' : `Line ${titleLine} was taken for a title. `}The table has ${listOf(unused)}. ` +
        `If the file was misread, give ${option('headerLine', 'N')} or ${option('separator', 'NAME')}.`;
  throw new SqlError(
    UNDEFINED_COLUMN,
    `the header on line ${line} names ${listOf(unknown)}, which the table ${quoted(table.name)} lacks`,
    { hint: hint || undefined, table: table.name, column: unknown[0] },
  );
}

function listOf(names: string[]): string {
  const more = names.length > MAX_NAMES ? ` and ${names.length - MAX_NAMES} more` : '';
  return names.slice(0, MAX_NAMES).map(quoted).join(', ') + more;
}

function refuseAmbiguous(
  column: Column,
  { foreignNumber, pointOrThousands, hasDecimalPoint, shortDate, sixDigits, amounts }: ColumnSurvey,
  { separator }: FileSummary,
  { decimal, dateOrder }: LoadOptions,
): void {
  const refuse = (code: string, { line, value }: Example, cause: string): never => {
    const message = `line ${line}, column ${quoted(column.name)}: ${quoted(value)} ${cause}`;
    throw new SqlError(code, message, { column: column.name });
  };
  if (column.hasDates && shortDate && !dateOrder) {
    const choice = `${option('dateOrder', 'dmy')}, or mdy or ymd`;
    refuse(INVALID_DATE, shortDate, `does not say whether the day or the month is first: give ${choice}`);
  }
  if (column.hasDates && sixDigits && dateOrder !== 'ymd')
    refuse(
      INVALID_DATE,
      sixDigits,
      `can be read only as year, month and day: give ${option('dateOrder', 'ymd')}, or divide its parts`,
    );
  if (!column.decimalMark) return;
  if (column.isMoney && amounts) {
    // An amount with a currency goes to the server as it is, so it must have the server's own decimal mark.
    const [own, other] = column.decimalMark === '.' ? ['point', ',' as const] : ['comma', '.' as const];
    const misread =
      amounts[other] ??
      (decimal === own ? undefined : (amounts.unclear ?? (decimal && amounts[column.decimalMark])));
    if (misread)
      refuse(
        INVALID_NUMBER,
        misread,
        `would be read with a decimal ${own}: write it without a currency or parentheses, and give ${option('decimal', 'comma')} or ${option('decimal', 'point')}`,
      );
  }
  if (foreignNumber && decimal)
    refuse(INVALID_NUMBER, foreignNumber, `is not a number with a decimal ${decimal}`);
  // Spreadsheets divide by semicolons or tabs where 1.234 is a thousand and more.
  const unclear =
    foreignNumber ?? (';\t'.includes(separator) && !hasDecimalPoint ? pointOrThousands : undefined);
  if (unclear && !decimal) {
    const choice = `${option('decimal', 'comma')} or ${option('decimal', 'point')}`;
    refuse(INVALID_NUMBER, unclear, `may have a decimal comma or a thousands separator: give ${choice}`);
  }
}
