import type { Notice, TargetError, TargetOutcome } from '../../client/types.js';
import { groupBy } from '../group-by.js';
import type { Style } from '../terminal/style.js';
import { nameList, paragraph } from '../terminal/words.js';
import { pointAfter, pointAt, type SqlSource } from './sql-source.js';

const MOST_NAMES = 10;

/** Each distinct error once, with the targets that had it. `completedOn` counts a target's completed statements. */
export function errorLines(
  failed: TargetOutcome[],
  source: SqlSource | undefined,
  style: Style,
  completedOn?: (target: string) => number,
): string[] {
  // Among several files, an error that Postgres gives no place still has to name one.
  const completedBefore = ({ target, sent, error }: TargetOutcome): number | undefined =>
    source?.spans && sent && error!.severity && (error!.position ?? error!.statement) === undefined
      ? completedOn?.(target)
      : undefined;
  const groups = groupBy(failed, (outcome) => {
    const { code, message, position, statement } = outcome.error!;
    return JSON.stringify([outcome.status, code, message, position, statement, completedBefore(outcome)]);
  });
  return [...groups.values()].flatMap((group) => {
    const { status, target } = group[0]!;
    const error = group[0]!.error!;
    const names = nameList(
      group.map((outcome) => outcome.target),
      MOST_NAMES,
    );
    const completed = completedBefore(group[0]!);
    const whose = (field: keyof Extras): string =>
      group.every((outcome) => outcome.error![field] === error[field]) ? '' : ` (${target})`;
    return [
      ...paragraph(
        `${names}: ${status.toUpperCase()} ${error.code}: ${inFlags(error.message)}`,
        style.width,
      ).map(status === 'skipped' || status === 'canceled' ? style.yellow : style.red),
      ...(source ? pointAt(source, error, style) : []),
      ...(source && completed !== undefined ? pointAfter(source, completed, style) : []),
      ...extraLines(
        { ...error, hint: inFlags(error.hint) ?? transactionHint(error) ?? invisibleCause(error) },
        style,
        whose,
      ),
    ];
  });
}

export function noticeLines(target: string, notice: Omit<Notice, 'code'>, style: Style): string[] {
  const lines = paragraph(`${target}: ${notice.severity}: ${notice.message}`, style.width);
  return [...(notice.severity === 'WARNING' ? lines.map(style.yellow) : lines), ...extraLines(notice, style)];
}

/** The service's own words name the API's fields. */
function inFlags(text: string | undefined): string | undefined {
  return text
    ?.replace('Set reduce.allowPartial', 'Add --allow-partial')
    .replace('and onError is "stop"', 'and --stop-on-error is set')
    .replace('set transaction: false', 'add --no-transaction');
}

/** Postgres refused it only because it ran inside a transaction. */
function transactionHint({ code, routine }: TargetError): string | undefined {
  const needsNone = routine === 'PreventInTransactionBlock' || (code === '2D000' && routine !== undefined);
  return needsNone
    ? 'Add --no-transaction. Such a statement cannot be dry-run, or run read-only.'
    : undefined;
}

/** SQL pasted from a web page or a chat may look right and still not parse. */
function invisibleCause({ code, message }: TargetError): string | undefined {
  const found = code.startsWith('42') && /(?! )[\p{Zs}\u200b\u2060\ufeff]/u.exec(message);
  if (!found) return undefined;
  const codePoint = found[0].charCodeAt(0).toString(16).toUpperCase().padStart(4, '0');
  return `That text holds U+${codePoint}, which Postgres does not take for a space. Retype it.`;
}

type Extras = Pick<TargetError, 'detail' | 'hint' | 'context'>;

function extraLines(extras: Extras, style: Style, whose?: (field: keyof Extras) => string): string[] {
  return (['detail', 'hint', 'context'] as const).flatMap((field) =>
    extras[field]
      ? paragraph(`${field.toUpperCase()}${whose?.(field) ?? ''}: ${extras[field]}`, style.width, '  ')
      : [],
  );
}
