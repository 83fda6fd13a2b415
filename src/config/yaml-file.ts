import { dirname, resolve } from 'node:path';
import * as yaml from 'yaml';
import { SetupError } from '../errors.js';
import { setupErrorOf, SpelledNumber, type KeyPath, type RawConfig } from './reader.js';
import { readTextFile } from './text-file.js';

const QUOTE_IT = 'put quotes around a value that holds ${...}, ": " or other punctuation';
const BAD_SYNTAX = `this is not valid YAML or JSON: check brackets and indentation, and ${QUOTE_IT}`;
const BAD_NESTING = `this line or the next is indented wrongly; or else ${QUOTE_IT}`;

// The library's own messages quote the source, which may hold a password.
const CAUSES: Partial<Record<yaml.ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'a backslash inside double quotes starts an unknown escape: double it',
  BAD_INDENT: 'the indentation is wrong, or a bracket above is not closed',
  BAD_SCALAR_START: 'a value that starts with this character needs quotes',
  BLOCK_AS_IMPLICIT_KEY: BAD_NESTING,
  DUPLICATE_KEY: 'this key is given twice',
  MISSING_CHAR: `a closing quote or bracket, a comma, a colon or a dash is missing; or else ${QUOTE_IT}`,
  MULTILINE_IMPLICIT_KEY: 'a key needs a colon and a space after it, and the indentation of its neighbours',
  MULTIPLE_DOCS: 'a second document starts here, but the settings must be one',
  TAB_AS_INDENT: 'YAML is indented with spaces, but this line has a tab',
  TAG_RESOLVE_FAILED: 'a value that starts with ! needs quotes',
};

/** Common leftovers of pasting. The parser would report them some lines later, and with the wrong cause. */
const PASTE_MARKS: [RegExp, string][] = [
  [/^[ \t]*(\/\/|\/\*)/m, 'comments start with #, in a JSON file too'],
  [/^```/m, 'this is a Markdown code fence: remove it'],
  [/(^[ \t-]*|\w:)[\u00A0\u202F\u3000]/m, 'this line has a non-breaking or wide space: use a plain one'],
];

/** The limit allows one anchor that every connection uses, but keeps nested aliases from filling the memory. */
const MAX_ALIAS_COUNT = 100_000;

interface YamlProblem {
  offset: number;
  cause: string;
}

/** Reads YAML, and so JSON too. */
export function readYamlFile(name: string): RawConfig {
  const lineCounter = new yaml.LineCounter();
  const text = readTextFile(name).replace(/\r\n?/g, '\n');
  const document = yaml.parseDocument(text, {
    lineCounter,
    logLevel: 'error',
    merge: true,
    prettyErrors: false,
    stringKeys: true,
  });
  const lineAt = (offset: number): number => Math.max(1, lineCounter.linePos(offset).line);

  const problems = findSyntaxProblems(document, text) ?? findMissingQuotes(document);
  if (problems.length > 0) {
    // One mistake often causes several errors on its line, and the first is the most useful.
    const causes = new Map(problems.toReversed().map(({ offset, cause }) => [lineAt(offset), cause]));
    throw setupErrorOf([...causes].map(([line, cause]) => ({ line, text: `${name}:${line}: ${cause}` })));
  }

  const values = keepSpellings(document);
  let typed: unknown;
  return {
    root: toData(document, name),
    typedRoot: () => (typed ??= toData(withTypes(document, values), name)),
    folder: dirname(resolve(name)),
    file: { name, lineOf: (path) => lineAt(offsetOf(document, path)) },
  };
}

function findSyntaxProblems(
  { errors, warnings, contents }: yaml.Document,
  text: string,
): YamlProblem[] | undefined {
  // After a `//` comment, one line of JSON is valid YAML: a single text.
  if (errors.length + warnings.length === 0 && !yaml.isScalar(contents)) return undefined;
  const pasted = PASTE_MARKS.map(([mark, cause]) => ({ offset: text.search(mark), cause })).filter(
    ({ offset }) => offset >= 0,
  );
  if (pasted.length > 0) return pasted;
  return [...errors, ...warnings].map(({ code, pos }) => ({
    offset: pos[0],
    cause: CAUSES[code] ?? BAD_SYNTAX,
  }));
}

/** Finds valid YAML that is nearly always a value without its quotes. */
function findMissingQuotes(document: yaml.Document): YamlProblem[] {
  const problems: YamlProblem[] = [];
  const anchors = new Set<string>();
  yaml.visit(document, {
    Value(_, node) {
      if (node.anchor) anchors.add(node.anchor);
    },
    Alias(_, alias, ancestors) {
      if (!anchors.has(alias.source)) {
        problems.push({
          offset: startOf(alias),
          cause: 'no anchor above has this name; to mean a *, use quotes',
        });
      } else if (ancestors.some((node) => yaml.isCollection(node) && node.anchor === alias.source)) {
        problems.push({ offset: startOf(alias), cause: 'this alias stands inside its own anchor' });
      }
    },
    Pair(_, { key, value }) {
      if (value !== null) return;
      const cause =
        'a key has no value: put a colon and a space after it, or quotes around a value with a comma';
      problems.push({ offset: startOf(key), cause });
    },
  });
  return problems;
}

/** Makes numbers and booleans text again, so that a name such as 007 survives, except in `options`. Returns what they were. */
function keepSpellings(document: yaml.Document): Map<yaml.Scalar, unknown> {
  const values = new Map<yaml.Scalar, unknown>();
  yaml.visit(document, {
    Pair: (_, { key }) => (yaml.isScalar(key) && key.value === 'options' ? yaml.visit.SKIP : undefined),
    Scalar(role, scalar) {
      if (role === 'key' || scalar.value === null) return;
      if (typeof scalar.value !== 'string') values.set(scalar, scalar.value);
      scalar.value = scalar.source;
    },
  });
  return values;
}

/** Undoes `keepSpellings`, but gives each number as a SpelledNumber. */
function withTypes(document: yaml.Document, values: Map<yaml.Scalar, unknown>): yaml.Document {
  yaml.visit(document, {
    Scalar(role, scalar) {
      const value = values.get(scalar) ?? scalar.value;
      if (role === 'key') return;
      if (typeof value === 'number') scalar.value = new SpelledNumber(scalar.source!);
      else if (typeof value === 'boolean') scalar.value = value;
    },
  });
  return document;
}

function toData(document: yaml.Document, name: string): unknown {
  try {
    return document.toJS({ maxAliasCount: MAX_ALIAS_COUNT });
  } catch {
    throw new SetupError(`${name}: its aliases expand too far, or a << merges something that is not a map`);
  }
}

/** Returns the offset of the key at `path`, or of its nearest parent if the key is missing. */
function offsetOf(document: yaml.Document, path: KeyPath): number {
  let node: unknown = document.contents;
  let offset = startOf(node);
  for (const step of path) {
    if (yaml.isAlias(node)) node = node.resolve(document);
    if (yaml.isMap(node)) {
      const pair = node.items.find(({ key }) => yaml.isScalar(key) && key.value === step);
      if (!pair) break;
      offset = startOf(pair.key);
      node = pair.value;
    } else if (yaml.isSeq(node) && typeof step === 'number') {
      node = node.items[step];
      offset = startOf(node);
    }
  }
  return offset;
}

function startOf(node: unknown): number {
  return (yaml.isNode(node) ? node.range?.[0] : undefined) ?? 0;
}
