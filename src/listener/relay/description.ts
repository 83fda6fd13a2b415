import { SqlError, SqlState } from '../../errors.js';
import { FrameType } from '../../wire/messages.js';

/** After a column's name: its table and number, then its type, size and modifier, then its format. */
const [TYPE_AT, FORMAT_AT, COLUMN_BYTES] = [6, 16, 18];

/** The types that the server gave a statement. The bodies are kept one character a byte. */
export class Description {
  /** The body of its ParameterDescription, which is also how a Parse ends. */
  parameters = '';
  /** The body of its RowDescription, or empty if it returns no rows. */
  private columns = '';
  private comparable: string | undefined;

  get returnsRows(): boolean {
    return this.columns !== '';
  }

  /** Takes an answer to a Describe. */
  read(type: number, bytes: Buffer, start: number, end: number): void {
    if (type === FrameType.rowDescription) this.columns = bytes.toString('latin1', start, end);
    else if (type === PARAMETER_DESCRIPTION) this.parameters = bytes.toString('latin1', start, end);
  }

  hasResultOf(other: Description): boolean {
    return this.columns === other.columns || this.rowType === other.rowType;
  }

  /** What Postgres compares: the names and types of the columns, but not where they come from. */
  private get rowType(): string {
    if (this.comparable !== undefined) return this.comparable;
    const { columns } = this;
    let rowType = columns.slice(0, 2);
    for (let at = 2, nul; (nul = columns.indexOf('\0', at) + 1) > 0; at = nul + COLUMN_BYTES)
      rowType += columns.slice(at, nul) + columns.slice(nul + TYPE_AT, nul + FORMAT_AT);
    return (this.comparable = rowType);
  }
}

export const PARAMETER_DESCRIPTION = 0x74;

/** Drivers prepare a statement anew when they see this code with this routine. */
export const STALE_STATEMENT_ROUTINE = 'RevalidateCachedQuery';

export const resultChanged = (): SqlError =>
  new SqlError(SqlState.notSupported, 'cached plan must not change result type');

export const lexingChanged = (): SqlError =>
  new SqlError(
    SqlState.notSupported,
    'this statement was prepared under another standard_conforming_strings or client_encoding',
    { hint: 'Prepare it again, or give these settings as startup parameters.' },
  );
