/** Each glob costs a pass over every target. */
export const MAX_GLOBS = 100;

const STAR = 0x2a;
const QUESTION_MARK = 0x3f;

export function isGlob(pattern: string): boolean {
  return pattern.includes('*') || pattern.includes('?');
}

/** `*` is any run of characters and `?` any one. No regular expression: a caller's pattern must not backtrack for ever. */
export function matchesGlob(pattern: string, name: string): boolean {
  let inPattern = 0;
  let inName = 0;
  let afterStar = -1;
  let starCoversTo = 0;
  while (inName < name.length) {
    const wanted = inPattern < pattern.length ? pattern.charCodeAt(inPattern) : -1;
    if (wanted === STAR) {
      afterStar = ++inPattern;
      starCoversTo = inName;
    } else if (wanted === QUESTION_MARK || wanted === name.charCodeAt(inName)) {
      inName += wanted === QUESTION_MARK && name.codePointAt(inName)! > 0xffff ? 2 : 1;
      inPattern++;
    } else if (afterStar >= 0) {
      inPattern = afterStar;
      inName = ++starCoversTo;
    } else {
      return false;
    }
  }
  while (pattern[inPattern] === '*') inPattern++;
  return inPattern === pattern.length;
}

/** Whether some name that is longer than `prefix` and starts with it would match. */
export function mayMatchAfter(pattern: string, prefix: string): boolean {
  for (let at = 0; at < prefix.length; at++) {
    if (pattern[at] === '*') return true;
    if (pattern[at] !== '?' && pattern[at] !== prefix[at]) return false;
  }
  return pattern.length > prefix.length;
}

/** Whether every name that starts with `prefix` matches. */
export function matchesAllAfter(pattern: string, prefix: string): boolean {
  return pattern.endsWith('*') && matchesGlob(pattern, prefix);
}
