// What SQL needs of a used backend, given what earlier callers left there that DISCARD ALL does not clear.
import type { BackendFilter } from '../../pool/pool.js';
import { asSetStatements, backendEffectsOfAll, type SqlText } from '../../sql/backend-effects.js';
import { withoutCopyData } from '../../sql/statements.js';
import type { BindValue } from '../../values/params.js';
import type { QueryRequest, Sql } from '../request.js';

export interface BackendNeeds {
  newBackend: boolean;
  /** The custom settings that may be left on the backend, because the SQL sets them before it can read them. */
  overwrites: Set<string>;
}

/** Only the opening statements and a few names matter here, so the server's real setting need not be known. */
const SCAN_OPTIONS = { standardStrings: true };

const MAY_NEED_NEW_BACKEND = /temp_buffers|dblink/i;

/** A name that is left out costs no more than a login. */
const MAX_OVERWRITES = 1000;

const isNew: BackendFilter = ({ leases }) => leases === 0;

export function textsOf(settings: QueryRequest['settings'], sql: Sql, params?: BindValue[]): SqlText[] {
  const sets = asSetStatements(Object.keys(settings ?? {}));
  if (typeof sql === 'string') return [...sets, { text: sql, params }];
  return sets.concat(
    sql.map((item) => (typeof item === 'string' ? { text: item } : { text: item.sql, params: item.params })),
  );
}

export function backendNeedsOf(scripts: SqlText[]): BackendNeeds {
  const texts = scripts.map(({ text, params }) => ({ text: withoutCopyData(text, SCAN_OPTIONS), params }));
  const effects = backendEffectsOfAll(texts, SCAN_OPTIONS);
  return {
    newBackend: effects?.needsNewBackend === true && mayNeedNewBackend(texts),
    overwrites: new Set([...(effects?.placeholdersSetFirst ?? [])].slice(0, MAX_OVERWRITES)),
  };
}

export function filterOfNeeds({ newBackend, overwrites }: BackendNeeds): BackendFilter {
  if (newBackend) return isNew;
  return ({ inherited }) => !inherited || [...inherited.placeholders].every((name) => overwrites.has(name));
}

/** Most backends have nothing left on them, so the texts are scanned only when one has. */
export function filterOfTexts(texts: SqlText[]): BackendFilter {
  if (mayNeedNewBackend(texts)) return filterOfNeeds(backendNeedsOf(texts));
  let filter: BackendFilter | undefined;
  return (backend) =>
    !backend.inherited?.placeholders.size || (filter ??= filterOfNeeds(backendNeedsOf(texts)))(backend);
}

function mayNeedNewBackend(texts: SqlText[]): boolean {
  return texts.some(({ text }) => MAY_NEED_NEW_BACKEND.test(text));
}
