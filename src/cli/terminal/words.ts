import { safeLine, safeLines } from './safe-text.js';
import { widthOf, wrap } from './width.js';

const NARROWEST_TEXT = 20;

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

export function nameList(names: readonly string[], most: number = Infinity): string {
  const shown = safeLine(names.slice(0, most).join(', '));
  return names.length > most ? `${shown} and ${names.length - most} more` : shown;
}

/** Any text as safe lines that fit `width`. Those after the first are indented two further. */
export function paragraph(text: string, width: number, indent: string = ''): string[] {
  const room = Math.max(width - indent.length - 2, NARROWEST_TEXT);
  return safeLines(text)
    .flatMap((line) => (widthOf(line) <= room ? [line] : wrap(line, room)))
    .map((line, index) => `${indent}${index > 0 ? '  ' : ''}${line}`.trimEnd());
}
