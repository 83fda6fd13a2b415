// What a route declares beside its handler. Validation and the OpenAPI document both read that declaration.
import type { FastifyBaseLogger, FastifyInstance, FastifyTypeProvider } from 'fastify';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { boolean, object, optional, type Infer, type Schema } from '../api/json-schema.js';
import type { RefusalCode } from '../errors.js';
import type { HttpApi } from '../gateway/api.js';
import type { Caller } from '../gateway/caller.js';

declare module 'fastify' {
  interface FastifySchema {
    operationId: string;
    summary: string;
    /** A request without a body is taken as one with `{}`. */
    bodyIsOptional?: boolean;
    /** Describes a body that is a file and not JSON. The handler reads it from `request.raw`. */
    fileBody?: string;
    /** The handler gets the body's bytes too, as `rawBody`. */
    keepsBody?: boolean;
    /** The good answers, by status. Fastify's own `response` key would add a serializer that drops unknown fields. */
    responses: Record<number, ResponseObject>;
    /** The codes that the route may refuse with, beside COMMON_PROBLEMS. */
    problems?: readonly RefusalCode[];
  }
}

/** The codes that any request may be refused with. */
export const COMMON_PROBLEMS: readonly RefusalCode[] = [
  'invalid_json',
  'invalid_request',
  'unauthorized',
  'foreign_origin',
  'not_found',
  'method_not_allowed',
  'request_too_large',
  'queue_full',
  'internal_error',
];

/** Gives a handler the types of the schemas that validated its request. */
export interface SchemaTypes extends FastifyTypeProvider {
  validator: this['schema'] extends Schema ? Infer<this['schema']> : unknown;
  serializer: unknown;
}

export type FastifyApp = FastifyInstance<
  Server,
  IncomingMessage,
  ServerResponse,
  FastifyBaseLogger,
  SchemaTypes
>;

/** OpenAPI's description of one answer. */
export interface ResponseObject {
  description: string;
  headers?: Record<string, { description: string; schema: object }>;
  content?: Record<string, { schema: object }>;
}

export const all = optional(
  boolean({ description: "For admins: act on any token's work within your own targets." }),
);

/** The query string of a route that takes only `all`. As for a route with no query schema, other keys are ignored. */
export const allQuery = object({ all });

/** The caller of a route that takes `all`. */
export function callerOf(request: { caller: Caller; query: { all?: boolean } }, gateway: HttpApi): Caller {
  return request.query.all ? gateway.overseer(request.caller) : request.caller;
}

export const TEXT = { schema: { type: 'string' } };
export const INTEGER = { schema: { type: 'integer' } };

export function jsonResponse(description: string, schema: object): ResponseObject {
  return { description, content: { 'application/json': { schema } } };
}

/** The answer of a route that creates a resource, and gives its path in the Location header. */
export function createdResponse(description: string, schema: object): ResponseObject {
  return {
    ...jsonResponse(description, schema),
    headers: { Location: { description: 'Its path.', ...TEXT } },
  };
}
