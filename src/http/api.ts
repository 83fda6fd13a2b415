import type { FastifyBaseLogger, FastifyInstance, FastifyRequest, FastifyTypeProvider } from 'fastify';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Static, TSchema } from 'typebox';
import type { Submission } from '../gateway/dispatcher.js';
import type { QueryRequest } from '../gateway/request.js';

/** Gives a handler the types of the schemas that validated its request. */
export interface SchemaTypes extends FastifyTypeProvider {
  validator: this['schema'] extends TSchema ? Static<this['schema']> : unknown;
  serializer: unknown;
}

export type Api = FastifyInstance<Server, IncomingMessage, ServerResponse, FastifyBaseLogger, SchemaTypes>;

export function submissionOf({
  caller,
  body,
  bodyBytes,
}: Pick<FastifyRequest, 'caller' | 'bodyBytes'> & { body: QueryRequest }): Submission {
  return { caller, request: body, requestBytes: bodyBytes };
}
