import { createRequire } from 'node:module';

/** The binary that node_modules/.bin/dbmate starts. Its package exists for some platforms only. */
export function findDbmate(): string | undefined {
  try {
    return createRequire(import.meta.url).resolve(`@dbmate/${process.platform}-${process.arch}/bin/dbmate`);
  } catch {
    return undefined;
  }
}

/** `dsn` has no parameters. */
export function dbmateArgs(dsn: string, folder: string): string[] {
  return ['--url', `${dsn}?sslmode=disable`, '--migrations-dir', folder, '--no-dump-schema'];
}
