import type { Backend } from '../../connection/backend.js';
import { command, type TextRow } from '../../connection/command.js';
import { quoteLiteral } from '../../sql/quote.js';
import { sessionNameOf } from '../run/settings.js';

/** These end with their transaction, and Postgres refuses to change them back inside it. */
const OF_THE_TRANSACTION = /^transaction_(isolation|read_only|deferrable)$/i;

/** Puts back what one request's `settings` changed on a session's backend. */
export class SettingsRestore {
  /** What the request had set, once a rollback could bring that back. */
  private requested: TextRow | undefined;

  private constructor(
    private readonly backend: Backend,
    private readonly names: string[],
    private readonly original: TextRow,
    /** Inside a transaction the settings are local, and so is their undoing. */
    private readonly local: boolean,
  ) {}

  /** Notes the values that `settings` are about to replace. */
  static async before(backend: Backend, settings: object): Promise<SettingsRestore> {
    const local = backend.transaction !== 'I';
    const given = Object.keys(settings);
    const names = local ? given.filter((name) => !OF_THE_TRANSACTION.test(name)) : given.map(sessionNameOf);
    return new SettingsRestore(backend, names, await read(backend, names), local);
  }

  /** The settings came before the open transaction and their undoing inside it, so `apply` must follow each request. */
  get revocable(): boolean {
    return !this.local && this.backend.transaction !== 'I';
  }

  async apply(): Promise<void> {
    const { backend, names, original, local } = this;
    const current = this.revocable || this.requested ? await read(backend, names) : undefined;
    this.requested ??= current;
    // Any value but the request's has been put back already, or is the session's own SET.
    const writes = names.flatMap((name, index) => {
      if (current?.[index] !== this.requested?.[index]) return [];
      const value = original[index] ?? null;
      return `pg_catalog.set_config(${quoteLiteral(name)}, ${value === null ? 'NULL' : quoteLiteral(value)}, ${local})`;
    });
    if (writes.length > 0) await command(backend, `SELECT ${writes.join(', ')}`);
  }
}

async function read(backend: Backend, names: string[]): Promise<TextRow> {
  if (names.length === 0) return [];
  const reads = names.map((name) => `pg_catalog.current_setting(${quoteLiteral(name)}, true)`);
  return (await command(backend, `SELECT ${reads.join(', ')}`))[0] ?? [];
}
