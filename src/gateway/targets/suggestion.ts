// Finds the name that a caller probably meant, in one cheap pass over a fleet of any size.

/** A longer word gets no suggestion, and a longer name is never suggested. */
const MAX_LENGTH = 200;
/** The pass ends once it has read names of this total length. */
const MAX_SCANNED_LENGTH = 2_000_000;
/** The edit distance costs the product of two lengths, so it is computed for only this many names. */
const SHORTLIST = 24;

/** The end of a message about `word`: the nearest of `names`, or nothing if none is near. */
export function suggestion(word: string, ...names: Iterable<string>[]): string {
  if (word.length > MAX_LENGTH) return '';
  const typed = word.toLowerCase();
  const tolerance = Math.min(Math.ceil(typed.length / 3), typed.length - 1);
  const [nearest] = shortlist(typed, names)
    .map((name) => ({ name, distance: typoDistance(typed, name.toLowerCase()) }))
    .filter(({ name, distance }) => distance <= tolerance || isPartOf(typed, name))
    .sort((a, b) => a.distance - b.distance);
  return nearest ? `; the nearest is ${JSON.stringify(nearest.name)}` : '';
}

/** A database's name is often typed without the name of the connection that found it. */
function isPartOf(typed: string, name: string): boolean {
  return typed.length >= 3 && name.toLowerCase().includes(typed);
}

/** The names that differ least from `word` in their pairs of neighbouring characters, the best first. */
function shortlist(word: string, lists: Iterable<string>[]): string[] {
  // For each pair in `word`, the number of the last name that had it, so that a pair counts once a name.
  const lastSeenIn = new Uint32Array(1 << 14);
  for (let at = 0; at <= word.length; at++) lastSeenIn[pairAt(word, at)] = 1;
  const best: { name: string; difference: number }[] = [];
  let number = 1;
  let scanned = 0;
  for (const names of lists) {
    for (const name of names) {
      if ((scanned += name.length) > MAX_SCANNED_LENGTH) break;
      if (name.length > MAX_LENGTH) continue;
      number++;
      let difference = name.length;
      for (let at = 0; at <= name.length; at++) {
        const pair = pairAt(name, at);
        if (lastSeenIn[pair] === 0 || lastSeenIn[pair] === number) continue;
        lastSeenIn[pair] = number;
        difference -= 2;
      }
      if (best.length === SHORTLIST && difference >= best.at(-1)!.difference) continue;
      best.splice(best.findLastIndex((other) => other.difference <= difference) + 1, 0, { name, difference });
      best.length = Math.min(best.length, SHORTLIST);
    }
  }
  return best.map(({ name }) => name);
}

/** A 14-bit hash of the characters on both sides of a position, which ignores ASCII case. */
function pairAt(text: string, at: number): number {
  const before = at > 0 ? (text.charCodeAt(at - 1) | 0x20) & 0x7f : 0;
  const after = at < text.length ? (text.charCodeAt(at) | 0x20) & 0x7f : 0;
  return (before << 7) | after;
}

/** The optimal string alignment distance: a missing, extra or wrong character costs one, and a swap a little less. */
function typoDistance(from: string, to: string): number {
  let twoAbove: number[] = [];
  let above = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let line = 0; line < from.length; line++) {
    const row = [line + 1];
    for (let column = 0; column < to.length; column++) {
      const isSwap = line > 0 && column > 0 && from[line] === to[column - 1] && from[line - 1] === to[column];
      const diagonal = above[column]! + Number(from[line] !== to[column]);
      const swap = isSwap ? twoAbove[column - 1]! + 0.9 : Infinity;
      row.push(Math.min(diagonal, swap, above[column + 1]! + 1, row[column]! + 1));
    }
    [twoAbove, above] = [above, row];
  }
  return above[to.length]!;
}
