// The extended protocol on a group: pgfan itself keeps the statements and portals.
import { SqlError, SqlState } from '../../errors.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, unknownType } from '../../values/types.js';
import { replies } from '../../wire/backend-messages.js';
import { MessageReader, OF_STATEMENT } from '../../wire/frontend-messages.js';
import { readParams, withPortableArrays, type BindValues } from './bind-values.js';
import type { GroupDescription } from './describe.js';
import type { GroupRunner, GroupResult } from './group-runner.js';
import {
  DUPLICATE_PORTAL,
  DUPLICATE_STATEMENT,
  SYNTAX_ERROR,
  UNKNOWN_PORTAL,
  UNKNOWN_STATEMENT,
} from '../sql-states.js';
import { splitQuery, type QueryStatement } from './split-query.js';

const TEXT_OID = 25;
const MAX_KEPT_BYTES = 64 * 1024 * 1024;
const RECORD_BYTES = 512;

interface GroupStatement {
  /** Undefined for SQL with no statement in it. */
  statement: QueryStatement | undefined;
  paramTypes: number[];
  description?: GroupDescription;
  bytes: number;
}

interface Portal {
  prepared: GroupStatement;
  /** The part of the Bind that has the parameters' formats and values. */
  values: Buffer;
  /** The places of the parameters that are in binary. */
  binaryParams: number[];
  formats: number[];
  /** Set once the portal has run. */
  result?: GroupResult;
  bytes: number;
}

export function rowDescriptionOf(columns: PgColumn[], addsTarget: boolean, formats: number[] = []): Buffer {
  const fields = columns.map(({ name, type, typmod, size }) => ({ name, oid: type.oid, typmod, size }));
  const all = addsTarget ? [...fields, { name: 'pgfan_target', oid: TEXT_OID }] : fields;
  return replies.rowDescription(
    all.map((field, index) => ({ ...field, binary: formats[formats.length > 1 ? index : 0] === 1 })),
  );
}

export class Portals {
  private readonly statements = new Map<string, GroupStatement>();
  private readonly portals = new Map<string, Portal>();
  private bytes = 0;

  constructor(
    private readonly runner: GroupRunner,
    private readonly write: (bytes: Buffer) => void,
  ) {}

  async parse(body: Buffer, scanOptions: ScanOptions): Promise<void> {
    const reader = new MessageReader(body);
    const [name, sql] = [reader.string(), reader.utf8()];
    const paramTypes = reader.list(() => reader.int32() >>> 0);
    if (name !== '' && this.statements.has(name))
      throw new SqlError(DUPLICATE_STATEMENT, `prepared statement "${name}" already exists`);
    const statements = await splitQuery(sql, scanOptions, this);
    const statement = statements.at(0);
    if (statements.length > 1)
      throw new SqlError(SYNTAX_ERROR, 'cannot insert multiple commands into a prepared statement');
    this.deallocate(name);
    this.statements.set(name, {
      statement: statement && { ...statement, text: sql },
      paramTypes,
      bytes: this.charge(body),
    });
    this.write(replies.parseComplete);
  }

  bind(body: Buffer): void {
    const reader = new MessageReader(body);
    const name = reader.string();
    const prepared = this.statementNamed(reader.string());
    if (name !== '' && this.portals.has(name))
      throw new SqlError(DUPLICATE_PORTAL, `portal "${name}" already exists`);
    const fromFormats = reader.rest;
    const binaryParams = readParams(reader).flatMap(({ format }, index) => (format === 1 ? [index] : []));
    const values = fromFormats.subarray(0, fromFormats.length - reader.rest.length);
    const formats = reader.list(() => reader.uint16());
    this.closePortal(name);
    this.portals.set(name, { prepared, values, binaryParams, formats, bytes: this.charge(body) });
    this.write(replies.bindComplete);
  }

  async describe(body: Buffer): Promise<void> {
    const name = new MessageReader(body, 1).string();
    const portal = body[0] === OF_STATEMENT ? undefined : this.portalNamed(name);
    const { columns, addsTarget } =
      portal?.result ?? (await this.descriptionOf(portal?.prepared ?? this.statementNamed(name)));
    if (!portal) {
      const { params } = this.statementNamed(name).description!;
      this.write(replies.parameterDescription(params.map(({ oid }) => oid)));
    }
    this.write(columns ? rowDescriptionOf(columns, addsTarget, portal?.formats) : replies.noData);
  }

  /** With `describing`, the portal's Describe came just before, and is answered by the run itself. */
  async execute(body: Buffer, describing: boolean): Promise<void> {
    const reader = new MessageReader(body);
    const portal = this.portalNamed(reader.string());
    const maxRows = reader.int32();
    const { prepared, formats } = portal;
    const isFirst = !portal.result;
    if (prepared.statement) {
      portal.result ??= await this.runner.run(prepared.statement, {
        bind: await this.bindOf(portal),
        keepRows: maxRows > 0,
        described: prepared.description,
        deallocate: (name) => this.deallocate(name),
        describe: (columns, addsTarget) =>
          void (describing && this.write(rowDescriptionOf(columns, addsTarget, formats))),
      });
    }
    const { columns, addsTarget = false } = portal.result ?? {};
    if (describing && !columns) this.write(replies.noData);
    else if (describing && !isFirst) this.write(rowDescriptionOf(columns!, addsTarget, formats));
    if (!portal.result) return this.write(replies.emptyQuery);

    const { tag, kept } = portal.result;
    if (!kept && isFirst) return this.write(replies.commandComplete(tag));
    const count = await this.sendRows(kept?.chunks ?? [], maxRows > 0 ? maxRows : Infinity);
    this.write(
      count === maxRows && maxRows > 0
        ? replies.portalSuspended
        : replies.commandComplete(tag.replace(/\d+$/, String(count))),
    );
  }

  close(body: Buffer): void {
    const name = new MessageReader(body, 1).string();
    if (body[0] === OF_STATEMENT) this.deallocate(name);
    else this.closePortal(name);
    this.write(replies.closeComplete);
  }

  /** No name means all statements. */
  deallocate(name: string | undefined): void {
    for (const each of name === undefined ? this.statements.keys() : [name]) {
      this.bytes -= this.statements.get(each)?.bytes ?? 0;
      this.statements.delete(each);
    }
  }

  /** Portals end with their transaction. */
  closePortals(): void {
    for (const name of this.portals.keys()) this.closePortal(name);
  }

  private async descriptionOf(prepared: GroupStatement): Promise<GroupDescription> {
    const { statement, paramTypes } = prepared;
    return (prepared.description ??= statement
      ? await this.runner.describe(statement, paramTypes)
      : { params: paramTypes.map(unknownType), columns: undefined, addsTarget: false });
  }

  /**
   * A database's own types differ in OID, so each infers those. But bytes mean nothing without their type, so a
   * binary parameter has the one that was described, whatever a target would infer.
   */
  private async bindOf({ prepared, binaryParams, values, formats }: Portal): Promise<BindValues> {
    const oids = prepared.paramTypes.map((oid) => builtinType(oid)?.oid ?? 0);
    const untyped = binaryParams.filter((index) => !oids[index]);
    if (untyped.length === 0) return { paramTypes: oids, values, formats };
    const { params } = await this.descriptionOf(prepared);
    for (const index of untyped) {
      const type = params[index];
      if (type) oids[index] = builtinType((type.base ?? type).oid)?.oid ?? 0;
    }
    const paramTypes = Array.from(oids, (oid: number | undefined) => oid ?? 0);
    return { paramTypes, values: withPortableArrays(values, params), formats };
  }

  private closePortal(name: string): void {
    const portal = this.portals.get(name);
    portal?.result?.kept?.free();
    this.bytes -= portal?.bytes ?? 0;
    this.portals.delete(name);
  }

  /** Takes the rows off the front of `chunks`, and says how many there were. */
  private async sendRows(chunks: Buffer[], maxRows: number): Promise<number> {
    let count = 0;
    function* rows(): Generator<Buffer> {
      // A large row goes on past its chunk, but no header is split.
      let at = 0;
      while (chunks[0] && (count < maxRows || at > 0)) {
        const chunk = chunks[0];
        for (; at < chunk.length && count < maxRows; count++) at += 1 + chunk.readInt32BE(at + 1);
        const taken = Math.min(at, chunk.length);
        if (taken < chunk.length) chunks[0] = chunk.subarray(taken);
        else chunks.shift();
        at -= taken;
        yield chunk.subarray(0, taken);
      }
    }
    await this.runner.send(rows());
    return count;
  }

  private charge(body: Buffer): number {
    const bytes = body.length + RECORD_BYTES;
    if (this.bytes + bytes > MAX_KEPT_BYTES) {
      throw new SqlError(
        SqlState.overLimit,
        `this client's statements and portals are over ${MAX_KEPT_BYTES} bytes; close some`,
      );
    }
    this.bytes += bytes;
    return bytes;
  }

  private statementNamed(name: string): GroupStatement {
    const prepared = this.statements.get(name);
    if (!prepared) throw new SqlError(UNKNOWN_STATEMENT, `prepared statement "${name}" does not exist`);
    return prepared;
  }

  private portalNamed(name: string): Portal {
    const portal = this.portals.get(name);
    if (!portal) throw new SqlError(UNKNOWN_PORTAL, `portal "${name}" does not exist`);
    return portal;
  }
}
