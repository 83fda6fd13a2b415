/** A repeated name takes the first of `name_2`, `name_3`... that no other column has, even a later one. */
export function uniqueNames(columns: { name: string }[]): string[] {
  const taken = new Set(columns.map(({ name }) => name));
  const lastSuffixes = new Map<string, number>();
  return columns.map(({ name }) => {
    let suffix = (lastSuffixes.get(name) ?? 0) + 1;
    while (suffix > 1 && taken.has(`${name}_${suffix}`)) suffix++;
    lastSuffixes.set(name, suffix);
    return suffix === 1 ? name : `${name}_${suffix}`;
  });
}
