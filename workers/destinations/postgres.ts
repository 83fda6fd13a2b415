import type { Backend } from '../../src/connection/backend.js';
import { command } from '../../src/connection/command.js';
import { connect } from '../../src/connection/connect.js';
import { copyIn } from '../../src/connection/copy-in.js';
import { parseConninfo, type Conninfo } from '../../src/conninfo/conninfo.js';
import { SqlError, SqlState } from '../../src/errors.js';
import { LinesRefused, type SinkDestination } from './destination.js';
import {
  copySql,
  createTableSql,
  escapeCodePoint,
  quoteTableName,
  TABLE_VERSION,
  toCopyRows,
  versionOf,
} from './postgres-table.js';

const CONNECT_MS = 10_000;
const MAX_MESSAGE_BYTES = 1024 * 1024;

/** The statement timeout is the shorter one, so that a slow server is not left with an abandoned backend for each try. */
const STATEMENT_MS = 20_000;
const REPLY_TIMEOUT_MS = 30_000;

const UNTRANSLATABLE_CHARACTER = '22P05';
/**
 * The SQLSTATE classes that one row can cause: bad data, a broken constraint, a row too large for an index, or a
 * trigger's exception.
 */
const ROW_ERROR_CLASSES = /^(22|23|54|P0)/;
const NOT_ASCII = /[^\0-\x7f]/gu;

export class PostgresDestination implements SinkDestination {
  private readonly conninfo: Conninfo;
  private readonly table: string;
  private backend: Backend | undefined;
  /** For a database that is not in UTF8, whether it can hold each character seen so far. */
  private readonly isEncodable = new Map<string, boolean>();

  constructor(dsn: string, table: string) {
    this.conninfo = parseConninfo(dsn);
    this.table = quoteTableName(table);
  }

  async open(): Promise<void> {
    if (this.backend && !this.backend.closedBy) return;
    const backend = await connect(this.conninfo, {
      timeoutMs: CONNECT_MS,
      maxMessageBytes: MAX_MESSAGE_BYTES,
    });
    try {
      await withReplyTimeout(backend, this.prepareTable(backend));
    } catch (error) {
      void backend.close();
      throw error;
    }
    this.isEncodable.clear();
    this.backend = backend;
  }

  async write(lines: Buffer): Promise<number> {
    // A server may close an idle connection, which is no fault.
    await this.open();
    const backend = this.backend!;
    try {
      await withReplyTimeout(backend, this.store(backend, toCopyRows(lines)));
      return lines.length;
    } catch (error) {
      if (error instanceof SqlError && ROW_ERROR_CLASSES.test(error.code)) {
        await withReplyTimeout(backend, command(backend, 'rollback'));
        throw new LinesRefused(error.message, 1);
      }
      // The next connection looks for the table again.
      void backend.close();
      throw error;
    }
  }

  async close(): Promise<void> {
    await this.backend?.close();
  }

  private async prepareTable(backend: Backend): Promise<void> {
    const sql = `select obj_description(oid, 'pg_class') from pg_class where oid = to_regclass($1)`;
    const [found] = await command(backend, sql, [this.table]);
    if (!found) {
      await command(backend, createTableSql(this.table));
    } else if (versionOf(found[0]!) > TABLE_VERSION) {
      throw new Error(`the table ${this.table} has format ${versionOf(found[0]!)}, from a newer pgfan`);
    }
  }

  /**
   * The COMMIT is sent separately, so a COPY that is cut off cannot take effect. Only a lost reply to the COMMIT
   * leaves a doubt.
   */
  private async store(backend: Backend, rows: string): Promise<void> {
    const isUnicode = ['UTF8', 'SQL_ASCII'].includes(backend.parameters.get('server_encoding') ?? 'UTF8');
    const text = isUnicode ? rows : await this.fitEncoding(backend, rows);
    const begin = `begin; set local statement_timeout = ${STATEMENT_MS}`;
    await copyIn(backend, `${begin}; ${copySql(this.table)}`, [Buffer.from(text)]);
    await command(backend, 'commit');
  }

  /** Asks the server about each new character, and escapes those that its encoding lacks. */
  private async fitEncoding(backend: Backend, rows: string): Promise<string> {
    const { isEncodable } = this;
    // Leaving out the characters past U+FFFF bounds the map.
    const unknown = [...new Set(rows.match(NOT_ASCII))].filter(
      (one) => one.length === 1 && !isEncodable.has(one),
    );
    for (const character of unknown) {
      try {
        await command(backend, 'select $1::text', [character]);
        isEncodable.set(character, true);
      } catch (error) {
        if ((error as SqlError).code !== UNTRANSLATABLE_CHARACTER) throw error;
        isEncodable.set(character, false);
      }
    }
    return rows.replace(NOT_ASCII, (character) =>
      isEncodable.get(character) ? character : escapeCodePoint(character),
    );
  }
}

async function withReplyTimeout(backend: Backend, work: Promise<unknown>): Promise<void> {
  const reason = `the database did not answer in ${REPLY_TIMEOUT_MS / 1000} s`;
  const timer = setTimeout(
    () => backend.destroy(new SqlError(SqlState.connectionLost, reason)),
    REPLY_TIMEOUT_MS,
  );
  try {
    await work;
  } finally {
    clearTimeout(timer);
  }
}
