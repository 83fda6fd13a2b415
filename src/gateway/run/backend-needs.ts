// Which used backends a request may run on, given what earlier callers left that DISCARD ALL does not clear.
import type { PooledBackend } from '../../pool/pooled-backend.js';
import {
  asSetStatements,
  backendEffectsOfAll,
  type BackendEffects,
  type SqlText,
} from '../../sql/backend-effects.js';
import type { QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';

type Accepts = (pooled: PooledBackend) => boolean;

/** Only the opening statements and a few names matter here, so the server's real setting need not be known. */
const SCAN_OPTIONS = { standardStrings: true };

const MAY_NEED_NEW_BACKEND = /temp_buffers|dblink/i;

const ANY_BACKEND: Accepts = () => true;

const byRequest = new WeakMap<object, Accepts>();

export function acceptsFor(request: QueryRequest, { name, config, behindPooler }: Target): Accepts {
  if (behindPooler) return ANY_BACKEND;
  // Where callers share their state on purpose, only what a session or a pooler's client left is in the way.
  if (config.pool.reset === 'none') return ({ inherited }) => !inherited?.placeholders.size;
  const override = request.perTarget?.[name];
  const key = override?.sql === undefined ? request : override;
  let accepts = byRequest.get(key);
  if (!accepts) byRequest.set(key, (accepts = acceptsOf(textsOf(request, key))));
  return accepts;
}

function acceptsOf(texts: SqlText[]): Accepts {
  let scanned: { effects: BackendEffects | undefined } | undefined;
  const effects = (): BackendEffects | undefined =>
    (scanned ??= { effects: backendEffectsOfAll(texts, SCAN_OPTIONS) }).effects;
  if (texts.some(({ text }) => MAY_NEED_NEW_BACKEND.test(text)) && effects()?.needsNewBackend)
    return ({ leases }) => leases === 0;
  return ({ inherited }) =>
    !inherited || [...inherited.placeholders].every((name) => effects()?.placeholdersSetFirst.has(name));
}

function textsOf(
  request: QueryRequest,
  { sql = [], params = request.params }: Pick<QueryRequest, 'sql' | 'params'>,
): SqlText[] {
  const settings = asSetStatements(Object.keys(request.settings ?? {}));
  if (typeof sql === 'string') return [...settings, { text: sql, params }];
  const statements = sql.map((item) =>
    typeof item === 'string' ? { text: item } : { text: item.sql, params: item.params },
  );
  return [...settings, ...statements];
}
