// One target's schema in memory, and the rule for when two targets' definitions are the same.
import { groupBy } from '../group-by.js';
import { canonicalSql, withoutInModes } from './canonical-sql.js';
import type { ObjectClass, ObjectRow, SummaryRow } from './catalog-sql.js';

export interface SchemaObject {
  class: ObjectClass;
  /** Such as "materialized view". */
  kind: string;
  /** Such as "orders.note" or "audit on billing.invoices". */
  name: string;
  /** The keys of the objects that hold it, the outermost first. */
  containers: string[];
  /** The key of the object that it is inherited from. */
  origin: string | undefined;
  properties: Map<string, string>;
}

/** A place where a text has the home schema's name. It is `certain` if that cannot be a coincidence. */
interface Mention {
  length: number;
  certain: boolean;
}

/** The properties that Postgres prints from a parse tree. */
const PRINTED_SQL = new Set([
  'argument list',
  'default',
  'definition',
  'generation expression',
  'parent',
  'partition key',
  'query',
  'return type',
  'SQL body',
  'type',
  'USING clause',
  'WITH CHECK clause',
]);

const PARTS_WITH_OWN_NAMESPACE: ObjectClass[] = ['constraint', 'trigger', 'policy', 'rule'];
const NAMED_IN_SQL: ObjectClass[] = ['relation', 'type', 'sequence', 'routine'];
const NAME = String.raw`"(?:[^"]|"")+"|[\p{L}\p{N}_$]+`;
const QUALIFIED_NAME = new RegExp(`\\.(${NAME})`, 'uy');
const QUALIFIER = new RegExp(`(${NAME})(\\.?)`, 'gu');

export class Snapshot {
  readonly objects = new Map<string, SchemaObject>();
  /** The extensions that the database has outside the compared schemas, by key. */
  readonly otherExtensions = new Set<string>();
  readonly home: string;
  private readonly majorVersion: number;
  private readonly homeNames = new Set<string>();
  private readonly homePattern: RegExp;

  /** `homeVaries` says that targets with other home schemas have the same digest, so every mention is certain. */
  constructor(
    { home, serverVersion }: SummaryRow,
    rows: ObjectRow[],
    private readonly homeVaries: boolean,
  ) {
    this.home = home;
    this.majorVersion = Math.floor(serverVersion / 10_000);
    const bare = home.replace(/[[\](){}.*+?^$|\\]/g, '\\$&');
    const inQuotes = `"${bare.replaceAll('"', '""')}"`;
    this.homePattern = new RegExp(
      `${inQuotes}|${inQuotes.replaceAll("'", "''")}|(?<![\\p{L}\\p{N}_$])${bare}(?![\\p{L}\\p{N}_$])`,
      'gu',
    );

    const shared = rows
      .filter((row) => row.class === 'extension')
      .map((row) => propertiesOf(row).get('schema')!);
    const implied = [home, 'public', ...shared];
    for (const [key, namesakes] of groupBy(rows, (row) => portableKey(row, implied))) {
      if (namesakes.length === 1) this.add(key, namesakes[0]!, implied);
      else for (const row of namesakes) this.add(keyOf(row, [home]), row, [home]);
    }
  }

  /** Whether a property has the same meaning here as in `other`. */
  agrees(label: string, value: string, other: Snapshot, otherValue: string): boolean {
    if (this.isSameText(value, other, otherValue)) return true;
    const across14 = this.isAcross14(other);
    return this.isSameText(
      this.canonical(label, value, across14),
      other,
      other.canonical(label, otherValue, across14),
    );
  }

  /** A text for each object. Snapshots with the same texts have no differences. Others may have none either. */
  *canonicalTexts(): Generator<string> {
    for (const key of [...this.objects.keys()].sort()) {
      const { kind, properties } = this.objects.get(key)!;
      const values = [...properties].map(([label, value]) => {
        const text = this.canonical(label, value, false);
        const mentions = this.mentionsOf(text);
        return [
          label,
          text.replace(this.homePattern, (name, at: number) => (mentions.get(at)?.certain ? '\0' : name)),
        ];
      });
      yield JSON.stringify([key, kind, values]);
    }
  }

  /** A property as it is shown beside `other`'s: without what the versions print differently, or the home schema. */
  textBeside(other: Snapshot, label: string, value: string): string {
    const asPrinted = this.majorVersion === other.majorVersion && label !== 'query';
    const text = asPrinted ? value : this.canonical(label, value, this.isAcross14(other));
    return text.replace(
      new RegExp(`(?:${this.homePattern.source})\\.(?=(${NAME}))`, 'gu'),
      (qualifier, name: string) => (this.homeNames.has(unquoted(name)) ? '' : qualifier),
    );
  }

  private isAcross14(other: Snapshot): boolean {
    return this.majorVersion < 14 !== other.majorVersion < 14;
  }

  private add(key: string, row: ObjectRow, impliedSchemas: string[]): void {
    const properties = propertiesOf(row);
    if (properties.has('out of scope')) return void this.otherExtensions.add(key);
    if (row.schema === null && NAMED_IN_SQL.includes(row.class)) this.homeNames.add(row.name);

    const { schema, owner } = row;
    const isInSchema = !['schema', 'extension', 'event trigger'].includes(row.class);
    const containers = isInSchema ? [objectKey('schema', schema, null, '')] : [];
    if (owner !== null) containers.push(objectKey('relation', schema, null, owner));
    if (properties.has('column'))
      containers.push(objectKey('column', schema, owner, properties.get('column')!));
    if (row.class === 'index') properties.set('table', quoted(owner!));
    if (properties.has('column'))
      properties.set('owning column', `${quoted(owner!)}.${quoted(properties.get('column')!)}`);
    const kind = properties.get('kind') ?? row.class;
    for (const label of ['kind', 'signature', 'column']) properties.delete(label);
    const origin = row.origin ? objectKey(row.class, ...row.origin) : undefined;
    const name = row.class === 'schema' ? quoted(schema ?? this.home) : nameOf(row, impliedSchemas);
    this.objects.set(key, { class: row.class, kind, name, containers, origin, properties });
  }

  private canonical(label: string, value: string, across14: boolean): string {
    if (!PRINTED_SQL.has(label)) return value;
    const isObject = (qualifier: string, name: string): boolean =>
      unquoted(qualifier) === this.home && this.homeNames.has(unquoted(name));
    return canonicalSql(value, { across14, isObject: label === 'query' ? isObject : undefined });
  }

  /** Each text may have its own home schema where the other has its own. A tenant may also be named like any word. */
  private isSameText(text: string, other: Snapshot, otherText: string): boolean {
    if (this.home === other.home) return text === otherText;
    const mentions = this.mentionsOf(text);
    const otherMentions = other.mentionsOf(otherText);
    if (mentions.size + otherMentions.size === 0) return text === otherText;
    let at = 0;
    let otherAt = 0;
    while (at < text.length || otherAt < otherText.length) {
      const mention = mentions.get(at);
      const otherMention = otherMentions.get(otherAt);
      if (mention && otherMention) {
        at += mention.length;
        otherAt += otherMention.length;
      } else if (mention?.certain || otherMention?.certain || text[at++] !== otherText[otherAt++]) {
        return false;
      }
    }
    return true;
  }

  private mentionsOf(text: string): Map<number, Mention> {
    const mentions = new Map<number, Mention>();
    for (const { 0: spelling, index } of text.matchAll(this.homePattern)) {
      QUALIFIED_NAME.lastIndex = index + spelling.length;
      const name = QUALIFIED_NAME.exec(text)?.[1];
      const certain = this.homeVaries || (name !== undefined && this.homeNames.has(unquoted(name)));
      mentions.set(index, { length: spelling.length, certain });
    }
    return mentions;
  }
}

function propertiesOf({ properties }: ObjectRow): Map<string, string> {
  const map = new Map<string, string>();
  for (let at = 0; at < properties.length; at += 2) {
    const label = properties[at]!;
    const value = properties[at + 1];
    if (typeof value !== 'string') continue;
    // A body's line ends depend on the system that its file was checked out on.
    if (label === 'body') map.set(label, value.replaceAll('\r\n', '\n').trim());
    else map.set(label, label === 'argument list' ? withoutInModes(value) : value);
  }
  return map;
}

/** Tables and types share their names. So do a schema's indexes and sequences, whichever table they belong to. */
function objectKey(
  objectClass: ObjectClass,
  schema: string | null,
  owner: string | null,
  name: string,
): string {
  const ownerCounts = objectClass !== 'index' && objectClass !== 'sequence';
  return JSON.stringify([
    objectClass === 'type' ? 'relation' : objectClass,
    schema,
    ownerCounts ? owner : null,
    name,
  ]);
}

function keyOf(row: ObjectRow, impliedSchemas: string[]): string {
  return objectKey(row.class, row.schema, row.owner, row.name + signatureOf(row, impliedSchemas));
}

/** Postgres names an index on EXTRACT after the function that it calls, which is date_part before 14. */
function portableKey(row: ObjectRow, impliedSchemas: string[]): string {
  const isOnExtract = row.class === 'index' && propertiesOf(row).get('definition')?.includes('EXTRACT(');
  const name = isOnExtract ? row.name.replace(/_extract(?=\d*_(.*_)?idx\d*$)/g, '_date_part') : row.name;
  return keyOf({ ...row, name }, impliedSchemas);
}

function signatureOf(row: ObjectRow, impliedSchemas: string[]): string {
  if (row.class !== 'routine') return '';
  const types = propertiesOf(row)
    .get('signature')!
    .replace(QUALIFIER, (_, name: string, dot: string) => {
      if (dot && impliedSchemas.includes(unquoted(name))) return '';
      return (name === '"char"' ? name : quoted(unquoted(name))) + dot;
    });
  return `(${types})`;
}

function nameOf(row: ObjectRow, impliedSchemas: string[]): string {
  const prefix = row.schema === null ? '' : `${quoted(row.schema)}.`;
  const name = quoted(row.name);
  if (row.class === 'column') return `${prefix}${quoted(row.owner!)}.${name}`;
  if (PARTS_WITH_OWN_NAMESPACE.includes(row.class)) return `${name} on ${prefix}${quoted(row.owner!)}`;
  return prefix + name + signatureOf(row, impliedSchemas);
}

export function quoted(name: string): string {
  return /^[a-z_][a-z\d_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
}

function unquoted(name: string): string {
  return name.startsWith('"') ? name.slice(1, -1).replaceAll('""', '"') : name;
}
