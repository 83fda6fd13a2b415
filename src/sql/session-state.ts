// What SQL shows of the state that it leaves on its backend. Where the text allows doubt, the answer is that it does.
import { mayName, termOf, UNICODE_NAME, type Term } from './terms.js';
import { Tokenizer, type ScanOptions } from './tokenizer.js';

export const STATE_KINDS = [
  'set',
  'set_config',
  'temporary',
  'prepare',
  'listen',
  'advisory_lock',
  'held_cursor',
  'unsure',
] as const;
export type StateKind = (typeof STATE_KINDS)[number];

export interface SessionEffects {
  /** The first kind of state that it may leave, or `unsure` if any is. */
  state: StateKind | undefined;
  /** The names after EXECUTE or DEALLOCATE, which may be those of prepared statements. */
  named: { name: string; runs: boolean }[];
  /** It has DISCARD ALL or DEALLOCATE ALL. */
  deallocatesAll: boolean;
}

export const NO_EFFECTS: SessionEffects = { state: undefined, named: [], deallocatesAll: false };

/** Nearly all SQL has none of these, and is not tokenized. */
const SUSPECT = /set|temp|prepare|listen|advisory|hold|load|discard|deallocate|execute|dblink|\bdo\b|u&"/i;

/** The same for the body of a DO block, which is not parsed: a word is enough. */
const SUSPECT_IN_BLOCK =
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

/** Terms of one statement that are kept. A statement's first words decide, and the rest is judged as it passes. */
const HEAD_TERMS = 4;

export function sessionEffectsOf(sql: string, options: ScanOptions): SessionEffects {
  if (!SUSPECT.test(sql)) return NO_EFFECTS;
  const effects: SessionEffects = { state: undefined, named: [], deallocatesAll: false };
  const tokenizer = new Tokenizer(sql, options);
  let statement = new StatementScan(effects);
  let previous: Term | undefined;
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const term = termOf(sql, token, previous);
    if (term === ';') {
      statement.end();
      statement = new StatementScan(effects);
    } else {
      statement.add(term, previous, () => sql.slice(token.start, token.end));
    }
    previous = term;
  }
  statement.end();
  return effects;
}

class StatementScan {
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
    this.leave(STATE_BY_NAME.get(term.startsWith('"') ? term.slice(1) : term));
    if (term === UNICODE_NAME) this.leave('unsure');
    if ((term === 'temp' || term === 'temporary') && BEFORE_TEMPORARY.has(previous ?? ''))
      this.leave('temporary');
    if (term === 'hold' && previous === 'with' && verb === 'declare') this.leave('held_cursor');
    this.updates ||= term === 'update';
    if (this.updates && mayName(term, 'pg_settings')) this.leave('set');
    if (verb === 'do' && this.head.length > 1) this.readBlock(term, previous, text());
    this.readStatementName(term, previous, text);

    if (term === '(') {
      if (mayName(previous, 'set_config')) this.openSetConfigs.push(this.depth);
      this.depth++;
    } else if (term === ')' && this.openSetConfigs.at(-1) === --this.depth) {
      this.openSetConfigs.pop();
      if (previous !== 'true' || this.beforePrevious !== ',') this.leave('set_config');
    }
    this.beforePrevious = previous;
  }

  end(): void {
    const [verb, second = '', third] = this.head;
    if (verb === 'set' && (!LASTS_ONE_TRANSACTION.has(second) || third === '.')) this.leave('set');
    if (verb === 'prepare' && !(second === 'transaction' && this.head.length === 3)) this.leave('prepare');
    if (verb === 'listen') this.leave('listen');
    if (verb === 'load') this.leave('unsure');
    if ((verb === 'discard' || verb === 'deallocate') && this.head.includes('all'))
      this.effects.deallocatesAll = true;
  }

  private readBlock(term: Term, previous: Term | undefined, text: string): void {
    const otherLanguage = previous === 'language' && !/^["']?plpgsql["']?$/i.test(text);
    if (otherLanguage || (term !== 'language' && SUSPECT_IN_BLOCK.test(text))) this.leave('unsure');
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

  private leave(state: StateKind | undefined): void {
    if (state === 'unsure') this.effects.state = state;
    else this.effects.state ??= state;
  }
}

/** Other characters may be single bytes of a longer one, and the server leaves those alone. */
function foldAscii(name: string): string {
  return name.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
}
