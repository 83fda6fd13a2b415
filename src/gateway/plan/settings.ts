// How a request's `settings`, and those of its DSN that a proxy dropped, are put in force.
import { SqlError, SqlState } from '../../errors.js';
import type { Login } from '../../pool/login-check.js';
import { EXACT_FLOATS } from '../../pool/startup.js';
import { quoteLiteral } from '../../sql/quote.js';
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

/** What each transaction behind a transaction pooler must set before the request's own `settings`. */
export function settingsOfLogin(
  { droppedSettings, roundsFloats }: Login,
  mayReturnRows: boolean,
): RequestSettings {
  return Object.fromEntries([...(roundsFloats && mayReturnRows ? [EXACT_FLOATS] : []), ...droppedSettings]);
}

/** `request` with `first` under its own settings. */
export function withSettingsUnder(request: QueryRequest, first: RequestSettings): QueryRequest {
  const own = new Set(Object.keys(request.settings ?? {}).map((name) => sessionNameOf(name).toLowerCase()));
  const under = Object.entries(first).filter(([name]) => !own.has(sessionNameOf(name)));
  return { ...request, settings: { ...Object.fromEntries(under), ...request.settings } };
}

const GAP = String.raw`(?:\s|/\*.*?\*/|--[^\n]*\n)+`;
const NAME = String.raw`(time${GAP}zone|session${GAP}authorization|[\w$."]+)`;
const RESETS = [
  new RegExp(String.raw`\b(?:reset|discard)${GAP}${NAME}`, 'gis'),
  new RegExp(
    String.raw`\bset${GAP}(?:(?:local|session)${GAP})?${NAME}(?:\s*=\s*|${GAP}(?:to${GAP})?)default\b`,
    'gis',
  ),
  /\bset_config\s*\(\s*'([^']+)'\s*,\s*null\b/gi,
];

/** A dropped setting is not the session's default, so SQL that resets it would go on under the server's value. */
export function refuseResetOfDropped(steps: readonly Step[], dropped: ReadonlyMap<string, string>): void {
  for (const { text, own, index } of steps) {
    if (own) continue;
    for (const [, written] of RESETS.flatMap((pattern) => [...text.matchAll(pattern)])) {
      const name = written!.toLowerCase().replace(/["\s]/g, '').replace('sessionauthorization', 'role');
      const lost = name === 'all' ? [...dropped.keys()][0] : dropped.has(name) ? name : undefined;
      if (lost === undefined) continue;
      throw new SqlError(
        SqlState.notSupported,
        `the SQL resets ${lost}, which would not return to the DSN's value, because a proxy keeps the DSN's options from the server`,
        {
          hint: `SET ${lost} to the value that you want, or make it the role's default with ALTER ROLE.`,
          statement: index,
        },
      );
    }
  }
}
