// Groups targets by their schema, reading the objects of one target for each digest.
import { groupBy } from '../group-by.js';
import type { CatalogReader, SurveyedTarget } from './catalog-reader.js';
import { areAlike, describeDifferences } from './differences.js';
import { Snapshot } from './snapshot.js';

export interface DriftGroup {
  targets: string[];
  /** How the group differs from the first. */
  differences: string[];
}

interface Group {
  members: SurveyedTarget[];
  /** Undefined if there was no room to hold it. */
  snapshot: Snapshot | undefined;
}

/** The snapshots that stay in memory. Any other is read again when its turn comes to be described. */
const MAX_HELD = 16;
const MAX_HELD_CHARACTERS = 32 * 1024 * 1024;

type Digester = (texts: Iterable<string>) => string;

/**
 * Yields the groups, the largest first, and among equals the one with the earliest target. Without `digestOf`, groups
 * past MAX_HELD stay apart even if they differ only in spelling.
 */
export async function* driftGroups(
  reader: CatalogReader,
  targets: SurveyedTarget[],
  digestOf?: Digester,
): AsyncGenerator<DriftGroup> {
  const byDigest = [...groupBy(targets, ({ digest }) => digest).values()].sort((a, b) => b.length - a.length);
  if (byDigest.length === 1) {
    yield { targets: targets.map(({ name }) => name), differences: [] };
    return;
  }

  const positions = new Map(targets.map(({ name }, index) => [name, index]));
  const byPosition = (a: string, b: string): number => positions.get(a)! - positions.get(b)!;
  const namesOf = ({ members }: Group): string[] =>
    members.flatMap(({ name }) => (reader.failures.has(name) ? [] : name)).sort(byPosition);
  const groups = (await mergeAlike(reader, byDigest, digestOf))
    .map((group) => ({ group, names: namesOf(group) }))
    .sort((a, b) => b.names.length - a.names.length || byPosition(a.names[0]!, b.names[0]!));

  let reference: Snapshot | undefined;
  for (const { group } of groups) {
    const snapshot = group.snapshot ?? (await readOne(reader, group.members))?.snapshot;
    if (!snapshot) continue;
    const differences = reference ? describeDifferences(snapshot, reference) : [];
    if (reference && differences.length === 0)
      differences.push('it differs only in spelling; compare fewer targets');
    reference ??= snapshot;
    yield { targets: namesOf(group), differences };
  }
}

/** The servers' digests tell apart what is only printed differently, as by two versions of Postgres. */
async function mergeAlike(
  reader: CatalogReader,
  byDigest: SurveyedTarget[][],
  digestOf: Digester | undefined,
): Promise<Group[]> {
  const held: Group[] = [];
  const others = new Map<string, Group>();
  let heldCharacters = 0;
  for (const members of byDigest) {
    const read = await readOne(reader, members);
    if (!read) continue;
    const { snapshot, characters } = read;
    let group = held.find((each) => areAlike(snapshot, each.snapshot!));
    const hasRoom =
      others.size === 0 && held.length < MAX_HELD && heldCharacters + characters <= MAX_HELD_CHARACTERS;
    // Two are held whatever their size, since describing a difference takes as many.
    if (!group && (hasRoom || held.length < 2)) {
      held.push((group = { members: [], snapshot }));
      heldCharacters += characters;
    } else if (!group) {
      const digest = digestOf?.(snapshot.canonicalTexts()) ?? members[0]!.digest;
      others.set(digest, (group = others.get(digest) ?? { members: [], snapshot: undefined }));
    }
    group.members = group.members.concat(members);
  }
  return [...held, ...others.values()];
}

/** Reads the first of `members` that can be read, and has not changed. */
async function readOne(
  reader: CatalogReader,
  members: SurveyedTarget[],
): Promise<{ snapshot: Snapshot; characters: number } | undefined> {
  for (const target of members) {
    const objects = reader.failures.has(target.name) ? undefined : await reader.objects(target);
    if (!objects) continue;
    const homeVaries = members.some(({ digest, home }) => digest === target.digest && home !== target.home);
    return { snapshot: new Snapshot(target, objects.rows, homeVaries), characters: objects.characters };
  }
  return undefined;
}
