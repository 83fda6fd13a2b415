// Formats text for a terminal. Widths are in terminal cells, for text without control characters.
import { eastAsianWidth } from 'get-east-asian-width';
import { safeLine, safeLines } from './safe-text.js';
import type { TerminalStyle } from './style.js';

const NARROWEST_TEXT = 20;
const SHORT_LIST = 20;
const ELLIPSIS = '...';

const NOT_ASCII = /[^ -~]/;
/** Combining marks, format characters but the soft hyphen, and the vowels and tails of Hangul syllables. */
const ZERO_WIDTH = /(?!\u00ad)[\p{Mn}\p{Me}\p{Cf}\u1160-\u11ff]/u;

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`;
}

export function duration(ms: number): string {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${seconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** How long ago an ISO time was. The service's clock may be ahead of this one. */
export function age(time: string): string {
  return longDuration(Math.max(0, Date.now() - Date.parse(time)));
}

/** A duration that may be of days. */
export function longDuration(ms: number): string {
  const hours = Math.floor(ms / 3_600_000);
  return hours < 48 ? duration(ms) : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** Quotes text for a command line that the reader may paste. */
export function shellWord(text: string): string {
  return /^[\w.:/@%+=-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

export function nameList(names: readonly string[], most: number = Infinity): string {
  const shown = safeLine(names.slice(0, most).join(', '));
  return names.length > most ? `${shown} and ${names.length - most} more` : shown;
}

/** Lists as many names as fit in `width`, and at least one. */
export function namesWithin(names: readonly string[], width: number): string {
  let most = Math.min(names.length, Math.max(Math.ceil(width / 3), 1));
  while (most > 1 && widthOf(nameList(names, most)) > width) most--;
  return nameList(names, most);
}

/** Lists some of `all` targets. On a screen, nearly all of many are given by their exceptions. */
export function targetList(names: string[], all: string[], style: TerminalStyle, most?: number): string {
  if (!style.isScreen || names.length <= SHORT_LIST || all.length - names.length > SHORT_LIST / 2)
    return nameList(names, most);
  const listed = new Set(names);
  const others = all.filter((name) => !listed.has(name));
  return `all ${count(all.length, 'target')}${others.length > 0 ? ` except ${nameList(others)}` : ''}`;
}

/** Escapes text, and cuts it to one line of at most `width` cells. */
export function excerpt(text: string, width: number): string {
  const line = safeLine(text);
  if (widthOf(line) <= width) return line;
  let used = ELLIPSIS.length;
  const kept = [...line].filter((character) => (used += cellsOf(character)) <= width);
  return kept.join('') + ELLIPSIS.slice(0, Math.max(width, 0));
}

/** Escapes and wraps text to fit `width`. Lines after the first are indented by two more spaces. */
export function paragraph(text: string, width: number, indent: string = ''): string[] {
  const room = Math.max(width - indent.length - 2, NARROWEST_TEXT);
  return safeLines(text)
    .flatMap((line) => (widthOf(line) <= room ? [line] : wrap(line, room)))
    .map((line, index) => `${indent}${index > 0 ? '  ' : ''}${line}`.trimEnd());
}

function cellsOf(character: string): number {
  return ZERO_WIDTH.test(character) ? 0 : eastAsianWidth(character.codePointAt(0)!);
}

export function widthOf(text: string): number {
  if (!NOT_ASCII.test(text)) return text.length;
  let width = 0;
  for (const character of text) width += cellsOf(character);
  return width;
}

/**
 * Wraps a line into pieces of at most `width` cells, breaking after a space where one is near. Nothing is left
 * out.
 */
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
