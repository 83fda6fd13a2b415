// Finds the calls of set_config, and what the text shows of their arguments.
import {
  contentOf,
  mayName,
  termOf,
  Tokenizer,
  type ScanOptions,
  type Term,
  type Token,
} from './tokenizer.js';

export interface SetConfigCall {
  /** The setting's name, or the index of the parameter that holds it. Undefined if it is computed. */
  name: string | number | undefined;
  /** The index of the parameter that holds the value. Undefined if the value is null or computed. */
  valueParameter: number | undefined;
  /** The value is no constant, and so may be a null, which resets the setting. */
  mayReset: boolean;
  /** The last argument is a literal `true`. */
  isLocal: boolean;
  /** The call is part of a CREATE statement. */
  inCreate: boolean;
}

interface OpenCall {
  depth: number;
  /** The first tokens of each argument so far. */
  args: Token[][];
}

/** One more than a constant with its cast has. */
const TOKENS_KEPT = 5;

/** A call in the definition of a view, a policy or a function does not run yet. */
export function nullableSetConfigCalls(sql: string, options: ScanOptions): SetConfigCall[] {
  return setConfigCalls(sql, options).filter(({ mayReset, inCreate }) => mayReset && !inCreate);
}

export function setConfigCalls(sql: string, options: ScanOptions, inBlock = false): SetConfigCall[] {
  if (!/set_config/i.test(sql)) return [];
  const calls: SetConfigCall[] = [];
  const open: OpenCall[] = [];
  const tokenizer = new Tokenizer(sql, options);
  let verb: Term | undefined;
  let previous: Term | undefined;
  let depth = 0;
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const term = termOf(sql, token, previous);
    verb = term === ';' ? undefined : (verb ?? term);
    if (verb === 'do' && token.kind === 'string' && !inBlock)
      for (const call of setConfigCalls(contentOf(sql, token), options, true)) calls.push(call);

    const innermost = open.at(-1);
    if (innermost?.depth === depth && term === ')') {
      calls.push(callOf(sql, open.pop()!.args, inBlock, verb === 'create'));
    } else if (innermost?.depth === depth && term === ',') {
      innermost.args.push([]);
    } else if (innermost && innermost.args.at(-1)!.length < TOKENS_KEPT) {
      innermost.args.at(-1)!.push(token);
    }
    if (term === '(') depth++;
    else if (term === ')') depth--;
    if (term === '(' && mayName(previous, 'set_config')) open.push({ depth, args: [[]] });
    previous = term;
  }
  return calls;
}

function callOf(sql: string, args: Token[][], inBlock: boolean, inCreate: boolean): SetConfigCall {
  const [name, value, scope] = args.map((tokens) => operandOf(sql, tokens));
  const parameterOf = (token: Token | undefined): number | undefined =>
    token?.kind === 'parameter' && !inBlock ? Number(sql.slice(token.start + 1, token.end)) - 1 : undefined;
  const literal = name && /^e?'([\w.]+)'$/i.exec(sql.slice(name.start, name.end))?.[1];
  return {
    name: literal ?? parameterOf(name),
    valueParameter: parameterOf(value),
    mayReset: value?.kind !== 'string' && value?.kind !== 'number',
    isLocal: args.length === 3 && scope !== undefined && /^true$/i.test(sql.slice(scope.start, scope.end)),
    inCreate,
  };
}

/** The only token of an argument, apart from a cast. */
function operandOf(sql: string, [first, ...rest]: Token[]): Token | undefined {
  const cast = rest.map(({ start, end }) => sql.slice(start, end)).join('');
  return /^(?:::(?:text|varchar))?$/i.test(cast) ? first : undefined;
}
