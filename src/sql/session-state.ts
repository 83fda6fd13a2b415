// Finds the session state that SQL leaves on its backend. In doubt the scan reports that state is left.
import {
  foldAscii,
  mayName,
  termOf,
  Tokenizer,
  UNICODE_NAME,
  type ScanOptions,
  type Term,
} from './tokenizer.js';

export const STATE_KINDS = [
  'set',
  'set_config',
  'temporary',
  'prepare',
  'listen',
  'advisory_lock',
  'held_cursor',
  'unsure',
  'requested',
] as const;
export type StateKind = (typeof STATE_KINDS)[number];

export interface SessionEffects {
  /** The first kind of state that the SQL may leave, or `unsure` if the effect of any statement is unknown. */
  state: StateKind | undefined;
  /** The same, without SET statements and calls of set_config. */
  otherState: StateKind | undefined;
  /** The names after EXECUTE or DEALLOCATE, which may be those of prepared statements. */
  named: { name: string; runs: boolean }[];
  /** The SQL contains DISCARD ALL or DEALLOCATE ALL. */
  deallocatesAll: boolean;
}

export const NO_EFFECTS: SessionEffects = {
  state: undefined,
  otherState: undefined,
  named: [],
  deallocatesAll: false,
};

/** SQL without any of these words, which is nearly all SQL, is not tokenized. */
const PREFILTER = /set|temp|prepare|listen|advisory|hold|load|discard|deallocate|execute|dblink|\bdo\b|u&"/i;

/** A DO block's body is not parsed, so any of these words in it counts as leaving state. */
const STATE_IN_BLOCK =
  /\b(?:set|set_config|setseed|temp|temporary|pg_temp|prepare|listen|hold|load|execute|deallocate|discard|dblink_connect)\b|advisory_lock/i;

const STATE_BY_NAME = new Map<string, StateKind>([
  ['pg_advisory_lock', 'advisory_lock'],
  ['pg_advisory_lock_shared', 'advisory_lock'],
  ['pg_try_advisory_lock', 'advisory_lock'],
  ['pg_try_advisory_lock_shared', 'advisory_lock'],
  ['pg_temp', 'temporary'],
  ['setseed', 'unsure'],
  ['dblink_connect', 'unsure'],
  ['dblink_connect_u', 'unsure'],
]);

const BEFORE_TEMPORARY = new Set(['create', 'replace', 'global', 'local', 'into']);
const LASTS_ONE_TRANSACTION = new Set(['local', 'transaction', 'constraints']);

/** How many of a statement's first terms are kept. Later terms are examined as they pass. */
const HEAD_TERMS = 4;

/** A quick test that is true of all SQL with effects, and of some without. */
export function mayHaveSessionEffects(sql: string): boolean {
  return PREFILTER.test(sql);
}

export function sessionEffectsOf(sql: string, options: ScanOptions): SessionEffects {
  if (!PREFILTER.test(sql)) return NO_EFFECTS;
  const effects: SessionEffects = { ...NO_EFFECTS, named: [] };
  const tokenizer = new Tokenizer(sql, options);
  let statement = new SessionEffectsScanner(effects);
  let previous: Term | undefined;
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const term = termOf(sql, token, previous);
    if (term === ';') {
      statement.end();
      statement = new SessionEffectsScanner(effects);
    } else {
      statement.add(term, previous, () => sql.slice(token.start, token.end));
    }
    previous = term;
  }
  statement.end();
  return effects;
}

class SessionEffectsScanner {
  private readonly head: Term[] = [];
  private depth = 0;
  private updates = false;
  /** The depths of the set_config calls that are open. */
  private readonly openSetConfigs: number[] = [];
  private beforePrevious: Term | undefined;

  constructor(private readonly effects: SessionEffects) {}

  add(term: Term, previous: Term | undefined, text: () => string): void {
    if (this.head.length < HEAD_TERMS) this.head.push(term);
    const [verb] = this.head;
    this.recordState(STATE_BY_NAME.get(term.startsWith('"') ? term.slice(1) : term));
    if (term === UNICODE_NAME) this.recordState('unsure');
    if ((term === 'temp' || term === 'temporary') && BEFORE_TEMPORARY.has(previous ?? ''))
      this.recordState('temporary');
    if (term === 'hold' && previous === 'with' && verb === 'declare') this.recordState('held_cursor');
    this.updates ||= term === 'update';
    if (this.updates && mayName(term, 'pg_settings')) this.recordState('set');
    if (verb === 'do' && this.head.length > 1) this.readBlock(term, previous, text());
    this.readStatementName(term, previous, text);

    if (term === '(') {
      if (mayName(previous, 'set_config')) this.openSetConfigs.push(this.depth);
      this.depth++;
    } else if (term === ')' && this.openSetConfigs.at(-1) === --this.depth) {
      this.openSetConfigs.pop();
      if (previous !== 'true' || this.beforePrevious !== ',') this.effects.state ??= 'set_config';
    }
    this.beforePrevious = previous;
  }

  end(): void {
    const [verb, second = '', third] = this.head;
    if (verb === 'set' && (!LASTS_ONE_TRANSACTION.has(second) || third === '.')) this.effects.state ??= 'set';
    if (verb === 'prepare' && !(second === 'transaction' && this.head.length === 3))
      this.recordState('prepare');
    if (verb === 'listen') this.recordState('listen');
    if (verb === 'load') this.recordState('unsure');
    if ((verb === 'discard' || verb === 'deallocate') && this.head.includes('all'))
      this.effects.deallocatesAll = true;
  }

  private readBlock(term: Term, previous: Term | undefined, text: string): void {
    const otherLanguage = previous === 'language' && !/^["']?plpgsql["']?$/i.test(text);
    if (otherLanguage || (term !== 'language' && STATE_IN_BLOCK.test(text))) this.recordState('unsure');
  }

  private readStatementName(term: Term, previous: Term | undefined, text: () => string): void {
    const [verb] = this.head;
    // After AS, as in CREATE TABLE t AS EXECUTE p, a word comes as a name.
    const runs =
      mayName(previous, 'execute') && (verb === 'execute' || verb === 'explain' || verb === 'create');
    const drops = verb === 'deallocate' && this.head.length > 1 && term !== 'prepare' && term !== 'all';
    if (!runs && !drops) return;
    const written = text();
    const name = written.startsWith('"') ? written.slice(1, -1).replaceAll('""', '"') : foldAscii(written);
    this.effects.named.push({ name, runs });
  }

  private recordState(state: StateKind | undefined): void {
    const { effects } = this;
    if (state === 'unsure') effects.state = effects.otherState = state;
    effects.state ??= state;
    effects.otherState ??= state;
  }
}
