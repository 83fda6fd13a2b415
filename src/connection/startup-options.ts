// The startup parameter `options`, which holds command-line switches for the server process.
import type { Conninfo } from '../conninfo/conninfo.js';

export interface StartupOptions {
  /** The settings by name in lower case. If a name is repeated, the last value wins. */
  settings: Map<string, string>;
  /** The words that are neither `-c name=value` nor `--name=value`. */
  otherSwitches: string[];
}

/** Reads `options` as Postgres does: its words end at spaces that no backslash escapes. */
export function parseStartupOptions(options: string): StartupOptions {
  const words = (options.match(/(?:\\.|[^ \t-\r\\])+/gs) ?? []).map((word) => word.replace(/\\(.)/gs, '$1'));
  const parsed: StartupOptions = { settings: new Map(), otherSwitches: [] };
  for (let at = 0; at < words.length; at++) {
    const word = words[at] === '-c' ? `-c${words[++at] ?? ''}` : words[at]!;
    const [, name, value] = /^-[c-]([^=]+)=(.*)$/s.exec(word) ?? [];
    if (name === undefined) parsed.otherSwitches.push(word);
    else parsed.settings.set(name.replaceAll('-', '_').toLowerCase(), value!);
  }
  return parsed;
}

/** The settings that a DSN asks for, by name in lower case. */
export function dsnSettings({ options = '', timeZone }: Conninfo): Map<string, string> {
  const { settings } = parseStartupOptions(options);
  return timeZone ? settings.set('timezone', timeZone) : settings;
}
