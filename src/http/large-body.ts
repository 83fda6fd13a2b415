// Parses and validates a large body on a request thread, and gives back only what is cheap for the main thread to take.
import { Ajv, type ValidateFunction } from 'ajv';
import type { FastifySchemaValidationError } from 'fastify';
import { Refusal } from '../errors.js';
import { compactRequest, sizeOf } from '../gateway/compact-request.js';
import type { QueryRequest } from '../gateway/request.js';
import { parseBody } from './parse-body.js';
import { AJV_OPTIONS, explainValidationError } from './validation.js';

export interface LargeBodyTask {
  bytes: Uint8Array;
  /** The JSON of the route's schema for bodies, if it has one. */
  schema: string | undefined;
  isQuery: boolean;
  withFingerprint: boolean;
  /** The most distinct entries of a list of selectors, of `perTarget` and of `settings`. */
  maxEntries: number;
}

export interface LargeBody {
  body: unknown;
  /** The memory that the body takes. */
  size: number;
  /** The memory of its compact fields. */
  buffer?: ArrayBuffer;
}

const ajv = new Ajv({ ...AJV_OPTIONS, strict: false, addUsedSchema: false });
const validators = new Map<string, ValidateFunction>();

/** Throws a Refusal. */
export function readLargeBody({
  bytes,
  schema,
  isQuery,
  withFingerprint,
  maxEntries,
}: LargeBodyTask): LargeBody {
  const text = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const parsed = parseBody(text, { lazy: true, maxStructures: 2 * maxEntries });
  if (schema === undefined) return { body: undefined, size: 0 };
  const validate = validators.get(schema) ?? ajv.compile(JSON.parse(schema) as object);
  validators.set(schema, validate);
  if (!validate(parsed))
    throw explainValidationError(validate.errors as FastifySchemaValidationError[], 'body');

  const whole = parsed as QueryRequest;
  const fields = boundedFields(whole, maxEntries);
  const { request, buffer } = isQuery ? compactRequest(whole, withFingerprint) : { request: whole };
  const body = { ...request, ...fields };
  return { body, size: sizeOf(body), buffer };
}

/** Gives the lists of selectors without their repeats. Throws a Refusal for a field with too many entries. */
function boundedFields(body: QueryRequest, maxEntries: number): Pick<QueryRequest, 'targets' | 'exclude'> {
  const fields: Pick<QueryRequest, 'targets' | 'exclude'> = {};
  for (const name of ['targets', 'exclude', 'perTarget', 'settings'] as const) {
    const value = body[name];
    if (typeof value !== 'object') continue;
    const entries = Array.isArray(value) ? [...new Set(value)] : Object.keys(value);
    if (entries.length > maxEntries)
      throw new Refusal('invalid_request', `${name}: may hold at most ${maxEntries} different entries`);
    if (name === 'targets' || name === 'exclude') fields[name] = entries;
  }
  return fields;
}
