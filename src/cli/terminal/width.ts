// Widths in terminal cells, of text without control characters.
import { eastAsianWidth } from 'get-east-asian-width';

const NOT_ASCII = /[^ -~]/;
/** Combining marks, format characters but the soft hyphen, and the vowels and tails of Hangul syllables. */
const ZERO_WIDTH = /(?!\u00ad)[\p{Mn}\p{Me}\p{Cf}\u1160-\u11ff]/u;

function cellsOf(character: string): number {
  return ZERO_WIDTH.test(character) ? 0 : eastAsianWidth(character.codePointAt(0)!);
}

export function widthOf(text: string): number {
  if (!NOT_ASCII.test(text)) return text.length;
  let width = 0;
  for (const character of text) width += cellsOf(character);
  return width;
}

/** Cuts a line into pieces of at most `width` cells, after a space where one is near. Nothing is left out. */
export function wrap(line: string, width: number): string[] {
  const pieces: string[] = [];
  let start = 0;
  let end = 0;
  let used = 0;
  let afterSpace = 0;
  for (const character of line) {
    const cells = cellsOf(character);
    while (used + cells > width && end > start) {
      const cut = afterSpace > (start + end) / 2 ? afterSpace : end;
      pieces.push(line.slice(start, cut));
      used = widthOf(line.slice(cut, end));
      start = cut;
    }
    end += character.length;
    used += cells;
    if (character === ' ') afterSpace = end;
  }
  pieces.push(line.slice(start));
  return pieces;
}
