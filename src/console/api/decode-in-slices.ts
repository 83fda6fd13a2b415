// Decodes a large JSON text a batch of members at a time, since JSON.parse cannot pause.
import { decodeJson, endOfString } from '../../client/decode.js';
import { Slices } from '../ui/slices.js';

const BATCH_CHARACTERS = 128 * 1024;

/** No answer has its rows deeper than this. What lies below is a single value, and is decoded whole. */
const MAX_DEPTH = 6;

const [QUOTE, COMMA, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [...'",[]{}'].map((each) =>
  each.charCodeAt(0),
);

/** Gives what `decodeJson` gives for an array or an object. */
export async function decodeInSlices(
  text: string,
  batchCharacters: number = BATCH_CHARACTERS,
): Promise<unknown> {
  const slices = new Slices();

  /** Reads the array or object that opens at `open`, and finds the comma or bracket that follows it. */
  async function read(open: number, depth: number): Promise<{ value: unknown; end: number }> {
    const isArray = text[open] === '[';
    const [opener, closer] = isArray ? ['[', ']'] : ['{', '}'];
    const members: unknown[] = [];
    let at = open;
    do {
      const from = at + 1;
      const { end, inner } = scan(text, from, batchCharacters, depth < MAX_DEPTH);
      if (inner === undefined) {
        const batch = decodeJson(opener + text.slice(from, end) + closer) as unknown[];
        for (const member of isArray ? batch : Object.entries(batch)) members.push(member);
        at = end;
      } else {
        const { value, end: after } = await read(inner, depth + 1);
        members.push(isArray ? value : [JSON.parse(text.slice(from, text.lastIndexOf(':', inner))), value]);
        at = after;
      }
      if (slices.isDue) await slices.pause();
    } while (text[at] === ',');
    if (text[at] !== closer) throw new SyntaxError('the JSON is not closed');
    const value = isArray ? members : Object.fromEntries(members as [string, unknown][]);
    return { value, end: scan(text, at + 1, 0, false).end };
  }

  const { value, end } = await read(text.search(/[[{]/), 1);
  if (end < text.length) throw new SyntaxError('text follows the JSON');
  return value;
}

/**
 * Finds the comma or bracket that ends a batch of members. If the first member alone is over `size` and may be
 * entered, `inner` is where its array or object opens.
 */
function scan(text: string, from: number, size: number, mayEnter: boolean): { end: number; inner?: number } {
  let depth = 0;
  let inner: number | undefined;
  let lastComma: number | undefined;
  for (let at = from; at < text.length; at++) {
    if (at - from > size) {
      if (lastComma !== undefined) return { end: lastComma };
      if (mayEnter && inner !== undefined) return { end: at, inner };
    }
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = endOfString(text, at + 1) - 1;
    else if (code === OPEN_ARRAY || code === OPEN_OBJECT) {
      inner ??= at;
      depth++;
    } else if (code === CLOSE_ARRAY || code === CLOSE_OBJECT) {
      if (--depth < 0) return { end: at };
    } else if (code === COMMA && depth === 0) {
      if (at - from >= size) return { end: at };
      lastComma = at;
    }
  }
  return { end: text.length };
}
