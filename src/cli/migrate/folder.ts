// Reads a folder of migrations, and refuses it whole if any file would be misread or left out.
import { readdirSync, statSync, type Stats } from 'node:fs';
import { basename, join } from 'node:path';
import { collectMigrations, type FolderMigration } from '../../analysis/migrations/folder.js';
import { isPrismaFolder, isSqlFile, roleOf, type MigrationRole } from '../../analysis/migrations/layouts.js';
import { readFileBytes } from '../../config/text-file.js';
import { messageOf, SetupError } from '../../errors.js';
import { upHalfOf } from '../../sql/migration-sections.js';
import { decodeScript } from '../query/script-encoding.js';
import { LINE_END, refuseBackslashCommands } from '../query/sql-source.js';
import { readScriptConfig } from './script-config.js';

const MAX_ENTRIES = 100_000;
/** No service takes a larger request. */
const MAX_BYTES = 500 * 1024 * 1024;
const MAX_FAULTS = 20;

const FLYWAY_PLACEHOLDER = /(?<!\$)\$\{[a-z_][\w.:-]*\}/gi;
const GOOSE_ENVSUB = /^--[ \t]*\+goose[ \t]+envsub[ \t]+on/im;

/** Returns the migrations in the order in which they run. Throws a SetupError with a line for each fault. */
export function readFolder(folder: string): FolderMigration[] {
  return new FolderReader(folder).read();
}

class FolderReader {
  /** Each file's path within the folder, split into its names. */
  private readonly files: string[][] = [];
  /** The path of each file's Flyway settings, by its own. */
  private readonly configs = new Map<string, string>();
  private readonly subfolders: string[] = [];
  private readonly faults: string[] = [];
  private entries = 0;
  private bytes = 0;

  constructor(private readonly folder: string) {}

  read(): FolderMigration[] {
    this.list([], [this.statFolder()]);
    const { migrations, faults } = collectMigrations(
      this.files,
      (names) => this.pathOf(names),
      (path, role) => this.collectingFaults(() => this.readMigration(path, role)),
    );
    for (const fault of faults) this.faults.push(fault);
    this.checkConfigs();
    this.checkPrismaFolders();

    if (this.faults.length > 0) throw this.refusal();
    if (migrations.length === 0)
      throw new SetupError(`${this.folder} holds no migrations, such as 1_name.sql or V1__name.sql`);
    return migrations;
  }

  private statFolder(): Stats {
    const { folder } = this;
    if (/:\/\/|password\s*=/.test(folder))
      throw new SetupError('expected a folder of migrations, but got a DSN or URL');
    let stats: Stats;
    try {
      stats = statSync(folder);
    } catch (error) {
      throw new SetupError(`cannot read ${folder}: ${causeOf(error, 'there is no such folder')}`);
    }
    if (!stats.isDirectory()) throw new SetupError(`${folder} is a file; give the folder of migrations`);
    return stats;
  }

  /** Follows symbolic links, except back into a folder of `ancestors`. */
  private list(within: string[], ancestors: Stats[]): void {
    for (const name of this.namesIn(within)) {
      if (name.startsWith('.') || name === '__MACOSX') continue;
      if (++this.entries > MAX_ENTRIES)
        throw new SetupError(`${this.folder} holds over ${MAX_ENTRIES} files; give the folder of migrations`);
      const names = [...within, name];
      const path = this.pathOf(names);
      let stats: Stats;
      try {
        stats = statSync(path);
      } catch (error) {
        // A name without an extension may be that of a folder.
        if (roleOf(names) || !name.includes('.') || /\.conf$/i.test(name))
          this.faults.push(`cannot read ${path}: ${causeOf(error, 'it is a link to nothing')}`);
        continue;
      }
      if (stats.isDirectory()) {
        if (within.length === 0) this.subfolders.push(name);
        if (!ancestors.some(({ dev, ino }) => dev === stats.dev && ino === stats.ino))
          this.list(names, [...ancestors, stats]);
      } else if (!stats.isFile()) {
        if (isSqlFile(name)) this.faults.push(`${path} is not a regular file`);
      } else if (/\.sql\.conf$/i.test(name)) this.configs.set(path.slice(0, -'.conf'.length), path);
      else this.files.push(names);
    }
  }

  private namesIn(within: string[]): string[] {
    const path = this.pathOf(within);
    try {
      return readdirSync(path).sort();
    } catch (error) {
      this.faults.push(`cannot read ${path}: ${causeOf(error, 'there is no such folder')}`);
      return [];
    }
  }

  private readMigration(path: string, { version, name, isFlyway }: MigrationRole): FolderMigration {
    const { size } = statSync(path);
    if (this.bytes + size > MAX_BYTES)
      throw new SetupError(`${path} takes the folder past 500MB, which no request can hold`);
    this.bytes += size;
    const sql = decodeScript(readFileBytes(path), path);
    const configPath = this.configs.get(path);
    const config = configPath === undefined ? {} : readScriptConfig(configPath);
    const up = upHalfOf(sql);
    if ('fault' in up) throw new SetupError(`${path} ${up.fault}`);
    refuseBackslashCommands({ text: up.sql, file: path });
    if (isFlyway && config.placeholderReplacement !== false) refusePlaceholders(up.sql, path);
    const envsub = up.sql.search(GOOSE_ENVSUB);
    if (envsub >= 0)
      throw new SetupError(
        `${path}:${lineAt(sql, envsub)}: pgfan does not fill in goose's ENVSUB variables; write their values`,
      );
    return { path, version, name, sql, transaction: config.executeInTransaction };
  }

  private checkConfigs(): void {
    const paths = new Set(this.files.map((names) => this.pathOf(names)));
    for (const [path, configPath] of this.configs)
      if (!paths.has(path))
        this.faults.push(`${configPath} has settings for ${basename(path)}, which is missing`);
  }

  private checkPrismaFolders(): void {
    const complete = new Set(
      this.files.flatMap(([folder, file = '']) => (/^migration\.sql$/i.test(file) ? folder : [])),
    );
    if (complete.size === 0) return;
    for (const name of this.subfolders.filter((each) => isPrismaFolder(each) && !complete.has(each)))
      this.faults.push(`${this.pathOf([name])} has no migration.sql: restore it, or remove the folder`);
  }

  private collectingFaults<Result>(work: () => Result): Result | undefined {
    try {
      return work();
    } catch (error) {
      if (!(error instanceof SetupError)) throw error;
      this.faults.push(error.message);
      return undefined;
    }
  }

  private refusal(): SetupError {
    const left = this.faults.length - MAX_FAULTS;
    const lines = [...this.faults.slice(0, MAX_FAULTS), ...(left > 0 ? [`and ${left} more`] : [])];
    return new SetupError(
      lines.length === 1 ? lines[0]! : [`${this.folder} cannot be run as it is:`, ...lines].join('\n  '),
    );
  }

  private pathOf(names: string[]): string {
    return join(this.folder, ...names);
  }
}

/** Within a string, a placeholder would be stored as it stands, with no error. */
function refusePlaceholders(sql: string, path: string): void {
  for (const { 0: placeholder, index } of sql.matchAll(FLYWAY_PLACEHOLDER)) {
    if (/^\s*--/.test(sql.slice(sql.lastIndexOf('\n', index) + 1, index))) continue;
    throw new SetupError(
      `${path}:${lineAt(sql, index)}: pgfan does not fill in Flyway's placeholder ${placeholder}; write its value, ` +
        `or if it is plain text, put placeholderReplacement=false in ${basename(path)}.conf`,
    );
  }
}

function lineAt(text: string, index: number): number {
  return text.slice(0, index).split(LINE_END).length;
}

function causeOf(error: unknown, ifMissing: string): string {
  const { code } = error as NodeJS.ErrnoException;
  return code === 'ENOENT' ? ifMissing : code === 'EACCES' ? 'permission denied' : messageOf(error);
}
