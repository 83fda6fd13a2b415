// Finds how one snapshot differs from another, and puts each difference in words.
import type { ObjectClass } from './catalog-sql.js';
import { quoted, type SchemaObject, type Snapshot } from './snapshot.js';

interface Difference {
  key: string;
  object: SchemaObject;
  /** Each follows the object's name, with its own separator. */
  phrases: string[];
  /** The object is missing, extra or of another kind, so nothing is said of its parts. */
  isWhole: boolean;
}

/** For a property that is either there or not: what to say if only this group has it, and if only the largest has. */
const FLAGS: Record<string, [string, string]> = {
  unlogged: [' is unlogged', ' is logged, not unlogged'],
  'row security': [': row security is enabled, not disabled', ': row security is disabled, not enabled'],
  'forced row security': [': row security is forced', ': row security is not forced'],
  'not null': [' is NOT NULL, not nullable', ' is nullable: NOT NULL is missing'],
  'not null not validated': [
    ': NOT NULL is not validated',
    ": the largest group's NOT NULL is not validated",
  ],
  'not validated': [' is not validated', " is validated, but the largest group's is not"],
  invalid: [' is invalid', " is valid, but the largest group's is invalid"],
  'invalid index': [': its index is invalid', ": its index is valid, but the largest group's is invalid"],
  'disabled triggers': [
    ' is not enforced: its triggers are disabled',
    " is enforced, but the largest group's triggers are disabled",
  ],
  unique: [' is unique, unlike in the largest group', ' is not unique'],
  cycle: [' cycles', ' does not cycle'],
  strict: [' is STRICT', ' is not STRICT'],
  leakproof: [' is LEAKPROOF', ' is not LEAKPROOF'],
};

const ORDER: ObjectClass[] = [
  'schema',
  'extension',
  'type',
  'relation',
  'column',
  'constraint',
  'index',
  'sequence',
  'routine',
  'trigger',
  'event trigger',
  'rule',
  'policy',
];

/** Longer values are shown only around their first difference. */
const LONGEST_VALUE = 120;
const CONTEXT = 30;

export function areAlike(snapshot: Snapshot, other: Snapshot): boolean {
  return differencesOf(snapshot, other).next().done === true;
}

/** Says how `snapshot` differs from `reference`, which is the largest group's. */
export function describeDifferences(snapshot: Snapshot, reference: Snapshot): string[] {
  const byKey = new Map([...differencesOf(snapshot, reference)].map((found) => [found.key, found]));
  const compareText = (a: string, b: string): number => (a < b ? -1 : Number(a > b));
  return [...byKey.values()]
    .filter(({ object }) => !object.containers.some((key) => byKey.get(key)?.isWhole))
    .sort(
      ({ object: a }, { object: b }) =>
        ORDER.indexOf(a.class) - ORDER.indexOf(b.class) || compareText(a.name, b.name),
    )
    .flatMap(({ object, phrases }) => {
      // A partition repeats what is said of its parent.
      const inherited = object.origin === undefined ? undefined : byKey.get(object.origin)?.phrases;
      const own = phrases.filter((phrase) => !inherited?.includes(phrase));
      const name = object.class === 'routine' ? withShortTypes(object.name) : object.name;
      return own.map((phrase) => `${object.kind.replace(/^(partitioned|foreign) /, '')} ${name}${phrase}`);
    });
}

function* differencesOf(snapshot: Snapshot, reference: Snapshot): Generator<Difference> {
  for (const [key, expected] of reference.objects) {
    const object = snapshot.objects.get(key);
    if (!object) {
      if (!snapshot.otherExtensions.has(key))
        yield { key, object: expected, phrases: [' is missing'], isWhole: true };
    } else if (object.kind !== expected.kind) {
      const phrases = [` is ${withArticle(object.kind)}, not ${withArticle(expected.kind)}`];
      const bothTables = object.kind.endsWith('table') && expected.kind.endsWith('table');
      yield { key, object: expected, phrases, isWhole: !bothTables };
    } else {
      const labels = new Set([...expected.properties.keys(), ...object.properties.keys()]);
      const phrases = [...labels].flatMap((label) =>
        phrasesOf(label, [snapshot, object], [reference, expected]),
      );
      if (phrases.length > 0) yield { key, object, phrases, isWhole: false };
    }
  }
  for (const [key, object] of snapshot.objects) {
    if (reference.objects.has(key) || reference.otherExtensions.has(key)) continue;
    const phrase = object.properties.has('invalid') ? ' is extra, and is invalid' : ' is extra';
    yield { key, object, phrases: [phrase], isWhole: true };
  }
}

type Side = [Snapshot, SchemaObject];

function phrasesOf(label: string, [snapshot, object]: Side, [reference, expected]: Side): string[] {
  // Each version of Postgres comes with its own versions of the extensions.
  const haveDefaults = object.properties.has('default version') && expected.properties.has('default version');
  if (label === 'default version' || (label === 'version' && haveDefaults)) return [];

  const value = object.properties.get(label);
  const wanted = expected.properties.get(label);
  if (value === undefined || wanted === undefined) {
    const flag = FLAGS[label]?.[value === undefined ? 1 : 0];
    if (flag) return [flag];
    return value === undefined
      ? [`: ${label} ${excerpt(shown(label, wanted!, reference, reference))} is missing`]
      : [`: ${label} ${excerpt(shown(label, value, snapshot, snapshot))} is extra`];
  }
  if (snapshot.agrees(label, value, reference, wanted)) return [];
  if (label === 'state') return [` is ${value}, not ${wanted}`];
  if (label === 'labels') return labelPhrases(JSON.parse(value) as string[], JSON.parse(wanted) as string[]);
  if (label === 'column order')
    return orderPhrases('columns', JSON.parse(value) as string[], JSON.parse(wanted) as string[], quoted);

  const pair = [shown(label, value, snapshot, reference), shown(label, wanted, reference, snapshot)] as const;
  if (pair[0] !== pair[1]) return [contrast(label, ...pair)];
  if (value === wanted)
    return [
      `: ${label} names the schema ${quoted(otherHome(value, snapshot, reference))}, as another tenant's does`,
    ];
  return [contrast(label, JSON.stringify(value), JSON.stringify(wanted))];
}

function otherHome(text: string, snapshot: Snapshot, reference: Snapshot): string {
  return text.includes(reference.home) ? reference.home : snapshot.home;
}

function labelPhrases(labels: string[], wanted: string[]): string[] {
  const literal = (label: string): string => `'${label.replaceAll("'", "''")}'`;
  return [
    ...without(wanted, labels).map((label) => `: label ${literal(label)} is missing`),
    ...without(labels, wanted).map((label) => `: label ${literal(label)} is extra`),
    ...orderPhrases('labels', labels, wanted, literal),
  ];
}

/** Only the names that both have count, since the others are reported as missing or extra. */
function orderPhrases(
  noun: string,
  names: string[],
  wanted: string[],
  show: (name: string) => string,
): string[] {
  const common = (list: string[], other: string[]): string =>
    without(list, without(list, other)).map(show).join(', ');
  const [order, wantedOrder] = [common(names, wanted), common(wanted, names)];
  return order === wantedOrder ? [] : [contrast(`order of ${noun}`, `(${order})`, `(${wantedOrder})`)];
}

function without(names: string[], others: string[]): string[] {
  const excluded = new Set(others);
  return names.filter((name) => !excluded.has(name));
}

function contrast(label: string, value: string, wanted: string): string {
  const isCode = label.endsWith('body') || label === 'query';
  if (Math.max(value.length, wanted.length) <= LONGEST_VALUE)
    return isCode ? `: ${label} is \`${value}\`, not \`${wanted}\`` : `: ${label} is ${value}, not ${wanted}`;
  let same = 0;
  while (same < value.length && value[same] === wanted[same]) same++;
  const space = value.lastIndexOf(' ', same - CONTEXT);
  const start = same <= CONTEXT ? 0 : Math.max(space + 1, same - 2 * CONTEXT);
  return `: ${label} has \`${excerpt(value, start)}\`, not \`${excerpt(wanted, start)}\``;
}

function excerpt(text: string, start: number = 0): string {
  const end = start + LONGEST_VALUE;
  const part = text.slice(start, end).replace(/^\p{Surrogate}|\p{Surrogate}$/gu, '');
  return `${start > 0 ? '...' : ''}${part}${end < text.length ? '...' : ''}`;
}

function shown(label: string, value: string, snapshot: Snapshot, other: Snapshot): string {
  const text = snapshot.textBeside(other, label, value).replace(/\s+/g, ' ').trim();
  return label.endsWith('type') ? withShortTypes(text) : text;
}

function withShortTypes(text: string): string {
  return text
    .replace(/\bcharacter varying\b/g, 'varchar')
    .replace(/\bcharacter\(/g, 'char(')
    .replace(/\b(time|timestamp)(\(\d\))? with time zone/g, '$1tz$2')
    .replace(/\b(time|timestamp)(\(\d\))? without time zone/g, '$1$2');
}

function withArticle(noun: string): string {
  return `${/^[aeiou]/.test(noun) ? 'an' : 'a'} ${noun}`;
}
