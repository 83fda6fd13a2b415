// The extended protocol on a group: pgfan itself keeps the statements and portals.
import type { Description } from '../../connection/describe.js';
import { SqlError, SqlState } from '../../errors.js';
import type { BoundValues } from '../../gateway/request.js';
import { splitStatements, type Statement } from '../../sql/statements.js';
import { builtinType } from '../../values/types.js';
import { int16, replies, type FieldDescription } from '../../wire/replies.js';
import { BodyReader, OF_STATEMENT } from '../../wire/requests.js';
import type { GroupRunner, Ran } from './group-runner.js';
import { STANDARD } from './group-sql.js';

const TEXT_OID = 25;
const MAX_KEPT_BYTES = 64 * 1024 * 1024;
const RECORD_BYTES = 512;

interface Prepared {
  /** Undefined for SQL with no statement in it. */
  statement: Statement | undefined;
  paramTypes: number[];
  description?: Description;
  bytes: number;
}

interface Portal {
  prepared: Prepared;
  bound: BoundValues;
  formats: number[];
  /** Once it has run. */
  ran?: Ran;
  fields?: FieldDescription[];
  bytes: number;
}

export function withTargetColumn(fields: FieldDescription[], formats: number[] = []): Buffer {
  const all = [...fields, { name: 'pgfan_target', oid: TEXT_OID, binary: false }];
  return replies.rowDescription(
    all.map((field, index) => ({ ...field, binary: formats[formats.length > 1 ? index : 0] === 1 })),
  );
}

export class Portals {
  private readonly statements = new Map<string, Prepared>();
  private readonly portals = new Map<string, Portal>();
  private bytes = 0;

  constructor(
    private readonly runner: GroupRunner,
    private readonly write: (bytes: Buffer) => void,
  ) {}

  parse(body: Buffer): void {
    const reader = new BodyReader(body);
    const [name, sql] = [reader.string(), reader.utf8()];
    const paramTypes = reader.list(() => reader.int32() >>> 0);
    if (name !== '' && this.statements.has(name))
      throw new SqlError('42P05', `prepared statement "${name}" already exists`);
    const [statement, another] = splitStatements(sql, STANDARD);
    if (another) throw new SqlError('42601', 'cannot insert multiple commands into a prepared statement');
    this.deallocate(name);
    this.statements.set(name, {
      statement: statement && { ...statement, text: sql },
      paramTypes,
      bytes: this.charge(body),
    });
    this.write(replies.parseComplete);
  }

  bind(body: Buffer): void {
    const reader = new BodyReader(body);
    const name = reader.string();
    const prepared = this.statementNamed(reader.string());
    if (name !== '' && this.portals.has(name)) throw new SqlError('42P03', `portal "${name}" already exists`);
    const fromFormats = reader.rest;
    reader.list(() => reader.uint16());
    reader.list(() => reader.take(Math.max(0, reader.int32())));
    const values = fromFormats.subarray(0, fromFormats.length - reader.rest.length);
    const formats = reader.list(() => reader.uint16());

    // The servers do not have the last column. And their own types differ in OID, so each infers those.
    const serverFormats = formats.length > 1 ? formats.slice(0, -1) : formats;
    const bound = {
      paramTypes: prepared.paramTypes.map((oid) => (builtinType(oid) ? oid : 0)),
      bindTail: Buffer.concat([values, int16(serverFormats.length), ...serverFormats.map(int16)]),
    };
    this.closePortal(name);
    this.portals.set(name, { prepared, bound, formats, bytes: this.charge(body) });
    this.write(replies.bindComplete);
  }

  async describe(body: Buffer): Promise<void> {
    const name = new BodyReader(body, 1).string();
    const portal = body[0] === OF_STATEMENT ? undefined : this.portalNamed(name);
    if (portal?.ran)
      return this.write(portal.fields ? withTargetColumn(portal.fields, portal.formats) : replies.noData);
    const prepared = portal?.prepared ?? this.statementNamed(name);
    const { statement, paramTypes } = prepared;
    prepared.description ??= statement
      ? await this.runner.describe(statement, paramTypes)
      : { paramTypes, fields: undefined };
    const { fields } = prepared.description;
    if (!portal) this.write(replies.parameterDescription(prepared.description.paramTypes));
    this.write(fields ? withTargetColumn(fields, portal?.formats) : replies.noData);
  }

  /** With `describing`, the portal's Describe came just before, and is answered by the run itself. */
  async execute(body: Buffer, describing: boolean): Promise<void> {
    const reader = new BodyReader(body);
    const portal = this.portalNamed(reader.string());
    const maxRows = reader.int32();
    const { prepared, bound, formats } = portal;
    const isFirst = !portal.ran;
    if (prepared.statement) {
      portal.ran ??= await this.runner.run(prepared.statement, {
        bound,
        keepRows: maxRows > 0,
        deallocate: (name) => this.deallocate(name),
        describe: (fields) => {
          if (prepared.description && !sameFields(prepared.description.fields, fields)) return false;
          portal.fields = fields;
          if (describing) this.write(withTargetColumn(fields, formats));
          return true;
        },
      });
    }
    if (describing && !portal.fields) this.write(replies.noData);
    else if (describing && !isFirst) this.write(withTargetColumn(portal.fields!, formats));
    if (!portal.ran) return this.write(replies.emptyQuery);

    const { tag, kept } = portal.ran;
    if (!kept && isFirst) return this.write(replies.commandComplete(tag));
    const count = this.sendRows(kept?.chunks ?? [], maxRows > 0 ? maxRows : Infinity);
    this.write(
      count === maxRows && maxRows > 0
        ? replies.portalSuspended
        : replies.commandComplete(tag.replace(/\d+$/, String(count))),
    );
  }

  close(body: Buffer): void {
    const name = new BodyReader(body, 1).string();
    if (body[0] === OF_STATEMENT) this.deallocate(name);
    else this.closePortal(name);
    this.write(replies.closeComplete);
  }

  /** No name means all. */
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

  private closePortal(name: string): void {
    const portal = this.portals.get(name);
    portal?.ran?.kept?.free();
    this.bytes -= portal?.bytes ?? 0;
    this.portals.delete(name);
  }

  /** Takes the rows off the front of `chunks`, and says how many there were. */
  private sendRows(chunks: Buffer[], maxRows: number): number {
    let count = 0;
    while (chunks[0] && count < maxRows) {
      const chunk = chunks[0];
      let at = 0;
      for (; at < chunk.length && count < maxRows; count++) at += 1 + chunk.readInt32BE(at + 1);
      this.write(chunk.subarray(0, at));
      if (at < chunk.length) chunks[0] = chunk.subarray(at);
      else chunks.shift();
    }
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

  private statementNamed(name: string): Prepared {
    const prepared = this.statements.get(name);
    if (!prepared) throw new SqlError('26000', `prepared statement "${name}" does not exist`);
    return prepared;
  }

  private portalNamed(name: string): Portal {
    const portal = this.portals.get(name);
    if (!portal) throw new SqlError('34000', `portal "${name}" does not exist`);
    return portal;
  }
}

function sameFields(told: FieldDescription[] | undefined, now: FieldDescription[]): boolean {
  const key = ({ oid }: FieldDescription): number => builtinType(oid)?.oid ?? 0;
  return told?.length === now.length && told.every((field, index) => key(field) === key(now[index]!));
}
