// Finds the row of COPY data that an error names. Postgres does not count every line break inside a row.
import { Tokenizer, type ScanOptions } from './tokenizer.js';

/** An error's context, such as `COPY t, line 3, column a: "x"`, in most of the server's languages. */
const LINE_IN_CONTEXT = /^COPY .*?, \p{L}+ (\d+)/mu;

interface CopyFormat {
  /** Undefined for the text format. */
  quote: string | undefined;
  escape: string;
}

export function copyLineOf(context: string | undefined): number | undefined {
  const line = context && LINE_IN_CONTEXT.exec(context)?.[1];
  return line ? Number(line) : undefined;
}

/** Where the row starts, in the `data` of `statement`, that Postgres reports as `line`. */
export function startOfCopyRow(
  statement: string,
  data: string,
  line: number,
  options: ScanOptions,
): number | undefined {
  const { quote, escape } = formatOf(statement, options);
  // Inside quotes Postgres counts carriage returns, unless the first row has ended in a bare line feed.
  let counted = '\r';
  let [start, current, isQuoted] = [0, 1, false];
  for (let at = 0; at < data.length; at++) {
    const character = data[at];
    const escapesNext =
      quote === undefined || (isQuoted && escape !== quote && [quote, escape].includes(data[at + 1]!));
    if (character === escape && escapesNext) at++;
    else if (character === quote) isQuoted = !isQuoted;
    else if (isQuoted && character === counted) current++;
    else if (!isQuoted && character === '\n') {
      if (current++ >= line) return start;
      if (start === 0 && data[at - 1] !== '\r') counted = '\n';
      start = at + 1;
    }
  }
  return start < data.length ? start : undefined;
}

function formatOf(statement: string, options: ScanOptions): CopyFormat {
  const tokenizer = new Tokenizer(statement, options);
  const words: string[] = [];
  for (let token = tokenizer.next(); token; token = tokenizer.next())
    words.push(statement.slice(token.start, token.end));
  const given = words
    .slice(words.findIndex((word) => /^from$/i.test(word)))
    .filter((word) => !/^as$/i.test(word));
  if (!given.some((word) => /^['"]?csv['"]?$/i.test(word))) return { quote: undefined, escape: '\\' };
  // The value is one character, however it is escaped.
  const option = (name: string): string | undefined =>
    given.find((word, at) => given[at - 1]?.toLowerCase() === name && word.endsWith("'"))?.at(-2);
  const quote = option('quote') ?? '"';
  return { quote, escape: option('escape') ?? quote };
}
