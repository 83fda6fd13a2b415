// Rewrites SQL that Postgres has printed, so that all versions give one text for one definition.
import { Tokenizer } from '../../sql/tokenizer.js';

/** A token, or the contents of a pair of parentheses. Postgres prints keywords in upper case, and names never. */
type Node = string | Node[];

export interface CanonicalOptions {
  /** For a view: whether `qualifier.name` is an object in a schema, rather than a column. */
  isObject?: ((qualifier: string, name: string) => boolean) | undefined;
  /** Whether the text is compared with one from the other side of Postgres 14. */
  across14: boolean;
}

const TRIM_FUNCTIONS = new Map(Object.entries({ BOTH: 'btrim', LEADING: 'ltrim', TRAILING: 'rtrim' }));

/** The functions that Postgres prints in the SQL standard's syntax from 14, where it hides their arguments' casts. */
const STANDARD_FUNCTIONS = new Set([
  ...TRIM_FUNCTIONS.values(),
  ...['date_part', 'is_normalized', 'normalize', 'overlaps', 'overlay', 'position', 'substring', 'timezone'],
]);

/** EXTRACT gives a double precision before Postgres 14 and a numeric since, which changes the casts around it. */
const NUMBER_TYPES = [['double', 'precision'], ['numeric']];
const IMPLICIT_TYPES = [
  ['text'],
  ['integer'],
  ['interval'],
  ['timestamp', 'with', 'time', 'zone'],
  ['timestamp', 'without', 'time', 'zone'],
];

const OPERATOR = /^[-+*/<>=~!@#%^&|`?]$/;
const CLAUSES_AFTER_FROM = /^(WHERE|GROUP|HAVING|WINDOW|ORDER|LIMIT|OFFSET|FETCH|FOR|TABLESAMPLE|;)$/;

export function canonicalSql(sql: string, { isObject, across14 }: CanonicalOptions): string {
  let nodes = parse(sql);
  if (isObject) nodes = withoutSoleQualifier(withoutRuleAliases(nodes), isObject);
  nodes = mapLists(nodes, (list) =>
    withoutHiddenCasts(asFunctionCalls(asRestored(withoutNoise(list)), across14), across14),
  );
  if (across14 && /\b(date_part|EXTRACT)\(/.test(sql)) nodes = mapLists(nodes, withoutNumberCasts);
  return print(nodes);
}

/** From Postgres 14, a procedure's arguments are printed with the default mode, IN. */
export function withoutInModes(argumentList: string): string {
  return argumentList.replace(/'[^']*'|"[^"]*"|(^|, )IN /g, (match, before?: string) => before ?? match);
}

function parse(sql: string): Node[] {
  const open: Node[][] = [[]];
  const tokenizer = new Tokenizer(sql, { standardStrings: true });
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const text = sql.slice(token.start, token.end);
    if (text === '(') {
      const list: Node[] = [];
      open.at(-1)!.push(list);
      open.push(list);
    } else if (text === ')' && open.length > 1) {
      open.pop();
    } else {
      // Each version quotes the names that are keywords to it.
      open.at(-1)!.push(text.replace(/^"([a-z_][a-z\d_]*)"$/, '$1'));
    }
  }
  return open[0]!;
}

function print(nodes: Node[]): string {
  const printed = nodes.map((node, at) => {
    const space = at === 0 || areJoined(nodes[at - 1]!, node) ? '' : ' ';
    return space + (isList(node) ? `(${print(node)})` : node);
  });
  return printed.join('');
}

function areJoined(before: Node, node: Node): boolean {
  if (!isList(node) && /^[.,:;[\]]$/.test(node)) return true;
  if (isList(before)) return false;
  return (
    /^[.:[]$/.test(before) ||
    (isList(node) ? /^[a-z"]/.test(before) : OPERATOR.test(before) && OPERATOR.test(node))
  );
}

function isList(node: Node | undefined): node is Node[] {
  return Array.isArray(node);
}

/** Rewrites every list, the innermost first. */
function mapLists(nodes: Node[], rewrite: (list: Node[]) => Node[]): Node[] {
  return rewrite(nodes.map((node) => (isList(node) ? mapLists(node, rewrite) : node)));
}

function hasAt(nodes: Node[], at: number, words: string[]): boolean {
  return words.every((word, offset) => nodes[at + offset] === word);
}

function splitAt(nodes: Node[], ...separators: string[]): Node[][] {
  const parts: Node[][] = [[]];
  for (const node of nodes) {
    if (!isList(node) && separators.includes(node)) parts.push([]);
    else parts.at(-1)!.push(node);
  }
  return parts;
}

function commaList(parts: Node[][]): Node[] {
  return parts.flatMap((part, index) => (index > 0 ? [',', ...part] : part));
}

/** Before Postgres 16, a view reserves the aliases `old` and `new`, and renames the query's own. */
function withoutRuleAliases(query: Node[]): Node[] {
  return mapLists(query, (list) =>
    list.flatMap((node, at) => {
      if (node !== 'old_1' && node !== 'new_1') return [node];
      const alias = node.slice(0, 3);
      return list[at - 1] === alias ? [] : [alias];
    }),
  );
}

/** From Postgres 16, a view that reads one table does not qualify its columns. */
function withoutSoleQualifier(query: Node[], isObject: (qualifier: string, name: string) => boolean): Node[] {
  const from = query.indexOf('FROM');
  if (from < 0) return query;
  const end = query.findIndex((node, at) => at > from && !isList(node) && CLAUSES_AFTER_FROM.test(node));
  const item = query.slice(from + 1, end < 0 ? undefined : end);
  const alias = item.findLast((node) => typeof node === 'string')?.replace(/^XMLTABLE$/, 'xmltable');
  if (alias === undefined || item.includes(',')) return query;
  return mapLists(query, (list) => {
    const isQualifier = (at: number): boolean => {
      const name = list[at + 2];
      if (!hasAt(list, at, [alias, '.']) || list[at - 1] === '.') return false;
      return typeof name === 'string' && name !== '*' && !isObject(alias, name);
    };
    return list.filter((_, at) => !isQualifier(at) && !isQualifier(at - 1));
  });
}

/** Only some versions print the name of a column that has none, or XMLSERIALIZE's default. */
function withoutNoise(list: Node[]): Node[] {
  const isNoise = (at: number): boolean =>
    hasAt(list, at, ['AS', '"?column?"']) || hasAt(list, at, ['NO', 'INDENT']);
  return list.filter((_, at) => !isNoise(at) && !isNoise(at - 1));
}

/** Restoring a dump moves an array's cast to its elements, and flattens the AND or OR that BETWEEN or IN has made. */
function asRestored(list: Node[]): Node[] {
  const [first, operator] = list;
  if ((operator === 'AND' || operator === 'OR') && isList(first) && first.includes(operator))
    return [...first, ...list.slice(1)];
  if (!isList(first) || !hasAt(first, 0, ['ARRAY', '[']) || !hasAt(list, 1, [':', ':'])) return list;
  const type = list.slice(3, -2);
  const isArrayCast = hasAt(list, list.length - 2, ['[', ']']) && !type.includes(',') && !type.includes('[');
  if (!isArrayCast || first.at(-1) !== ']') return list;
  const elements = splitAt(first.slice(2, -1), ',').map((element) => [element, ':', ':', ...type]);
  return ['ARRAY', '[', ...commaList(elements), ']'];
}

/** Writes the SQL standard's special syntax as the calls that Postgres 13 prints. */
function asFunctionCalls(list: Node[], across14: boolean): Node[] {
  const nodes: Node[] = [];
  for (let at = 0; at < list.length; at++) {
    const node = list[at]!;
    const next = list[at + 1];
    if (isList(node)) {
      nodes.push(...(infixCall(node) ?? [node]));
    } else if (hasAt(list, at, ['COLLATION', 'FOR'])) {
      nodes.push('pg_collation_for');
      at++;
    } else {
      const call = isList(next) ? prefixCall(node, next, across14) : undefined;
      if (call) at++;
      nodes.push(...(call ?? [across14 ? asIn13(node) : node]));
    }
  }
  return nodes;
}

/** A column that EXTRACT fills is named after the function that it calls, and a normal form's case varies. */
function asIn13(token: string): string {
  if (token === 'extract') return 'date_part';
  return /^'nfk?[cd]'$/.test(token) ? token.toUpperCase() : token;
}

function prefixCall(keyword: string, inside: Node[], across14: boolean): Node[] | undefined {
  const call = (name: string, parts: Node[][]): Node[] => [name, commaList(parts)];
  const [first, ...rest] = inside;
  switch (keyword) {
    case 'EXTRACT':
      return across14 ? call('date_part', [textConstant(first), rest.slice(1)]) : undefined;
    case 'SUBSTRING':
      return call('substring', splitAt(inside, 'FROM', 'FOR', 'SIMILAR', 'ESCAPE'));
    case 'OVERLAY':
      return call('overlay', splitAt(inside, 'PLACING', 'FROM', 'FOR'));
    case 'POSITION':
      return call('position', splitAt(inside, 'IN').reverse().map(unwrapped));
    case 'NORMALIZE': {
      const [text, form] = splitAt(inside, ',');
      return call('normalize', form ? [text!, textConstant(form[0])] : [text!]);
    }
    case 'TRIM': {
      const name = TRIM_FUNCTIONS.get(String(first));
      const parts = splitAt(rest, 'FROM').filter((part) => part.length > 0);
      return name ? call(name, parts.reverse()) : undefined;
    }
    case 'XMLEXISTS':
      return call('xmlexists', splitAt(inside, 'PASSING').map(unwrapped));
    default:
      return undefined;
  }
}

/** Postgres prints each of these operators inside parentheses of its own. */
function infixCall(list: Node[]): Node[] | undefined {
  const zone = list.findIndex((_, at) => hasAt(list, at, ['AT', 'TIME', 'ZONE']));
  if (zone >= 0) return ['timezone', commaList([list.slice(zone + 3), list.slice(0, zone)])];
  const [left, operator, right] = list;
  if (operator === 'OVERLAPS' && isList(left) && isList(right)) return ['overlaps', commaList([left, right])];
  if (list.at(-1) !== 'NORMALIZED') return undefined;
  const [text, [form, afterForm] = []] = splitAt(list, 'IS');
  const parts = afterForm ? [unwrapped(text!), textConstant(form)] : [unwrapped(text!)];
  return ['is_normalized', commaList(parts)];
}

function textConstant(word: Node | undefined): Node[] {
  const text = String(word);
  return [text.startsWith("'") ? text : `'${text}'`, ':', ':', 'text'];
}

function unwrapped(nodes: Node[]): Node[] {
  return nodes.length === 1 && isList(nodes[0]) ? nodes[0] : nodes;
}

function withoutHiddenCasts(list: Node[], across14: boolean): Node[] {
  if (!across14) return list;
  const uncast = (argument: Node[]): Node[] => {
    const [value] = argument;
    const isCast = IMPLICIT_TYPES.some(
      (type) => argument.length === type.length + 3 && hasAt(argument, 1, [':', ':', ...type]),
    );
    return isCast && isList(value) ? uncast(value) : argument;
  };
  return list.map((node, at) => {
    const name = list[at - 1];
    const isStandard = typeof name === 'string' && STANDARD_FUNCTIONS.has(name) && list[at - 2] !== '.';
    return isStandard && isList(node) ? commaList(splitAt(node, ',').map(uncast)) : node;
  });
}

function withoutNumberCasts(list: Node[]): Node[] {
  const nodes: Node[] = [];
  for (let at = 0; at < list.length; at++) {
    const type = NUMBER_TYPES.find((words) => hasAt(list, at, [':', ':', ...words]));
    if (!type || isList(list[at + 2 + type.length])) {
      nodes.push(list[at]!);
      continue;
    }
    const value = nodes.pop() ?? [];
    for (const node of isList(value) ? value : [value.replace(/^'([\d.]+)'$/, '$1')]) nodes.push(node);
    at += type.length + 1;
  }
  return nodes;
}
