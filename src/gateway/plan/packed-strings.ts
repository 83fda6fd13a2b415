/** A long list of strings as one, which passes between threads at the cost of a copy and holds no object for an item. */
export interface PackedStrings {
  text: string;
  ends: Uint32Array;
}

export function packStrings(strings: readonly string[]): PackedStrings {
  let end = 0;
  return { text: strings.join(''), ends: Uint32Array.from(strings, ({ length }) => (end += length)) };
}

export function stringAt({ text, ends }: PackedStrings, index: number): string {
  return text.slice(index === 0 ? 0 : ends[index - 1], ends[index]);
}
