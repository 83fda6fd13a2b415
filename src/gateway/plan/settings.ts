// How a request's `settings`, and those of its DSN that a proxy dropped, are put in force.
import { SqlError, SqlState } from '../../errors.js';
import { quoteLiteral } from '../../sql/quote.js';
import { DISCARD_ALL, RESET_ALL, settingChangesOf } from '../../sql/setting-changes.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import type { QueryRequest } from '../request.js';
import { ownStep, type Step } from './round.js';

type RequestSettings = NonNullable<QueryRequest['settings']>;

/** Whether settings are made for the session, for a transaction that pgfan has just begun, or inside an older one. */
export type SettingScope = 'session' | 'newTransaction' | 'openTransaction';

/** The modes of a transaction. Each has a setting for the current transaction, and a default for later ones. */
const TRANSACTION_MODE = /^(default_)?(transaction_(?:isolation|read_only|deferrable))$/i;

export function isTransactionMode(name: string): boolean {
  return TRANSACTION_MODE.test(name);
}

/** The name under which a setting takes effect when it is set for the session. */
export function sessionNameOf(name: string): string {
  const mode = TRANSACTION_MODE.exec(name)?.[2];
  return mode ? `default_${mode.toLowerCase()}` : name;
}

/** The value that the request's `settings` give, where the last of several spellings holds. */
export function settingOf(request: QueryRequest, lowerCaseName: string): string | undefined {
  const entries = Object.entries(request.settings ?? {});
  return entries
    .filter(([name]) => name.toLowerCase() === lowerCaseName)
    .at(-1)?.[1]
    .toString();
}

/** The statements that apply the request's `settings`. */
export function settingSteps({ settings = {}, readOnly }: QueryRequest, scope: SettingScope): Step[] {
  const setConfig = (name: string, value: string): Step =>
    ownStep(`SELECT pg_catalog.set_config($1, $2, ${scope !== 'session'})`, [name, value]);
  const entries = Object.entries(settings).map(([name, value]) => [name, String(value)] as const);
  if (scope === 'session') return entries.map(([name, value]) => setConfig(sessionNameOf(name), value));

  // A mode must be set before the transaction's first query, and set_config is one.
  const modes = entries.flatMap(([name, value]) => {
    const [, isDefault, mode] = TRANSACTION_MODE.exec(name.toLowerCase()) ?? [];
    const mustStay =
      (mode === 'transaction_read_only' && readOnly) ||
      (mode === 'transaction_deferrable' && isDefault && scope === 'openTransaction');
    return mode && !mustStay ? [ownStep(`SET LOCAL ${mode} = ${quoteLiteral(value)}`)] : [];
  });
  const others = entries.filter(([name]) => !/^transaction_(isolation|deferrable)$/i.test(name));
  return [...modes, ...others.map(([name, value]) => setConfig(name, value))];
}

/** `request` with `first` under its own settings. */
export function withSettingsUnder(request: QueryRequest, first: RequestSettings): QueryRequest {
  const own = new Set(Object.keys(request.settings ?? {}).map((name) => sessionNameOf(name).toLowerCase()));
  const under = Object.entries(first).filter(([name]) => !own.has(sessionNameOf(name)));
  return { ...request, settings: { ...Object.fromEntries(under), ...request.settings } };
}

const MAY_RESET = /reset|discard|default|local|set_config/i;
const SET_CONFIG_OF_UNKNOWN_TO_NULL = /\bset_config"?\s*\(\s*(?!'[\w.]+'(?:::text)?\s*,)[^,]+,\s*null\b/i;

/** A dropped setting is not the session's default, so SQL that resets it would go on under the server's value. */
export function refuseResetOfDropped(
  steps: readonly Step[],
  dropped: ReadonlyMap<string, string>,
  scan: ScanOptions,
): void {
  const names = [...dropped.keys()];
  const droppedAs = (reset: string): string | undefined => {
    if (reset === DISCARD_ALL) return names[0];
    if (reset === RESET_ALL) return names.find((name) => name !== 'role');
    return names.find((name) => name === (reset === 'session_authorization' ? 'role' : reset));
  };
  for (const step of steps) {
    const lost = step.own ? undefined : resetsOf(step, scan).map(droppedAs).find(Boolean);
    if (lost === undefined) continue;
    throw new SqlError(
      SqlState.notSupported,
      `the SQL resets ${lost}, which would not return to the DSN's value, because a proxy keeps the DSN's options from the server`,
      {
        hint: `SET ${lost} to the value that you want, or make it the role's default with ALTER ROLE.`,
        statement: step.index,
      },
    );
  }
}

/** The settings that a statement resets. A parameter of set_config counts as if it were written in the text. */
export function resetsOf({ text, params }: Step, scan: ScanOptions): string[] {
  if (!MAY_RESET.test(text)) return [];
  const written = text.replace(/\$(\d+)/g, (placeholder, number: string) => {
    const value = params[Number(number) - 1];
    if (value === null) return 'null';
    return typeof value === 'string' && /^[\w.]{1,200}$/.test(value) ? `'${value}'` : placeholder;
  });
  const changes = settingChangesOf(written, scan);
  if (!changes) return [];
  const ofUnknown = SET_CONFIG_OF_UNKNOWN_TO_NULL.test(written) ? [DISCARD_ALL] : [];
  return [...changes.resets.map(({ name }) => name), ...changes.nestedResets, ...ofUnknown];
}

/**
 * Where pg_temp stands in a reduce's search_path. Either way it is searched first, so that no other table hides `results`.
 * New tables are made in it if it is `first`, which suits only SQL that cannot make any.
 */
export type TempPlace = 'first' | 'unlisted';

/** Matches pg_temp in a search_path, for JavaScript and for Postgres. */
export const TEMP_IN_PATH = '(^|,)\\s*(pg_temp|"pg_temp")\\s*(?=,|$)';

/** The transaction that holds a reduce's table already has its modes. */
export function settingsOfReduce(
  settings: QueryRequest['settings'] = {},
  temp: TempPlace,
): QueryRequest['settings'] {
  const pathOf = (path: string): string =>
    temp === 'first' ? `pg_temp,${path}` : path.replace(new RegExp(TEMP_IN_PATH, 'gi'), '').replace(/^,/, '');
  return Object.fromEntries(
    Object.entries(settings)
      .filter(([name]) => !isTransactionMode(name))
      .map(([name, value]) => [
        name,
        name.toLowerCase() === 'search_path' && value !== '' ? pathOf(String(value)) : value,
      ]),
  );
}
