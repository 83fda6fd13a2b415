// For `prepare: true`: keeps a caller's statement on its backend under a name, so that a later request only binds it.
import { performance } from 'node:perf_hooks';
import { serialize } from 'pg-protocol';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { Tokenizer, type ScanOptions } from '../../sql/tokenizer.js';
import { message } from '../../wire/backend-messages.js';
import { HEADER_BYTES } from '../../wire/frames.js';
import { sha256 } from '../../wire/sha256.js';
import type { EncodedPlan, EncodedRound } from '../plan/encoded-plan.js';
import { scanOptionsOf } from '../plan/text-settings.js';
import type { RoundReport } from './round-reader.js';

/** A backend keeps this many statements, and none whose round is larger than this. */
const MAX_STATEMENTS = 100;
const MAX_ROUND_BYTES = 32 * 1024;

/** The server never revises a statement's parameter types, so a statement is parsed again after this long. */
const MAX_AGE_MS = 5000;

/** The server turns these words in a date or time literal into a fixed value when it parses the statement. */
const RELATIVE_TIME = /(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])/i;

/**
 * The classes of error that a Bind gets when its statement is gone, or no longer fits the tables. A parameter's
 * former type may reject the value (22, 23, P0) or have been dropped (XX).
 */
const MAY_BE_STALE = /^(?:0A|22|23|26|42|P0|XX)/;

/** A round whose one statement of the caller's has a name. */
export interface NamedRound {
  name: string;
  /** The body of the Parse after the name: the text, and then the parameter types. */
  definition: Buffer;
  /** The statement's place among the round's steps. */
  place: number;
  /** The messages for a backend that has the statement, and for one that may not. */
  withoutParse: Buffer[];
  withParse: Buffer[];
}

interface ParsedStatement {
  expiresAt: number;
  /** The server read the statement's literals under these settings. */
  parametersSignature: string;
}

const namedRounds = new WeakMap<EncodedRound, NamedRound | undefined>();
const bySession = new WeakMap<object, PreparedStatements>();

/** Undefined unless the round has exactly one statement of the caller's, already bound. All targets share the result. */
export function namedRoundOf(round: EncodedRound): NamedRound | undefined {
  if (!namedRounds.has(round)) namedRounds.set(round, nameStatement(round));
  return namedRounds.get(round);
}

export function preparedStatementsOf(pooled: PooledBackend): PreparedStatements {
  let statements = bySession.get(pooled.session);
  if (!statements) bySession.set(pooled.session, (statements = new PreparedStatements(pooled)));
  return statements;
}

/** Has each of a backend's statements parsed again before its next run. */
export function expireStatements(pooled: PooledBackend): void {
  bySession.get(pooled.session)?.expire();
}

/** Whether a round may have failed to parse a statement, replaced one, or changed the settings or tables that one was read by. */
export function outdatesStatements(
  plan: EncodedPlan,
  { effects }: EncodedRound,
  report: RoundReport,
): boolean {
  if (report.error || report.ranUtility) return true;
  // Both set_config, which maySetMessageLevel includes, and CREATE TEMP TABLE AS have the tag of a SELECT.
  return plan.maySetMessageLevel || (effects?.some(({ usesTempTables }) => usesTempTables) ?? false);
}

/** Whether a round without its Parse failed before the statement began to run, and might succeed with it. */
export function mayBeStale({ place }: NamedRound, { error, bound }: RoundReport): boolean {
  return error !== undefined && bound <= place && MAY_BE_STALE.test(error.code);
}

/** The statements that one session may have, with the least recently parsed first. */
export class PreparedStatements {
  private readonly parsed = new Map<string, ParsedStatement>();

  constructor(private readonly pooled: PooledBackend) {}

  isFresh({ name }: NamedRound): boolean {
    const statement = this.parsed.get(name);
    return (
      statement?.parametersSignature === this.pooled.backend.parametersSignature &&
      performance.now() < statement.expiresAt
    );
  }

  /** Notes that the statement is about to be parsed, and returns the messages that make room for it and run it. */
  parse({ name, definition, withParse }: NamedRound): Buffer[] {
    const { parsed, pooled } = this;
    const { parametersSignature } = pooled.backend;
    const isReusable = !hasRelativeTime(definition, scanOptionsOf(pooled.backend));
    parsed.delete(name);
    parsed.set(name, { expiresAt: isReusable ? performance.now() + MAX_AGE_MS : 0, parametersSignature });
    if (parsed.size <= MAX_STATEMENTS) return withParse;
    const oldest = parsed.keys().next().value!;
    parsed.delete(oldest);
    return [serialize.close({ type: 'S', name: oldest }), ...withParse];
  }

  /** The statements stay listed, since the backend may still have them. */
  expire(): void {
    for (const statement of this.parsed.values()) statement.expiresAt = 0;
  }
}

function hasRelativeTime(definition: Buffer, options: ScanOptions): boolean {
  const sql = definition.toString('utf8', 0, definition.indexOf(0));
  if (!RELATIVE_TIME.test(sql)) return false;
  const tokenizer = new Tokenizer(sql, options);
  for (let token = tokenizer.next(); token; token = tokenizer.next())
    if (token.kind === 'string' && RELATIVE_TIME.test(sql.slice(token.start, token.end))) return true;
  return false;
}

function nameStatement({
  steps,
  messages,
  scriptLength,
  unbound,
  copies,
}: EncodedRound): NamedRound | undefined {
  const [only] = messages;
  if (scriptLength !== undefined || unbound || copies) return undefined;
  if (messages.length !== 1 || only!.length > MAX_ROUND_BYTES) return undefined;
  const places = Array.from({ length: steps.length }, (_, place) => place);
  const [place, another] = places.filter((place) => !steps.at(place)!.own);
  if (place === undefined || another !== undefined) return undefined;

  // Each step of pgfan's own is a Parse, a Bind and an Execute, and the caller's starts with a Parse and a Bind.
  const bytes = Buffer.from(only!.buffer, only!.byteOffset, only!.length);
  const after = (start: number): number => start + 1 + bytes.readInt32BE(start + 1);
  let parseAt = 0;
  for (let skipped = 0; skipped < 3 * place; skipped++) parseAt = after(parseAt);
  const bindAt = after(parseAt);
  const restAt = after(bindAt);

  // The Parse starts with one empty name, and the Bind with two.
  const definition = bytes.subarray(parseAt + HEADER_BYTES + 1, bindAt);
  const name = `pgfan_request_${sha256(definition, 'hex').slice(0, 32)}`;
  const parse = [serialize.close({ type: 'S', name }), message('P', `${name}\0`, definition)];
  const bind = message('B', `\0${name}\0`, bytes.subarray(bindAt + HEADER_BYTES + 2, restAt));
  const [before, rest] = [bytes.subarray(0, parseAt), bytes.subarray(restAt)];
  return {
    name,
    definition,
    place,
    withoutParse: [Buffer.concat([before, bind, rest])],
    withParse: [before, ...parse, bind, rest],
  };
}
