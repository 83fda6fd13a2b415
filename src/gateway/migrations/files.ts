// Checks a request's migrations and gives them the form in which the gateway holds them.
import { createHash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import type { Migration } from '../../api/migrations.js';
import { Refusal } from '../../errors.js';
import { upHalfOf } from '../../sql/migration-sections.js';
import { compareKeys, isRepeatable, keyOf, labelOf } from '../../sql/migration-versions.js';

export interface MigrationFile {
  version: string;
  /** What all spellings of the version share. */
  key: string;
  name: string;
  /** The up half, as text or as the bytes of its JSON. */
  sql: string | Uint8Array;
  /** What the request or the file's markers say. */
  transaction?: boolean;
  checksum: string;
  /** For a repeatable file: the checksum that Flyway gives it. */
  flywayChecksum?: number;
}

/** The files in the order in which they run. Throws a Refusal. */
export function readMigrations(migrations: readonly Migration[]): MigrationFile[] {
  const byKey = new Map<string, MigrationFile>();
  migrations.forEach((migration, place) => {
    const file = readMigration(migration, `migrations.${place}`);
    const twin = byKey.get(file.key);
    if (twin) refuse(`migrations: ${labelOf(twin)} and ${labelOf(file)} have the same version`);
    byKey.set(file.key, file);
  });
  return [...byKey.values()].sort((one, other) => compareKeys(one.key, other.key));
}

function readMigration({ version, name, sql, transaction }: Migration, field: string): MigrationFile {
  if (/[\0\p{Surrogate}]/u.test(version + name))
    refuse(`${field}: its version or name has a NUL character or a lone surrogate`);
  const key =
    keyOf(version) ??
    refuse(`${field}.version: ${JSON.stringify(version)} is neither numbers, such as 3 or 1_2, nor R__name`);
  const up = upHalfOf(sql);
  if ('fault' in up) refuse(`${field}: ${labelOf({ version, name })} ${up.fault}`);
  const text = sql.replace(/^\ufeff/, '').replaceAll('\r\n', '\n');
  const file: MigrationFile = {
    version,
    key,
    name,
    sql: up.sql,
    transaction: transaction ?? (up.forbidsTransaction ? false : undefined),
    checksum: createHash('sha256').update(text).digest('hex'),
  };
  if (isRepeatable(version)) file.flywayChecksum = crc32(text.replace(/[\r\n]+/g, '')) | 0;
  return file;
}

function refuse(message: string): never {
  throw new Refusal('invalid_request', message);
}
