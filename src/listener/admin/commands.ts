// Reads the statements of the admin database.
import { SqlError, SqlState } from '../../errors.js';
import { Tokenizer, type Token } from '../../sql/tokenizer.js';
import { SYNTAX_ERROR } from '../sql-states.js';
import { TABLES, type Table } from './tables.js';

const HELP_HINT = { hint: 'SHOW HELP lists the commands.' };

/** The settings that drivers make by themselves. None of them changes an answer here. */
const DRIVER_SETTINGS = [
  'APPLICATION_NAME',
  'DATESTYLE',
  'EXTRA_FLOAT_DIGITS',
  'INTERVALSTYLE',
  'TIMEZONE',
  'TIME',
];

export type AdminCommand =
  | { kind: 'SHOW'; subject: string; table: Table }
  | { kind: 'PAUSE' | 'RESUME' | 'RECONNECT'; name: string | undefined }
  | { kind: 'RELOAD' };

/** What a driver sends around its caller's commands. */
export type DriverCommand =
  | { kind: 'BEGIN' | 'COMMIT' | 'ROLLBACK' }
  | { kind: 'SET'; applicationName: string | undefined }
  /** No name means all statements. */
  | { kind: 'DEALLOCATE'; name: string | undefined };

export type Command = AdminCommand | DriverCommand;

/** Throws a SqlError if any statement is no command. */
export function parseCommands(sql: string): Command[] {
  const tokenizer = new Tokenizer(sql, { standardStrings: true });
  const statements: Token[][] = [[]];
  for (let token; (token = tokenizer.next());) {
    if (sql[token.start] === ';') statements.push([]);
    else statements.at(-1)!.push(token);
  }
  return statements.filter((tokens) => tokens.length > 0).map((tokens) => parseCommand(sql, tokens));
}

function parseCommand(sql: string, tokens: Token[]): Command {
  const [verb = '', ...words] = tokens.map(({ start, end }) => sql.slice(start, end).toUpperCase());
  const nameFrom = (index: number): string | undefined => nameOf(sql, tokens.slice(index), verb);

  switch (verb) {
    case 'SHOW': {
      const subject = words.join(' ');
      const table = TABLES.get(subject);
      if (table) return { kind: verb, subject, table };
      throw new SqlError(SYNTAX_ERROR, `SHOW takes one of ${[...TABLES.keys()].join(', ')}`);
    }
    case 'PAUSE':
    case 'RESUME':
    case 'RECONNECT':
      return { kind: verb, name: nameFrom(1) };
    case 'RELOAD':
      if (words.length === 0) return { kind: verb };
      throw new SqlError(SYNTAX_ERROR, 'RELOAD takes no name, since it reads the whole settings file');
    case 'BEGIN':
    case 'START':
      return { kind: 'BEGIN' };
    case 'COMMIT':
    case 'ROLLBACK':
      if (words.length <= 1) return { kind: verb };
      break;
    case 'SET': {
      const [setting = '', ...assignment] = words[0] === 'SESSION' ? words.slice(1) : words;
      const isUtf8 = setting === 'CLIENT_ENCODING' && /^'?UTF-?8'?$/.test(assignment[1] ?? '');
      if (!isUtf8 && !DRIVER_SETTINGS.includes(setting))
        throw new SqlError(
          SqlState.notSupported,
          'SET changes no setting here: edit the settings file, and RELOAD',
        );
      return { kind: verb, applicationName: setting === 'APPLICATION_NAME' ? nameFrom(-1) : undefined };
    }
    case 'DEALLOCATE':
      return { kind: verb, name: words.at(-1) === 'ALL' ? undefined : nameFrom(-1) };
  }
  throw new SqlError(SYNTAX_ERROR, 'the admin database has no such command, and runs no SQL', HELP_HINT);
}

/** A name keeps its case. Without quotes it may hold anything but spaces, as `fleet.tenant-1` and `eu*` do. */
function nameOf(sql: string, tokens: Token[], verb: string): string | undefined {
  const [first] = tokens;
  if (!first) return undefined;
  const { end } = tokens.at(-1)!;
  const written = sql.slice(first.start, end);
  // In `shop--old` a comment would leave the name of another target.
  if (!/["'\s]/.test(written) && !/[^\s;]/.test(sql.charAt(end))) return written;
  const quote = written[0]!;
  if (tokens.length === 1 && first.kind !== 'unterminated' && `"'`.includes(quote))
    return written.slice(1, -1).replaceAll(quote + quote, quote);
  throw new SqlError(SYNTAX_ERROR, `${verb} takes one name`, {
    hint: 'Put a name with spaces or "--" in double quotes.',
  });
}
