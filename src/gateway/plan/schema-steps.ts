// Keeps SQL in its schema target's schema. A plan only marks where that takes a statement, so all schemas share the plan.
import { Refusal, SqlError, SqlState } from '../../errors.js';
import { sessionEffectsOf } from '../../sql/session-state.js';
import { DISCARD_ALL, RESET_ALL, settingChangesOf } from '../../sql/setting-changes.js';
import { UNICODE_NAME, type ScanOptions } from '../../sql/tokenizer.js';
import { alwaysRollsBack, type QueryRequest } from '../request.js';
import type { SchemaAction } from '../targets/search-path.js';
import type { Target } from '../targets/target.js';
import { isBoundary, ownStep, type Step } from './round.js';
import { resetsOf, settingOf } from './settings.js';

/** How long a schema target's search_path lasts. Behind a transaction pooler it is `local`. */
export type SchemaScope = Exclude<SchemaAction, 'check'>;

/** Each target puts its own statement at every mark, on the main thread. */
const MAX_RESETS = 1000;

const TAKES_PATH = new Set(['search_path', RESET_ALL, DISCARD_ALL]);

function schemaStep(action: SchemaAction): Step {
  return { ...ownStep(''), schemaAction: action };
}

/** Enters the schema after pgfan's settings, which may change the role, and after SET TRANSACTION, which no query may precede. */
export function addOpeningStep(steps: Step[], action: SchemaAction): void {
  const first = steps.findIndex(({ control }) => control !== 'mode');
  steps.splice(first < 0 ? steps.length : first, 0, schemaStep(action));
}

/** Throws a Refusal if the request's `settings` would take the place of a schema target's search_path. */
export function refuseOwnSearchPath(request: QueryRequest, targets: Target[]): void {
  if (!request.settings || settingOf(request, 'search_path') === undefined) return;
  const target = targets.find(({ schema }) => schema !== undefined);
  if (!target) return;
  throw new Refusal(
    'invalid_request',
    `settings.search_path: ${target.name} is a schema, and has its own search_path; add shared schemas with discover.searchPath`,
  );
}

/** The steps with the search_path set again after each reset. Throws a SqlError for a reset that nothing can follow. */
export function withSchemaRestored(steps: Step[], scope: SchemaScope, scan: ScanOptions): Step[] {
  const restored: Step[] = [];
  let resets = 0;
  for (const step of steps) {
    restored.push(step);
    const names = resetsOf(step, scan).filter((name) => TAKES_PATH.has(name) || name === UNICODE_NAME);
    if (names.length === 0) continue;
    const reset = settingChangesOf(step.text, scan)?.resets.find(({ name }) => TAKES_PATH.has(name));
    if (!reset) {
      throw new SqlError(
        SqlState.notSupported,
        "the SQL may reset search_path inside a statement, where pgfan cannot return it to the target's schema",
        { hint: 'Send RESET search_path as a statement of its own.', statement: step.index },
      );
    }
    if (++resets > MAX_RESETS)
      throw new SqlError(SqlState.overLimit, `the SQL resets search_path more than ${MAX_RESETS} times`);
    restored.push(schemaStep(reset.local ? 'local' : scope));
  }
  return restored;
}

const DROPPED_AT_COMMIT = /\bon\s+commit\s+drop\b/i;

/** Behind a transaction pooler the search_path ends with the transaction, and no reset follows that. */
export function refuseBeyondTransaction(
  steps: Step[],
  request: QueryRequest,
  inTransaction: boolean,
  scan: ScanOptions,
): void {
  if (alwaysRollsBack(request)) return;
  if ((request.transaction === false && !inTransaction) || steps.some(isBoundary)) {
    throw new SqlError(
      SqlState.notSupported,
      "behind a transaction pooler, a schema's search_path lasts for one transaction, so it cannot go with transaction: false, BEGIN or COMMIT",
      { hint: 'Leave those out, or connect past the pooler.' },
    );
  }
  // A procedure that has opened the transaction also cleans up before its end.
  if (inTransaction) return;
  for (const { text, index } of steps) {
    const { state } = sessionEffectsOf(text, scan);
    const lasts =
      state === 'temporary' ? !DROPPED_AT_COMMIT.test(text) : state === 'set' || state === 'set_config';
    if (!lasts) continue;
    throw new SqlError(
      SqlState.notSupported,
      "behind a transaction pooler, this setting or temporary object would outlast the transaction, and reach other schemas' SQL",
      { hint: 'Use SET LOCAL, set_config(..., true), ON COMMIT DROP or "settings".', statement: index },
    );
  }
}
