// A migration's version: numbers of any size, or the name of a repeatable file.

const NUMBERED = /^[vV]?(\d+(?:[._-]\d+)*)$/;

export function isRepeatable(version: string): boolean {
  return /^R__./s.test(version);
}

/** The form that all spellings of a version share, such as 1 for 01 and 1_0. Undefined for text that is no version. */
export function keyOf(version: string): string | undefined {
  if (isRepeatable(version)) return version;
  const numbers = NUMBERED.exec(version)?.[1]!
    .split(/[._-]/)
    .map((digits) => digits.replace(/^0+(?=\d)/, ''));
  while (numbers && numbers.length > 1 && numbers.at(-1) === '0') numbers.pop();
  return numbers?.join('.');
}

/** Orders keys by their numbers. Repeatable files come last, in Flyway's order of their descriptions. */
export function compareKeys(one: string, other: string): number {
  if (isRepeatable(one) !== isRepeatable(other)) return isRepeatable(one) ? 1 : -1;
  if (isRepeatable(one)) return compareText(one.replaceAll('_', ' '), other.replaceAll('_', ' '));
  const [ones, others] = [one.split('.'), other.split('.')];
  for (const [place, digits] of ones.entries()) {
    const theirs = others[place] ?? '';
    const order = digits.length - theirs.length || compareText(digits, theirs);
    if (order !== 0) return order;
  }
  return ones.length - others.length;
}

/** How messages name a file. */
export function labelOf({ version, name }: { version: string; name: string }): string {
  return name === '' || isRepeatable(version) ? version : `${version} (${name})`;
}

function compareText(one: string, other: string): number {
  return one < other ? -1 : one > other ? 1 : 0;
}
