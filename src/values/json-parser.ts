// Reads request bodies. JSON.parse would round the numbers in `params`, and on Node 20 cannot show their text.
import { Refusal } from '../errors.js';
import { Ascii } from './ascii.js';

/** A number as the caller spelled it. */
export class ExactNumber {
  constructor(readonly text: string) {}
}

/** Where a value is in a request. A key's name is not enough to tell, since a target may be called "params". */
type RequestPart = 'request' | 'targets' | 'target' | 'statements' | 'statement' | 'params' | 'elsewhere';

const BYTE_ORDER_MARK = '\ufeff';
const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})/y;

/**
 * Like JSON.parse, but the numbers in `params` are ExactNumbers, and a mistake is a Refusal that says where.
 * Each level of nesting takes stack, so `maxDepth` should not be over a thousand or so.
 */
export function parseJson(text: string, options: { maxDepth: number }): unknown {
  return new JsonParser(text.startsWith(BYTE_ORDER_MARK) ? text.slice(1) : text, options.maxDepth).document();
}

function partOfMember(parent: RequestPart, key: string): RequestPart {
  if (parent === 'params') return 'params';
  if (parent === 'targets') return 'target';
  const holdsSql = parent === 'request' || parent === 'target';
  if (key === 'params' && (holdsSql || parent === 'statement')) return 'params';
  if (key === 'sql' && holdsSql) return 'statements';
  return key === 'perTarget' && parent === 'request' ? 'targets' : 'elsewhere';
}

function partOfItem(parent: RequestPart): RequestPart {
  if (parent === 'params') return 'params';
  return parent === 'statements' ? 'statement' : 'elsewhere';
}

class JsonParser {
  private at = 0;

  constructor(
    private readonly text: string,
    private readonly maxDepth: number,
  ) {}

  document(): unknown {
    const value = this.value('request', 0);
    this.peek();
    if (this.at < this.text.length) throw this.expected('the end of the text');
    return value;
  }

  private value(part: RequestPart, depth: number): unknown {
    const first = this.peek();
    if (first === Ascii.quote) return this.string();
    if (first === Ascii.openBrace) return this.object(part, depth + 1);
    if (first === Ascii.openBracket) return this.array(partOfItem(part), depth + 1);
    if (first === Ascii.minus || (first >= Ascii.zero && first <= Ascii.nine)) return this.number(part);
    if (this.takeWord('true')) return true;
    if (this.takeWord('false')) return false;
    if (this.takeWord('null')) return null;
    throw this.expected('a value');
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
    do items.push(this.value(itemPart, depth));
    while (this.take(Ascii.comma));
    if (!this.take(Ascii.closeBracket)) throw this.expected('"," or "]"');
    return items;
  }

  private open(depth: number): void {
    if (depth > this.maxDepth) throw this.refusal(`it is nested more than ${this.maxDepth} levels deep`);
    this.at++;
  }

  private number(part: RequestPart): number | ExactNumber {
    const start = this.at;
    NUMBER.lastIndex = start;
    if (!NUMBER.test(this.text)) {
      this.at++;
      throw this.expected('a digit after "-"');
    }
    this.at = NUMBER.lastIndex;
    const spelling = this.text.slice(start, this.at);
    return part === 'params' ? new ExactNumber(spelling) : Number(spelling);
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
