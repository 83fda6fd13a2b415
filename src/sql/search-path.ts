/** The names in a value of search_path, read as Postgres reads them. `$user` is left as it is. */
export function parseSearchPath(value: string): string[] {
  return [...value.matchAll(/"((?:[^"]|"")*)"|[^, \t-\r]+/g)].map(([bare, quoted]) =>
    quoted === undefined
      ? bare.replace(/[A-Z]+/g, (letters) => letters.toLowerCase())
      : quoted.replaceAll('""', '"'),
  );
}
