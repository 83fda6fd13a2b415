// Reads request bodies. JSON.parse would round the numbers in `params`, and on Node 20 cannot show their text.
import { Refusal } from '../errors.js';
import { Ascii } from './ascii.js';

/** A number as the caller spelled it. */
export class ExactNumber {
  constructor(readonly text: string) {}
}

/** A list or an object in a parameter, kept as its checked text and parsed one level at a time. */
export class LazyStructure {
  constructor(readonly text: string) {}

  get isList(): boolean {
    return this.text.charCodeAt(0) === Ascii.openBracket;
  }

  items(): Iterable<unknown> {
    return new JsonParser(this.text, LAZY).items();
  }

  entries(): [string, unknown][] {
    return Object.entries(new JsonParser(this.text, LAZY).document('params') as object);
  }
}

/**
 * Where a value is in a request. A key's name is not enough to tell, since a target may be called "params".
 * A `skipped` value is checked and not built.
 */
type RequestPart =
  | 'request'
  | 'targets'
  | 'target'
  | 'reduce'
  | 'statements'
  | 'statement'
  | 'params'
  | 'param'
  | 'settings'
  | 'setting'
  | 'skipped'
  | 'elsewhere';

export interface ParseOptions {
  /** Each level of nesting takes stack, so this should not be over a thousand or so. */
  maxDepth: number;
  /** Saves memory in parameters: a structure is a LazyStructure, and a number that prints as it was spelled is plain. */
  lazy?: boolean;
}

const LAZY: ParseOptions = { maxDepth: Infinity, lazy: true };

/** Past this many lists and objects that a query cannot have, a lazy parse gives null for each, which saves their memory. */
const KEPT_STRAY_STRUCTURES = 100_000;

const EXACT_DIGITS = 15;

const BYTE_ORDER_MARK = '\ufeff';
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})/y;

/** Like JSON.parse, but the numbers in `params` are ExactNumbers, and a mistake is a Refusal that says where. */
export function parseJson(text: string, options: ParseOptions): unknown {
  return new JsonParser(text.startsWith(BYTE_ORDER_MARK) ? text.slice(1) : text, options).document('request');
}

/** Lazily parses the value of a request's `sql` or `params`, which has been checked before. */
export function parseField(json: Uint8Array, field: 'sql' | 'params'): unknown {
  const text = Buffer.from(json.buffer, json.byteOffset, json.length).toString();
  return new JsonParser(text, LAZY).document(partOfMember('request', field));
}

function partOfMember(parent: RequestPart, key: string): RequestPart {
  if (parent === 'params' || parent === 'param') return 'param';
  if (parent === 'skipped') return parent;
  if (parent === 'targets') return 'target';
  if (parent === 'settings') return 'setting';
  if ((key === 'settings' || key === 'reduce') && parent === 'request') return key;
  const holdsSql = parent === 'request' || parent === 'target';
  if (key === 'params' && (holdsSql || parent === 'statement' || parent === 'reduce')) return 'params';
  if (key === 'sql' && holdsSql) return 'statements';
  return key === 'perTarget' && parent === 'request' ? 'targets' : 'elsewhere';
}

function partOfItem(parent: RequestPart): RequestPart {
  if (parent === 'params' || parent === 'param') return 'param';
  if (parent === 'skipped') return parent;
  return parent === 'statements' ? 'statement' : 'elsewhere';
}

class JsonParser {
  private at = 0;
  private strayStructures = 0;

  constructor(
    private readonly text: string,
    private readonly options: ParseOptions,
  ) {}

  document(part: RequestPart): unknown {
    const value = this.value(part, 0);
    this.peek();
    if (this.at < this.text.length) throw this.expected('the end of the text');
    return value;
  }

  /** The items of a text that is a list of parameters. */
  *items(): Generator<unknown> {
    this.open(1);
    if (this.take(Ascii.closeBracket)) return;
    do yield this.value('param', 1);
    while (this.take(Ascii.comma));
  }

  private value(part: RequestPart, depth: number): unknown {
    const first = this.peek();
    if (first === Ascii.quote) return this.string();
    if (first === Ascii.openBrace || first === Ascii.openBracket) return this.structure(first, part, depth);
    if (first === Ascii.minus || (first >= Ascii.zero && first <= Ascii.nine)) return this.number(part);
    if (this.takeWord('true')) return true;
    if (this.takeWord('false')) return false;
    if (this.takeWord('null')) return null;
    throw this.expected('a value');
  }

  private structure(first: number, part: RequestPart, depth: number): unknown {
    const { lazy } = this.options;
    if (lazy && part === 'param') {
      const start = this.at;
      this.structure(first, 'skipped', depth);
      return new LazyStructure(this.text.slice(start, this.at));
    }
    const value =
      first === Ascii.openBrace ? this.object(part, depth + 1) : this.array(partOfItem(part), depth + 1);
    const isStray =
      ((part === 'elsewhere' || part === 'setting') && depth > 1) ||
      (part === 'statement' && !('sql' in value));
    return lazy && isStray && ++this.strayStructures > KEPT_STRAY_STRUCTURES ? null : value;
  }

  private object(part: RequestPart, depth: number): Record<string, unknown> {
    this.open(depth);
    const object: Record<string, unknown> = {};
    if (this.take(Ascii.closeBrace)) return object;
    do {
      if (this.peek() !== Ascii.quote) throw this.expected('a key in double quotes');
      const key = this.string();
      if (!this.take(Ascii.colon)) throw this.expected('":" after the key');
      const value = this.value(partOfMember(part, key), depth);
      if (part === 'skipped') continue;
      if (key === '__proto__') {
        Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
      } else {
        object[key] = value;
      }
    } while (this.take(Ascii.comma));
    if (!this.take(Ascii.closeBrace)) throw this.expected('"," or "}"');
    return object;
  }

  private array(itemPart: RequestPart, depth: number): unknown[] {
    this.open(depth);
    const items: unknown[] = [];
    if (this.take(Ascii.closeBracket)) return items;
    do {
      const item = this.value(itemPart, depth);
      if (itemPart !== 'skipped') items.push(item);
    } while (this.take(Ascii.comma));
    if (!this.take(Ascii.closeBracket)) throw this.expected('"," or "]"');
    return items;
  }

  private open(depth: number): void {
    const { maxDepth } = this.options;
    if (depth > maxDepth) throw this.refusal(`it is nested more than ${maxDepth} levels deep`);
    this.at++;
  }

  private number(part: RequestPart): number | string | ExactNumber {
    const start = this.at;
    NUMBER.lastIndex = start;
    if (!NUMBER.test(this.text)) {
      this.at++;
      throw this.expected('a digit after "-"');
    }
    this.at = NUMBER.lastIndex;
    if (part === 'skipped') return 0;
    const spelling = this.text.slice(start, this.at);
    // A setting goes to the server as text, so one that a double may round is kept as that.
    if (part === 'setting' && spelling.length > EXACT_DIGITS && String(Number(spelling)) !== spelling)
      return spelling;
    if (part !== 'params' && part !== 'param') return Number(spelling);
    if (this.options.lazy && String(Number(spelling)) === spelling) return Number(spelling);
    return new ExactNumber(spelling);
  }

  private string(): string {
    const { text } = this;
    const start = this.at;
    let hasEscapes = false;
    let at = start + 1;
    while (at < text.length) {
      const code = text.charCodeAt(at);
      if (code === Ascii.quote) {
        this.at = at + 1;
        return hasEscapes ? (JSON.parse(text.slice(start, at + 1)) as string) : text.slice(start + 1, at);
      }
      if (code === Ascii.backslash) {
        ESCAPE.lastIndex = at;
        if (!ESCAPE.test(text))
          throw this.refusal('a string has a bad escape (a backslash is written \\\\)', at);
        at = ESCAPE.lastIndex;
        hasEscapes = true;
      } else if (code < Ascii.space) {
        const escape = JSON.stringify(text[at]).slice(1, -1);
        throw this.refusal(`a string has a raw control character (write it as ${escape})`, at);
      } else {
        at++;
      }
    }
    throw this.refusal('a string is never closed', start);
  }

  /** Skips white space, and returns the character after it: NaN at the end. */
  private peek(): number {
    for (; this.at < this.text.length; this.at++) {
      const code = this.text.charCodeAt(this.at);
      if (
        code !== Ascii.space &&
        code !== Ascii.newline &&
        code !== Ascii.tab &&
        code !== Ascii.carriageReturn
      )
        return code;
    }
    return NaN;
  }

  private take(code: number): boolean {
    if (this.peek() !== code) return false;
    this.at++;
    return true;
  }

  private takeWord(word: string): boolean {
    if (!this.text.startsWith(word, this.at)) return false;
    this.at += word.length;
    return true;
  }

  /** Shows one character and no more, since a body may hold secrets. */
  private expected(what: string): Refusal {
    return this.refusal(`expected ${what}, but found ${describe(this.text.codePointAt(this.at))}`);
  }

  private refusal(cause: string, at: number = this.at): Refusal {
    let line = 1;
    let lineStart = 0;
    for (let index = 0; index < at; index++) {
      if (this.text.charCodeAt(index) !== Ascii.newline) continue;
      line++;
      lineStart = index + 1;
    }
    return new Refusal(
      'invalid_json',
      `invalid JSON at line ${line}, column ${at - lineStart + 1}: ${cause}`,
    );
  }
}

function describe(codePoint: number | undefined): string {
  if (codePoint === undefined) return 'the end of the text';
  if (codePoint > Ascii.space && codePoint < 0x7f) return JSON.stringify(String.fromCodePoint(codePoint));
  return `U+${codePoint.toString(16).toUpperCase().padStart(4, '0')}`;
}
