// Writes a file's rows into one target's table, inside a transaction that is already open.
import type { LoadOptions } from '../../api/load.js';
import type { BodyListener } from '../../connection/backend.js';
import { command, type TextRow } from '../../connection/command.js';
import { copyIn, type CopyPieces } from '../../connection/copy-in.js';
import { SqlError, SqlState } from '../../errors.js';
import { backendEffectsOfAll } from '../../sql/backend-effects.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { warningBody } from '../../wire/notice-fields.js';
import type { ProcedureContext } from '../run/procedure.js';
import { atLine, copyPosition, violatedKey } from './error-line.js';
import type { Mapping } from './mapping.js';
import { counted, quoted } from './messages.js';
import { columnList, findReference, StagingSql } from './staging.js';
import { preparableStaging, TEMPORARY_STAGING } from './staging-table.js';
import { execute } from './statement.js';
import { findFilledChild, foreignKeysTo, type Column, type ForeignKey, type Table } from './table.js';
import { isConflict, replaceWithSwaps } from './unique-swap.js';
import type { Upload } from './upload.js';

const CARDINALITY_VIOLATION = '21000';
const FOREIGN_KEY_VIOLATION = '23503';
const INVALID_COLUMN_REFERENCE = '42P10';
const GENERATED_ALWAYS = '428C9';

/** The errors that one row can cause: bad data, a violated constraint or policy, and a trigger's exception. */
const CAUSED_BY_A_ROW = /^(?:22|23|44|P0|42501)/;

export class TargetLoad {
  /** Set once the rows are staged. */
  private staging: StagingSql | undefined;
  private readonly key: Column[];
  private readonly onNotice: BodyListener;

  constructor(
    private readonly context: ProcedureContext,
    private readonly upload: Upload,
    private readonly table: Table,
    private readonly mapping: Mapping,
    private readonly options: LoadOptions,
    private readonly isAtomic: boolean,
  ) {
    this.key = table.columns.filter(({ isInPrimaryKey }) => isInPrimaryKey);
    this.onNotice = (bytes, start, end) => context.notices.route(bytes, start, end);
  }

  /** Resolves to the number of rows that were inserted or updated. */
  async write(): Promise<number> {
    const { replace, onConflict } = this.options;
    for (const warning of this.mapping.warnings) this.warn(warning);
    const written = await (onConflict ? this.merge(onConflict) : replace ? this.replace() : this.append());
    const staged = this.staging?.staged;
    if (staged && !staged.isTemporary) await this.execute(`DROP TABLE ${staged.sql}`);
    return written;
  }

  /** Runs the checks that would wait for COMMIT, so that a dry run meets them too. */
  async checkConstraints(): Promise<void> {
    await this.execute('SET CONSTRAINTS ALL IMMEDIATE').catch(async (error: unknown) => {
      throw error instanceof SqlError ? await this.locateKey(error) : error;
    });
  }

  /** Moves each sequence past the values that the file gave its column. No rollback undoes this, so it comes last. */
  async advanceSequences(): Promise<void> {
    for (const { name, sequence } of this.mapping.columns) {
      if (!sequence) continue;
      const regclass = `${quoteLiteral(sequence)}::regclass`;
      const [[mayAdvance, isAscending] = []] = await this.query(
        `SELECT has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')
          AND has_column_privilege(${this.table.oid}::oid, ${quoteLiteral(name)}, 'SELECT'), seqincrement > 0
        FROM pg_sequence WHERE seqrelid = ${regclass}`,
      );
      if (mayAdvance !== 't') {
        this.warn(
          `this role may not advance the sequence of ${quoted(name)}, which may repeat a loaded value`,
        );
        continue;
      }
      const [furthest, beyond] = isAscending === 't' ? ['max', '>'] : ['min', '<'];
      await this.query(
        `SELECT setval(seqrelid, value) FROM pg_sequence, ${sequence},
          (SELECT ${furthest}(${quoteIdentifier(name)}) FROM ${this.table.sql}) loaded (value)
        WHERE seqrelid = ${regclass} AND value BETWEEN seqmin AND seqmax
          AND (value ${beyond} last_value OR value = last_value AND NOT is_called)`,
      );
    }
  }

  private async append(): Promise<number> {
    const { table } = this;
    // COPY refuses row security, and most views.
    if (table.kind === 'view' || table.hasRowSecurity) return this.writeStaged(undefined, await this.stage());
    return this.copy(table.sql, table.name);
  }

  private async merge(mode: 'update' | 'ignore'): Promise<number> {
    const missing = this.missingKeyColumns();
    if (this.key.length === 0 || missing.length > 0) {
      const lack =
        this.key.length === 0
          ? `the table ${quoted(this.table.name)} has none`
          : `the file has no values for ${missing.map(({ name }) => quoted(name)).join(', ')}`;
      throw new SqlError(INVALID_COLUMN_REFERENCE, `rows are merged by the primary key, and ${lack}`);
    }
    const rows = await this.stage();
    if (mode === 'update') await this.refuseUnmergeable();
    const written = await this.writeStaged(mode, rows);
    const ignored = rows - this.skippedNulls - written;
    if (ignored > 0) this.warn(`left out ${counted(ignored, 'row')} whose key the table already had`);
    return written;
  }

  /**
   * Deletes in place of TRUNCATE, which would block readers and show an empty table to older snapshots. Where other tables
   * refer to this one, the rows whose key the file has are updated, so that the references hold throughout.
   */
  private async replace(): Promise<number> {
    const { table } = this;
    if (table.kind === 'view')
      throw new SqlError(
        SqlState.notSupported,
        `${quoted(table.name)} is a view: replace its table's rows instead`,
      );
    // Other writers wait, or two loads would both keep their rows.
    if (table.kind === 'table') await this.execute(`LOCK ${table.sql} IN SHARE ROW EXCLUSIVE MODE`);
    const child = await findFilledChild(this.context.backend, table);
    if (child !== undefined) {
      const message = `replacing the rows of ${quoted(table.name)} would delete those of ${child}, which inherits from it`;
      throw new SqlError(SqlState.notSupported, message, {
        hint: 'Delete the rows first, and load without replacing.',
      });
    }
    const keys = await foreignKeysTo(this.context.backend, table);
    const foreign = keys.filter(({ isSelfReference }) => !isSelfReference);
    // New references wait too, or one could be made after the check and be deleted with its row.
    if (foreign.some((key) => key.cascades || key.cascadesUpdates))
      await this.execute(`LOCK ${table.sql} IN EXCLUSIVE MODE`);
    if (foreign.length === 0 || this.key.length === 0 || this.missingKeyColumns().length > 0) {
      await this.delete(foreign, () => 'true');
      return this.append();
    }

    const rows = await this.stage();
    const staging = this.staging!;
    await this.refuseUnmergeable();
    for (const key of foreign.filter(({ cascadesUpdates }) => cascadesUpdates))
      await this.refuseCascade(key, (alias) => staging.changesReferred(key, alias));
    const deleteRest = (): Promise<void> => this.delete(keys, (alias) => staging.isUnstaged(alias));
    // Deleting first frees unique values for the file's rows, but a row's own table may still refer to it then.
    const deletesFirst = foreign.length === keys.length;
    if (deletesFirst) await deleteRest();
    await this.execute('SAVEPOINT pgfan_replace');
    await this.writeStaged('replace', rows).catch(async (error: unknown) => {
      if (!isConflict(error)) throw error;
      await this.execute('ROLLBACK TO pgfan_replace');
      await this.writeWithSwaps(keys, rows, error);
    });
    await this.execute('RELEASE pgfan_replace');
    if (!deletesFirst) await deleteRest();
    return rows - this.skippedNulls;
  }

  /** `conflict` is how the update in place failed. It has a line, and stands if the file itself repeats the value. */
  private async writeWithSwaps(keys: ForeignKey[], rows: number, conflict: SqlError): Promise<void> {
    await replaceWithSwaps({
      ...{ table: this.table, keys, staging: this.staging!, rows },
      execute: (sql) => this.execute(sql),
      query: (sql) => this.query(sql),
      warn: (message) => this.warn(message),
    }).catch(async (error: unknown) => {
      if (!(error instanceof SqlError)) throw error;
      const isSame = isConflict(error) && error.fields.detail === conflict.fields.detail;
      throw isSame ? conflict.with({ hint: error.fields.hint }) : await this.locateKey(error);
    });
  }

  private get skippedNulls(): number {
    return this.mapping.skipsNulls ? this.upload.summary.nullRows : 0;
  }

  /** Deletes the rows that meet a condition, unless one of `keys` would delete or change any other row with them. */
  private async delete(keys: ForeignKey[], conditionOn: (alias: string) => string): Promise<void> {
    for (const key of keys.filter(({ cascades }) => cascades)) await this.refuseCascade(key, conditionOn);
    await this.execute(`DELETE FROM ${this.table.sql} t WHERE ${conditionOn('t')}`);
  }

  /** Throws if `key` refers to a row that meets the condition. */
  private async refuseCascade(key: ForeignKey, conditionOn: (alias: string) => string): Promise<void> {
    const condition = conditionOn('t') + (key.isSelfReference ? ` AND NOT (${conditionOn('r')})` : '');
    const search = key.hidesRows
      ? `SELECT '' FROM ${key.to} t WHERE ${conditionOn('t')} LIMIT 1`
      : findReference(key, condition);
    const [[referred] = []] = await this.query(search);
    if (referred === undefined) return;
    throw new SqlError(
      FOREIGN_KEY_VIOLATION,
      `replacing the rows of ${quoted(this.table.name)} would delete or change rows of ${key.from}, through the foreign key ${quoted(key.name)}`,
      {
        detail: key.hidesRows
          ? 'Row security hides whether any refer to it.'
          : `They refer to the key ${referred}.`,
        hint: 'Keep those rows in the file, with their primary key, or first delete what refers to them.',
        constraint: key.name,
      },
    );
  }

  private missingKeyColumns(): Column[] {
    return this.key.filter(({ name }) => !this.mapping.columns.some((column) => column.name === name));
  }

  /** Resolves to the number of rows. */
  private async stage(): Promise<number> {
    const { context, table, mapping } = this;
    const staged = this.isAtomic ? await preparableStaging(context.backend, table) : TEMPORARY_STAGING;
    const { create } = (this.staging = new StagingSql(table, mapping, staged));
    const effects = backendEffectsOfAll([{ text: create }], { standardStrings: true });
    if (effects) context.lease.willRun(effects);
    await this.execute(create);
    return this.copy(staged.sql, staged.name);
  }

  /** Throws if updating by the primary key would lose some of the file's values. */
  private async refuseUnmergeable(): Promise<void> {
    const [[first, second, key] = []] = await this.query(this.staging!.findDuplicate);
    if (first !== undefined) {
      const lines = `lines ${await this.lineOf(Number(first))} and ${await this.lineOf(Number(second))}`;
      const names = this.key.map(({ name }) => name).join(', ');
      throw new SqlError(CARDINALITY_VIOLATION, `${lines} have a duplicate key: (${names})=${key}`);
    }
    for (const column of this.mapping.columns.filter(
      (each) => each.isAlwaysIdentity && !each.isInPrimaryKey,
    )) {
      const [[row] = []] = await this.query(this.staging!.findChanged(column));
      if (row === undefined) continue;
      const error = new SqlError(
        GENERATED_ALWAYS,
        'the value of a GENERATED ALWAYS column cannot be changed',
      );
      throw atLine(error, await this.lineOf(Number(row)), column.name);
    }
  }

  private async copy(destination: string, relation: string): Promise<number> {
    const { columns } = this.mapping;
    try {
      return await this.copyInBestFormat(destination, relation);
    } catch (error) {
      if (!(error instanceof SqlError)) throw error;
      const position = copyPosition(error, relation, columns);
      if (!position) throw await this.locateKey(error);
      const line = await this.lineOf(position.row);
      const located = error.with({ context: position.contextAt(line) });
      throw CAUSED_BY_A_ROW.test(error.code)
        ? atLine(located, line, position.column ?? this.columnOf(error))
        : located;
    }
  }

  private async copyInBestFormat(destination: string, relation: string): Promise<number> {
    const { context, upload, mapping } = this;
    const { columns, skipsNulls } = mapping;
    const filter =
      skipsNulls && destination === this.table.sql
        ? ` WHERE ${columnList(columns)} IS DISTINCT FROM NULL`
        : '';
    const send = (format: string, data: CopyPieces, onNotice: BodyListener): Promise<number> => {
      context.markSent();
      const sql = `COPY ${destination} (${columnList(columns)}) FROM STDIN (${format})${filter}`;
      return copyIn(context.backend, sql, this.untilStopped(data), onNotice);
    };
    const sendText = (onNotice: BodyListener): Promise<number> =>
      send("ENCODING 'UTF8'", upload.read(mapping), onNotice);

    // The binary format has no ENCODING option.
    const isUtf8 = context.backend.parameters.get('client_encoding') === 'UTF8';
    const binary = isUtf8 ? await upload.readBinary(mapping) : undefined;
    if (!binary) return sendText(this.onNotice);
    await this.execute('SAVEPOINT pgfan_load');
    const rows = await send('FORMAT binary', binary, this.onNotice).catch(async (error: unknown) => {
      const isOfRow =
        error instanceof SqlError &&
        CAUSED_BY_A_ROW.test(error.code) &&
        copyPosition(error, relation, columns);
      if (!isOfRow) throw error;
      // Only the error of a text COPY quotes the row or the value.
      await this.execute('ROLLBACK TO pgfan_load');
      return sendText(() => undefined);
    });
    await this.execute('RELEASE pgfan_load');
    return rows;
  }

  private async *untilStopped(data: CopyPieces): AsyncGenerator<Buffer> {
    for await (const piece of data) {
      const stop = this.context.interrupt.reason;
      if (stop) throw stop.error;
      yield piece;
    }
  }

  private async writeStaged(mode: Parameters<StagingSql['write']>[0], rows: number): Promise<number> {
    const write = async (first: number, last: number): Promise<number> => {
      let written = 0;
      for (const sql of this.staging!.write(mode, first, last)) written += await this.execute(sql);
      return written;
    };
    await this.execute('SAVEPOINT pgfan_load');
    try {
      const written = await write(1, rows);
      await this.execute('RELEASE pgfan_load');
      return written;
    } catch (error) {
      if (!(error instanceof SqlError) || !CAUSED_BY_A_ROW.test(error.code)) throw error;
      if (error.code === FOREIGN_KEY_VIOLATION) throw await this.locateKey(error);
      throw await this.locateByHalves(error, rows, write).catch(() => error);
    }
  }

  /** An INSERT does not say which row failed, so ever smaller ranges are written, which costs about one more INSERT. */
  private async locateByHalves(
    error: SqlError,
    rows: number,
    write: (first: number, last: number) => Promise<number>,
  ): Promise<SqlError> {
    const failsAlike = async (first: number, last: number): Promise<boolean> => {
      await this.execute('SAVEPOINT pgfan_load');
      try {
        await write(first, last);
        return false;
      } catch (other) {
        if (!(other instanceof SqlError) || other.message !== error.message) throw other;
        await this.execute('ROLLBACK TO pgfan_load');
        return true;
      }
    };
    await this.execute('ROLLBACK TO pgfan_load; SET LOCAL client_min_messages = error');
    // An error that needs no row, such as a missing privilege, has no line.
    if (await failsAlike(0, 0)) return error;
    let [low, high] = [1, rows];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (await failsAlike(low, middle)) high = middle;
      else low = middle + 1;
    }
    return (await failsAlike(low, low)) ? atLine(error, await this.lineOf(low), this.columnOf(error)) : error;
  }

  /** A foreign key is checked after the last row, so its error has no line, but has the key to look for. */
  private async locateKey(error: SqlError): Promise<SqlError> {
    const { fields, header } = this.mapping;
    const key = error.code === FOREIGN_KEY_VIOLATION || isConflict(error) ? violatedKey(error) : undefined;
    const indexes = key?.names.map((name) => fields.findIndex((column) => column?.name === name));
    if (!indexes || indexes.includes(-1)) return error;
    const line = await this.upload.lineOfKey(header, indexes, key!.values);
    return line === undefined ? error : atLine(error, line, this.columnOf(error));
  }

  /** The one column that a violation concerns, if it shows one. Postgres names a column's check after it. */
  private columnOf(error: SqlError): string | undefined {
    const { column, constraint } = error.fields;
    const keyNames = violatedKey(error)?.names.join();
    const isMeant = ({ name }: Column): boolean =>
      name === keyNames || constraint === `${this.table.name}_${name}_check`;
    return column ?? this.table.columns.find(isMeant)?.name;
  }

  private lineOf(row: number): Promise<number> {
    return this.upload.lineOf(this.mapping, row);
  }

  private execute(sql: string): Promise<number> {
    this.context.markSent();
    return execute(this.context.backend, sql, this.onNotice);
  }

  private query(sql: string): Promise<TextRow[]> {
    this.context.markSent();
    return command(this.context.backend, sql);
  }

  private warn(message: string): void {
    const body = warningBody(`pgfan: ${message}`);
    this.onNotice(body, 0, body.length);
  }
}
