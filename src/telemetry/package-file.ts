import { existsSync, readFileSync } from 'node:fs';

interface PackageFile {
  version: string;
  description: string;
}

let cached: PackageFile | undefined;

/** pgfan's own package.json. */
export function packageFile(): PackageFile {
  return (cached ??= nearestIn(new URL('.', import.meta.url)));
}

/** The file is searched for, since this module runs both from src/ and from dist/src/. */
function nearestIn(folder: URL): PackageFile {
  const file = new URL('package.json', folder);
  if (!existsSync(file)) return nearestIn(new URL('..', folder));
  return JSON.parse(readFileSync(file, 'utf8')) as PackageFile;
}
