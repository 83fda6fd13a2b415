import { mayName, STRING, type Term } from './tokenizer.js';

export type TransactionControl = 'begin' | 'commit' | 'rollback' | 'savepoint' | 'mode';

export interface StatementTraits {
  /** What the statement does to the transaction around it. */
  control: TransactionControl | undefined;
  /** The statement may have committed part of its work even when it fails. */
  commitsInside: boolean;
  copiesFromClient: boolean;
  /** False only if the text shows no write. A function that the statement calls may still write. */
  writes: boolean;
}

/** Four terms cover the longest openings that matter: CREATE OR REPLACE FUNCTION and SET LOCAL TRANSACTION READ. */
const HEAD_TERMS = 4;

const READING_VERBS = new Set(['select', 'values', 'table', 'with', 'show', 'fetch', 'explain']);
const CONCURRENT_VERBS = new Set(['create', 'drop', 'alter', 'refresh', 'reindex', 'repack']);
/** After these terms, UPDATE and DELETE are a lock's strength or a column's name. */
const NEVER_BEFORE_A_VERB = new Set(['for', 'select', 'where', 'and', 'or', ',', '=']);

/** Classifies one statement from its terms, in constant space. */
export class StatementClassifier {
  private readonly head: Term[] = [];
  private verb: Term | undefined;
  private previous: Term = '';
  private beforePrevious: Term = '';
  private hasWrite = false;
  private concurrently = false;
  private copy: { direction: Term; endpoint: Term } | undefined;

  get isEmpty(): boolean {
    return this.head.length === 0;
  }

  get createsRoutine(): boolean {
    const object = this.head[this.head[1] === 'or' ? 3 : 1];
    return this.verb === 'create' && (object === 'function' || object === 'procedure');
  }

  /** `depth` counts the parentheses around the term. */
  add(term: Term, depth: number): void {
    if (this.head.length < HEAD_TERMS) this.head.push(term);
    if (term !== '(') this.verb ??= term;
    this.hasWrite ||= this.isWrite(term);
    this.concurrently ||= this.verb === 'reindex' ? mayName(term, 'concurrently') : term === 'concurrently';
    if (this.verb === 'copy' && depth === 0 && (this.previous === 'from' || this.previous === 'to')) {
      this.copy ??= { direction: this.previous, endpoint: term };
    }
    this.beforePrevious = this.previous;
    this.previous = term;
  }

  traits(): StatementTraits {
    const { verb = '', copy } = this;
    const control = controlOf(this.head);
    // Postgres takes both STDIN and STDOUT to mean the client, in either direction.
    const clientCopy = copy?.endpoint === 'stdin' || copy?.endpoint === 'stdout' ? copy.direction : undefined;
    const onlyReads = (READING_VERBS.has(verb) || clientCopy === 'to') && !this.hasWrite;
    return {
      control,
      commitsInside: verb === 'call' || verb === 'do' || (this.concurrently && CONCURRENT_VERBS.has(verb)),
      copiesFromClient: clientCopy === 'from',
      writes: !onlyReads && control === undefined && verb !== 'set' && verb !== 'reset',
    };
  }

  private isWrite(term: Term): boolean {
    switch (term) {
      case 'into': // INSERT, MERGE and SELECT INTO all need it.
        return true;
      case 'update':
      case 'delete':
        return (
          !NEVER_BEFORE_A_VERB.has(this.previous) &&
          !(this.beforePrevious === 'no' && this.previous === 'key')
        );
      case 'create':
      case 'refresh':
      case 'execute':
        return this.verb === 'explain';
      default:
        return false;
    }
  }
}

function controlOf(head: Term[]): TransactionControl | undefined {
  const [verb, second, third] = head;
  switch (verb) {
    case 'begin':
    case 'start':
      return 'begin';
    case 'commit':
    case 'end':
      return 'commit';
    case 'prepare': // Without the string, the command prepares a statement named "transaction".
      return second === 'transaction' && third === STRING ? 'commit' : undefined;
    case 'rollback':
      return second === 'to' || third === 'to' ? 'savepoint' : 'rollback';
    case 'abort':
      return 'rollback';
    case 'savepoint':
    case 'release':
      return 'savepoint';
    case 'set': {
      const scoped = second === 'local' || second === 'session';
      return setsMode(head.slice(1)) || (scoped && setsMode(head.slice(2))) ? 'mode' : undefined;
    }
    case 'reset':
      return setsMode(head.slice(1)) ? 'mode' : undefined;
    default:
      return undefined;
  }
}

function setsMode([name, next]: Term[]): boolean {
  if (next === '.') return false; // A custom setting, such as transaction.id.
  if (name === 'session') return next === 'characteristics';
  return name === 'transaction' || mayName(name, 'transaction_read_only');
}
