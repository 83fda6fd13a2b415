// Keeps SQL in its schema target's schema. A plan only marks where that takes a statement, so all schemas share the plan.
import { Refusal, SqlError, SqlState } from '../../errors.js';
import { sessionEffectsOf } from '../../sql/session-state.js';
import { DISCARD_ALL, RESET_ALL, settingChangesOf } from '../../sql/setting-changes.js';
import { termOf, Tokenizer, UNICODE_NAME, type ScanOptions } from '../../sql/tokenizer.js';
import type { QueryRequest } from '../request.js';
import {
  AFTER_RESET_ALL,
  BEFORE_RESET_ALL,
  RESTORE_SETTINGS,
  SAVE_SETTINGS,
} from '../targets/saved-settings.js';
import { REFUSE_HIDDEN_RESET, type SchemaAction } from '../targets/search-path.js';
import type { Target } from '../targets/target.js';
import { isBoundary, ownStep, type Round, type Step } from './round.js';
import { resetsOf, settingOf } from './settings.js';

/** How long a schema target's search_path lasts. Behind a transaction pooler it is `local`. */
type SchemaScope = Exclude<SchemaAction, 'check'>;

/** What planning for a schema target must know of its backend. */
export interface SchemaState {
  /** Set on a schema target. */
  schemaScope?: SchemaScope | undefined;
  /** The schema was entered earlier in the open transaction, and may have gone since. */
  checksSchema?: boolean;
  inTransaction: boolean;
  localSettings: boolean;
}

const NEEDS_NO_TRANSACTION = /^vacuum\b|^(?:create|drop|reindex) .*\bconcurrently\b/;
const SETS_DEFAULT_MODE = /\b(?:characteristics|default_)/;
const TAKES_NO_SNAPSHOT = /^(?:set|reset|show|lock|)$/;

/** Each target puts its own statement at every mark, on the main thread. */
const MAX_RESETS = 1000;

const TAKES_PATH = new Set(['search_path', RESET_ALL, DISCARD_ALL]);

function schemaStep(action: SchemaAction): Step {
  return { ...ownStep(''), schemaAction: action };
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

/** `steps` with those that keep them in the schema. Throws a SqlError for SQL that cannot be kept there. */
export function withSchemaSteps(
  steps: Step[],
  { schemaScope, inTransaction, localSettings, checksSchema }: SchemaState,
  scan: ScanOptions,
): Step[] {
  if (!schemaScope) return steps;
  refuseDump(steps);
  const kept = withPathRestored(steps, schemaScope, scan);
  if (checksSchema) {
    // The check takes a snapshot, so it waits for the first statement that would take one too.
    const first = kept.findIndex(
      (step) => !step.own && !step.control && !TAKES_NO_SNAPSHOT.test(firstTerms(step, 1, scan)),
    );
    if (first >= 0) kept.splice(first, 0, schemaStep('check'));
  }
  if (schemaScope === 'session' || inTransaction || !localSettings) return kept;

  const isEnclosed = steps[0]?.control === 'begin' && steps.at(-1)?.control === 'commit';
  if (steps.filter(isBoundary).length > (isEnclosed ? 2 : 0))
    throw localPathRefusal('so BEGIN and COMMIT may only surround the whole of the SQL');
  // The path is set after pgfan's settings, which may change the role, and no query may precede SET TRANSACTION.
  const leads = (step: Step): boolean =>
    step.control === 'begin' ||
    (step.control === 'mode' && !SETS_DEFAULT_MODE.test(firstTerms(step, 3, scan)));
  const first = kept.findIndex((step) => !leads(step));
  if (first < 0) return kept;
  kept.splice(first, 0, schemaStep('local'));
  kept.splice(kept.length - Number(isEnclosed), 0, ownStep(REFUSE_HIDDEN_RESET));
  return kept;
}

/** The statement with which pg_dump makes sure that only the schemas it names are used. */
const EMPTIES_PATH = /^SELECT pg_catalog\.set_config\('search_path', '', false\)/m;

/** pg_dump's comment on an object, above a statement that names the schema of that comment. */
const DUMPED_OBJECT =
  /^-- (?:Data for )?Name: [^;\n]*; Type: [A-Z ]+; Schema: ([^;\n]+); Owner: .*\r?\n--\s+[A-Z].*? "?\1"?\./m;

/** Throws a SqlError for a dump, even one whose opening was cut, since every schema target would run it in the dumped schema. */
function refuseDump(steps: Step[]): void {
  const dumped = steps.find(({ text }) => EMPTIES_PATH.test(text) || DUMPED_OBJECT.test(text));
  if (!dumped) return;
  throw new SqlError(
    SqlState.notSupported,
    "the SQL is a dump, which names the schema of each object, so it would not run in this target's schema",
    {
      hint: "Remove the line that empties search_path, and the schema's name before each object. Or send the dump to a target that is the whole database.",
      statement: dumped.index,
    },
  );
}

/** A statement's first terms, joined by spaces. */
export function firstTerms({ text }: Step, count: number, scan: ScanOptions): string {
  const tokenizer = new Tokenizer(text, scan);
  const terms: string[] = [];
  for (let token; terms.length < count && (token = tokenizer.next());)
    terms.push(termOf(text, token, undefined));
  return terms.join(' ');
}

function setsRole(step: Step, scan: ScanOptions): boolean {
  if (!/role|authorization/i.test(step.text)) return false;
  return /^set (?:local |session )?"?(?:role|(?:session[ _])?authorization)\b/.test(
    firstTerms(step, 4, scan),
  );
}

/** Sets the path again after each reset, and checks the schema after each change of role. */
function withPathRestored(steps: Step[], scope: SchemaScope, scan: ScanOptions): Step[] {
  const restored: Step[] = [];
  let added = 0;
  const add = (action: SchemaAction, { index }: Step): void => {
    if (++added > MAX_RESETS)
      throw new SqlError(
        SqlState.overLimit,
        `the SQL resets search_path or sets a role more than ${MAX_RESETS} times`,
      );
    restored.push({ ...schemaStep(action), index });
  };
  for (const step of steps) {
    restored.push(step);
    if (setsRole(step, scan)) add('check', step);
    // A name in Unicode escapes may be any.
    const mayReset = (name: string): boolean => TAKES_PATH.has(name) || name === UNICODE_NAME;
    if (!resetsOf(step, scan).some(mayReset)) continue;
    const reset = settingChangesOf(step.text, scan)?.resets.find(({ name }) => TAKES_PATH.has(name));
    if (!reset) {
      throw new SqlError(
        SqlState.notSupported,
        "the SQL may reset search_path in a way after which pgfan cannot return to the target's schema",
        { hint: 'Send RESET search_path as a statement of its own.', statement: step.index },
      );
    }
    add(reset.local ? 'local' : scope, step);
  }
  return restored;
}

/** For `transaction: false` behind a transaction pooler. Throws a SqlError for a statement that cannot run so. */
export function transactionForEach(steps: Step[], state: SchemaState, scan: ScanOptions): Step[][] {
  return steps.map((step) => {
    const start = firstTerms(step, 4, scan);
    if (step.control || NEEDS_NO_TRANSACTION.test(start) || showsSessionState(step, scan)) {
      throw localPathRefusal(
        'so transaction: false cannot go with transaction control, session state, VACUUM or CONCURRENTLY',
      ).with({ statement: step.index });
    }
    const commit = { ...ownStep('COMMIT'), index: step.index };
    return [ownStep('BEGIN'), ...withSchemaSteps([step], state, scan), commit];
  });
}

function localPathRefusal(consequence: string): SqlError {
  return new SqlError(
    SqlState.notSupported,
    `behind a transaction pooler, a schema's search_path lasts for one transaction, ${consequence}`,
    { hint: 'Send the SQL as one transaction, or connect past the pooler.' },
  );
}

/** In a DO block, a SET that starts a statement is not the one of an UPDATE. */
const STATE_IN_BLOCK = /(?:[;'$]|\b(?:begin|then|else|loop))\s*set\s|set_config|\b(?:pg_)?temp(?:orary)?\b/i;

function showsSessionState({ text }: Step, scan: ScanOptions): boolean {
  const { state } = sessionEffectsOf(text, scan);
  return state === 'unsure' ? STATE_IN_BLOCK.test(text) : state !== undefined;
}

/** For SQL that commits behind a transaction pooler: `rounds` with the steps that keep its settings from the next schema. */
export function withSettingsRestored(rounds: Round[], scan: ScanOptions): Round[] {
  let isSaved = false;
  const expand = (step: Step): Step[] => {
    const own = (text: string): Step => ({ ...ownStep(text), index: step.index });
    if (!isSaved) {
      // A transaction's first query is one of the request's settings, or else the one that sets the path.
      isSaved = step.own && (step.params.length > 0 || step.schemaAction === 'local');
      return isSaved ? [ownStep(SAVE_SETTINGS), step] : [step];
    }
    if (step.own ? step.text === 'COMMIT' : step.control === 'commit') {
      isSaved = false;
      return [own(RESTORE_SETTINGS), step];
    }
    const resetsAll = !step.own && resetsOf(step, scan).includes(RESET_ALL);
    return resetsAll ? [own(BEFORE_RESET_ALL), step, own(AFTER_RESET_ALL)] : [step];
  };
  return rounds.map((round) => {
    const steps = round.steps.flatMap(expand);
    // The queries that record a `once` key change settings too.
    if (round.opensOnce && !isSaved) steps.push(ownStep(SAVE_SETTINGS));
    isSaved ||= round.opensOnce === true;
    return { ...round, steps };
  });
}
