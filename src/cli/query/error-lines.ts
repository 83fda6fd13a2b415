import { basename } from 'node:path';
import { groupBy } from '../../analysis/group-by.js';
import type { Notice, TargetError, TargetOutcome } from '../../client/types.js';
import { copyLineOf, startOfCopyRow } from '../../sql/copy-lines.js';
import { splitScript } from '../../sql/statements.js';
import { Tokenizer } from '../../sql/tokenizer.js';
import { safeLine } from '../terminal/safe-text.js';
import type { TerminalStyle } from '../terminal/style.js';
import { nameList, paragraph, widthOf } from '../terminal/text.js';
import { indexOfCodePoint, LINE_END, SCAN, type SqlSource } from './sql-source.js';

const MAX_NAMES = 10;
const ROWS_START = /^(select|table|values|with|fetch|call|execute|\()$/i;
const WIDEST_EXCERPT = 100;
const NARROWEST_EXCERPT = 20;
const ELLIPSIS = '...';

/**
 * Lists each distinct error once, with the targets that had it. `completedOn` counts a target's completed
 * statements.
 */
export function errorLines(
  failed: TargetOutcome[],
  source: SqlSource | undefined,
  style: TerminalStyle,
  completedOn?: (target: string) => number,
): string[] {
  // With several files, an error without a position must still name its file.
  const completedBefore = ({ target, sent, error }: TargetOutcome): number | undefined =>
    source?.spans && sent && error!.severity && (error!.position ?? error!.statement) === undefined
      ? completedOn?.(target)
      : undefined;
  const groups = groupBy(failed, (outcome) => {
    const { code, message, position, statement, context } = outcome.error!;
    const place = [position, statement, copyLineOf(context), completedBefore(outcome)];
    return JSON.stringify([outcome.status, code, message, place]);
  });
  return [...groups.values()].flatMap((group) => {
    const { status, target } = group[0]!;
    const error = group[0]!.error!;
    const names = nameList(
      group.map((outcome) => outcome.target),
      MAX_NAMES,
    );
    const completed = completedBefore(group[0]!);
    const whose = (field: keyof ErrorDetails): string =>
      group.every((outcome) => outcome.error![field] === error[field]) ? '' : ` (${target})`;
    return [
      ...paragraph(
        `${names}: ${status.toUpperCase()} ${error.code}: ${withFlagNames(error.message)}`,
        style.width,
      ).map(status === 'skipped' || status === 'canceled' ? style.yellow : style.red),
      ...(source ? pointAt(source, error, style) : []),
      ...(source && completed !== undefined ? pointAfter(source, completed, style) : []),
      ...extraLines(
        { ...error, hint: withFlagNames(error.hint) ?? transactionHint(error) ?? invisibleSpaceHint(error) },
        style,
        whose,
      ),
    ];
  });
}

export function noticeLines(target: string, notice: Omit<Notice, 'code'>, style: TerminalStyle): string[] {
  const lines = paragraph(`${target}: ${notice.severity}: ${notice.message}`, style.width);
  return [...(notice.severity === 'WARNING' ? lines.map(style.yellow) : lines), ...extraLines(notice, style)];
}

/** Rewrites the API's field names in a service's message as the command's flags. */
function withFlagNames(text: string | undefined): string | undefined {
  return text
    ?.replace('Set reduce.allowPartial', 'Add --allow-partial')
    .replace('Set reduce.write', 'Add --reduce-write')
    .replace(/with reduce\.on, .*/, 'with --reduce-on.')
    .replace('and onError is "stop"', 'and --stop-on-error is set')
    .replace('set transaction: false', 'add --no-transaction');
}

/** Returns a hint if Postgres refused the statement only because it ran inside a transaction. */
function transactionHint({ code, routine }: TargetError): string | undefined {
  const needsNone = routine === 'PreventInTransactionBlock' || (code === '2D000' && routine !== undefined);
  return needsNone
    ? 'Add --no-transaction. Such a statement cannot be dry-run, or run read-only.'
    : undefined;
}

/** SQL pasted from a web page or a chat may look right and still not parse. */
function invisibleSpaceHint({ code, message }: TargetError): string | undefined {
  const found = code.startsWith('42') && /(?! )[\p{Zs}\u200b\u2060\ufeff]/u.exec(message);
  if (!found) return undefined;
  const codePoint = found[0].charCodeAt(0).toString(16).toUpperCase().padStart(4, '0');
  return `That text holds U+${codePoint}, which Postgres does not take for a space. Retype it.`;
}

type ErrorDetails = Pick<TargetError, 'detail' | 'hint' | 'context'>;

function extraLines(
  extras: ErrorDetails,
  style: TerminalStyle,
  whose?: (field: keyof ErrorDetails) => string,
): string[] {
  return (['detail', 'hint', 'context'] as const).flatMap((field) =>
    extras[field]
      ? paragraph(`${field.toUpperCase()}${whose?.(field) ?? ''}: ${extras[field]}`, style.width, '  ')
      : [],
  );
}

/** The line that an error is on, with a caret under its position if it has one. In COPY data, it is the row's line. */
export function pointAt(
  source: SqlSource,
  { position, statement, context }: { position?: number; statement?: number; context?: string },
  style: TerminalStyle,
): string[] {
  const row = startOfRow(source.text, position, context);
  const index =
    position === undefined
      ? startOfStatement(source.text, statement)
      : (row ?? indexOfCodePoint(source.text, position - 1));
  if (index === undefined) return [];
  const { text, file, at } = withinFile(source, index);
  const linesBefore = text.slice(0, at).split(LINE_END);
  const shown = (part: string): string[] => [...safeLine(part.replaceAll('\t', ' '))];
  const before = shown(
    linesBefore
      .at(-1)!
      .slice(-2 * WIDEST_EXCERPT)
      .trimStart(),
  );
  const after = shown(text.slice(at, at + 2 * WIDEST_EXCERPT).split(LINE_END)[0]!);

  const label = `  ${file === undefined ? 'LINE ' : `${safeLine(file)}:`}${linesBefore.length}: `;
  const room = Math.max(Math.min(style.width, WIDEST_EXCERPT) - widthOf(label) - 1, NARROWEST_EXCERPT);
  const roomBefore = Math.max(room - widthOf(after.join('')), Math.floor(room / 2));
  const head = shorten(before.reverse(), roomBefore).reverse().join('');
  const line = label + head + shorten(after, room - widthOf(head)).join('');
  return position === undefined || row !== undefined
    ? [line]
    : [line, ' '.repeat(widthOf(label + head)) + style.red('^')];
}

/**
 * The line of the statement that follows the `completed` ones. A failed target's stream may stop short at a
 * statement that returned a database's own types, so after one that can return rows the failure may lie further on.
 */
function pointAfter(source: SqlSource, completed: number, style: TerminalStyle): string[] {
  const [next, later] = splitScript(source.text, SCAN).statements.slice(completed, completed + 2);
  if (!next) return [];
  const { start, end } = new Tokenizer(next.text, SCAN).next()!;
  const mayReturnRows = ROWS_START.test(next.text.slice(start, end)) || /\breturning\b/i.test(next.text);
  const line = pointAt(source, { statement: completed }, style);
  return later && mayReturnRows ? [...line, '  (or a later statement)'] : line;
}

/** The file that `index` is in, by the shortest name that tells it from the others. */
function withinFile({ text, file, spans }: SqlSource, index: number): SqlSource & { at: number } {
  if (!spans) return { text, file: file && basename(file), at: index };
  const { file: path, start, end } = spans.findLast((span) => span.start <= index)!;
  const isAmbiguous = spans.some((other) => other.file !== path && basename(other.file) === basename(path));
  return {
    text: text.slice(start, end),
    file: isAmbiguous ? path : basename(path),
    at: Math.min(index, end) - start,
  };
}

function shorten(characters: string[], width: number): string[] {
  if (widthOf(characters.join('')) <= width) return characters;
  let used = ELLIPSIS.length;
  return [...characters.filter((character) => (used += widthOf(character)) <= width), ELLIPSIS];
}

/** An error in COPY data has the position of its statement, and a context that counts lines from the data's start. */
function startOfRow(
  sql: string,
  position: number | undefined,
  context: string | undefined,
): number | undefined {
  const line = copyLineOf(context);
  if (position === undefined || line === undefined) return undefined;
  const { text = '', copyData } =
    splitScript(sql, SCAN).statements.find(({ offset }) => offset === position - 1) ?? {};
  if (copyData?.text === undefined) return undefined;
  const start = startOfCopyRow(text, copyData.text, line, SCAN);
  return start === undefined ? undefined : copyData.start + start;
}

function startOfStatement(sql: string, index: number | undefined): number | undefined {
  const statement = index === undefined ? undefined : splitScript(sql, SCAN).statements[index];
  if (!statement) return undefined;
  return indexOfCodePoint(sql, statement.offset) + new Tokenizer(statement.text, SCAN).next()!.start;
}
