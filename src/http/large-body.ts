// Parses and validates a large body on a request thread, and gives back only what is cheap for the main thread to take.
import { Ajv, type ValidateFunction } from 'ajv';
import type { FastifySchemaValidationError } from 'fastify';
import { queryRequest } from '../api/query-request.js';
import { compactRequest, fingerprintOf, sizeOf } from '../gateway/compact-request.js';
import { withReduceResolved } from '../gateway/phases/reduce-request.js';
import { packLongFields, type PackedRequest } from '../gateway/plan/long-fields.js';
import type { QueryRequest } from '../gateway/request.js';
import { parseBody } from './parse-body.js';
import { AJV_OPTIONS, explainValidationError } from './validation.js';

export interface LargeBodyTask {
  bytes: Uint8Array;
  /** The JSON of the route's schema for bodies, if it has one. */
  schema: string | undefined;
  isQuery: boolean;
  withFingerprint: boolean;
}

export interface LargeBody {
  /** A body that is no query may also have packed selectors. */
  body: PackedRequest | undefined;
  /** The memory that the body takes. */
  size: number;
  /** The memory of its compact fields. */
  buffer?: ArrayBuffer;
}

const ajv = new Ajv({ ...AJV_OPTIONS, strict: false, addUsedSchema: false });
const validators = new Map<string, ValidateFunction>();

/** Throws a Refusal. */
export function readLargeBody({ bytes, schema, isQuery, withFingerprint }: LargeBodyTask): LargeBody {
  const text = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const parsed = parseBody(text, { lazy: true });
  if (schema === undefined) return { body: undefined, size: 0 };
  const validate = validators.get(schema) ?? ajv.compile(JSON.parse(schema) as object);
  validators.set(schema, validate);
  if (!validate(parsed))
    throw explainValidationError(validate.errors as FastifySchemaValidationError[], 'body');

  const whole = isQuery ? withReduceResolved(parsed as QueryRequest) : (parsed as QueryRequest);
  const packed = packLongFields(
    withFingerprint && isQuery ? { ...whole, fingerprint: fingerprintOf(whole) } : whole,
  );
  const { request, buffer } = isQuery ? compactRequest(packed, false) : { request: packed };
  return { body: request, size: sizeOf(request), buffer };
}

/** Reads the body of a query that no request brings, such as one from the journal. Throws a Refusal. */
export function readStoredQuery(bytes: Uint8Array): LargeBody {
  return readLargeBody({
    bytes,
    schema: JSON.stringify(queryRequest),
    isQuery: true,
    withFingerprint: false,
  });
}
