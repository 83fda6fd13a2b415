// Escapes control characters, so that text from a database cannot move the cursor, recolour or reorder a line.

const CONTROLS = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const NAMED: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

const hex = (character: string, digits: number): string =>
  character.charCodeAt(0).toString(16).padStart(digits, '0');

/** One line, with every control character written as an escape. */
export function safeLine(text: string): string {
  return text.replace(
    CONTROLS,
    (control) => NAMED[control] ?? (control < '\u0080' ? `\\x${hex(control, 2)}` : `\\u${hex(control, 4)}`),
  );
}

export function safeLines(text: string): string[] {
  return text.split('\n').map(safeLine);
}

/** The same JSON value, on one line. Below U+0020, valid JSON can hold only the spaces between tokens. */
export function safeJson(json: string): string {
  return json.replace(CONTROLS, (control) => (control < ' ' ? ' ' : `\\u${hex(control, 4)}`));
}
