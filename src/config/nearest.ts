/** Returns the candidate with the smallest edit distance from `word`, ignoring case. */
export function nearest(word: string, candidates: string[]): string | undefined {
  const distances = candidates.map((candidate) => editDistance(word.toLowerCase(), candidate.toLowerCase()));
  return candidates[distances.indexOf(Math.min(...distances))];
}

/** Counts insertions and deletions alone, which favours `idleMs` for `idle` over a short, unrelated key. */
function editDistance(from: string, to: string): number {
  let above = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let line = 0; line < from.length; line++) {
    const row = [line + 1];
    for (let column = 0; column < to.length; column++) {
      row.push(from[line] === to[column] ? above[column]! : Math.min(above[column + 1]!, row[column]!) + 1);
    }
    above = row;
  }
  return above[to.length]!;
}
