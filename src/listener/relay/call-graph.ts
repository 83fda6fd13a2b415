// Which routines a call, a read or a write may lead to, and what those may set. Objects of one name count as one.
import { setImmediate } from 'node:timers/promises';
import type { TextRow } from '../../connection/command.js';
import {
  nameOf,
  objectUsesOf,
  USE_KINDS,
  useOf,
  type ObjectUse,
  type UseKind,
} from '../../sql/object-uses.js';
import { BODY_OPTIONS, isSql, routineSetsOf, type RoutineSets } from '../../sql/routine-sets.js';

/** After this much text, scanning lets other work run. */
const CHARACTERS_PER_TURN = 64 * 1024;

/** With more names than this, a regular expression is no quicker than the tokenizer. */
const MAX_PREFILTER_NAMES = 500;

/** DDL with none of these words leads to a setting only through an object that it names. */
const DEFINING_WORDS = new Set(['function', 'procedure', 'routine', 'extension', 'set_config']);

/** What one use of an object does by itself. */
interface Definition {
  uses: Set<ObjectUse>;
  sets: RoutineSets[];
  /** Of routines, the sum of their versions. */
  version: number;
  /** Whether any of it is text, as a function in C is not. */
  hasText: boolean;
}

export type Definitions = ReadonlyMap<ObjectUse, Definition>;

/** Takes the rows of `CatalogReader.routines`. */
export async function routineDefinitions(rows: TextRow[]): Promise<Definitions> {
  const definitions = new Map<ObjectUse, Definition>();
  let scanned = 0;
  for (const [name, language, body, version] of rows) {
    const definition = definitionOf(definitions, useOf('call', name!));
    definition.version += Number(version);
    if (typeof body !== 'string') continue;
    addText(definition, body, language!);
    if ((scanned += body.length) < CHARACTERS_PER_TURN) continue;
    scanned = 0;
    await setImmediate();
  }
  return definitions;
}

/** Takes the rows of `CatalogReader.dependencies`. */
export function relationDefinitions(rows: TextRow[]): Definitions {
  const definitions = new Map<ObjectUse, Definition>();
  for (const [kind, name, otherKind, other] of rows) {
    const definition = definitionOf(definitions, useOf(kind as UseKind, name!));
    if (otherKind === 'sql') addText(definition, other!, 'sql');
    else definition.uses.add(useOf(otherKind as UseKind, other!));
  }
  return definitions;
}

function definitionOf(definitions: Map<ObjectUse, Definition>, use: ObjectUse): Definition {
  if (!definitions.has(use)) definitions.set(use, { uses: new Set(), sets: [], version: 0, hasText: false });
  return definitions.get(use)!;
}

function addText(definition: Definition, text: string, language: string): void {
  definition.hasText = true;
  // Another language has its SQL in strings, which pgfan cannot tell from the rest.
  const sql = isSql(language) ? text : text.replace(/["'`]|--|\/\*/g, ' ');
  for (const use of objectUsesOf(sql, BODY_OPTIONS, 1)) definition.uses.add(use);
  const sets = routineSetsOf(text, language);
  if (sets) definition.sets.push(sets);
}

export class CallGraph {
  /** The uses that may lead to a change of a setting. */
  readonly setters = new Set<ObjectUse>();
  /** Matches all SQL that has one of `setters` or is DDL, and some other SQL. */
  readonly prefilter: RegExp;

  constructor(
    readonly routines: Definitions,
    readonly relations: Definitions,
  ) {
    const users = new Map<ObjectUse, ObjectUse[]>();
    for (const [user, { uses, sets }] of [...routines, ...relations]) {
      if (sets.length > 0) this.setters.add(user);
      for (const use of uses) {
        if (!users.has(use) && this.definition(use)) users.set(use, []);
        users.get(use)?.push(user);
      }
    }
    for (const setter of this.setters) for (const user of users.get(setter) ?? []) this.setters.add(user);
    const starts = new Set(Array.from(this.setters, (use) => startOf(nameOf(use))));
    this.prefilter =
      starts.size > MAX_PREFILTER_NAMES || starts.has('')
        ? /^/
        : new RegExp(`\\b(?:${['create\\b', 'alter\\b', ...starts].join('|')})`, 'i');
  }

  /** `uses` and all that they may lead to, as far as `passes` allows. */
  reachedFrom(uses: Iterable<ObjectUse>, passes: (use: ObjectUse) => boolean): Set<ObjectUse> {
    const reached = new Set([...uses].filter(passes));
    for (const use of reached)
      for (const next of this.definition(use)?.uses ?? []) if (passes(next)) reached.add(next);
    return reached;
  }

  setsOf(uses: Iterable<ObjectUse>): RoutineSets[] {
    const reached = this.reachedFrom(uses, (use) => this.setters.has(use));
    return [...reached].flatMap((use) => this.definition(use)!.sets);
  }

  /** Whether DDL that has these uses may give SQL a new way to change a setting. */
  mayGainSetter(uses: Iterable<ObjectUse>): boolean {
    return Array.from(uses, nameOf).some(
      (name) => DEFINING_WORDS.has(name) || USE_KINDS.some((kind) => this.setters.has(useOf(kind, name))),
    );
  }

  /** Whether a read or a write may set something that it could not by `earlier`. */
  relationsSetMoreThan(earlier: CallGraph): boolean {
    const ofRelations = [...this.setters].filter((use) => this.relations.has(use));
    const namesIn = (graph: CallGraph): string[] =>
      graph.setsOf(ofRelations).flatMap(({ names, unknown }) => (unknown ? [...names, ''] : names));
    const known = new Set(namesIn(earlier));
    return (
      ofRelations.some((use) => !earlier.setters.has(use)) || namesIn(this).some((name) => !known.has(name))
    );
  }

  definition(use: ObjectUse): Definition | undefined {
    return this.routines.get(use) ?? this.relations.get(use);
  }
}

/** The first run of plain characters in a name, which is the same however SQL spells the name. */
function startOf(name: string): string {
  return /\w+/.exec(name)?.[0] ?? '';
}
