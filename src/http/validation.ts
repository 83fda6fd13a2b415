// Prepares requests for their schemas, and turns a schema's error into a sentence that names the field and the cause.
import { Ajv, type ValidateFunction } from 'ajv';
import type {
  FastifyInstance,
  FastifySchemaValidationError,
  FastifyServerOptions,
  preValidationHookHandler,
} from 'fastify';
import { parse } from 'node:querystring';
import { nearest } from '../config/nearest.js';
import { Refusal } from '../errors.js';

/** Nothing is coerced, removed or filled in: a request means what it says or is refused. */
export const AJV_OPTIONS = {
  coerceTypes: false,
  removeAdditional: false,
  useDefaults: false,
  allowUnionTypes: true,
  verbose: true,
};

type SchemaController = NonNullable<FastifyServerOptions['schemaController']>;

/**
 * Compiling every route's schemas is a quarter of the start of a command that runs in process and uses one route. So unless
 * `atOnce`, each is compiled at its first use. The schemas themselves are checked by the tests of the OpenAPI document.
 */
export function schemaController(atOnce: boolean): SchemaController {
  const ajv = new Ajv({ ...AJV_OPTIONS, meta: false, validateSchema: false, addUsedSchema: false });
  const compile = ({ schema }: { schema: object }): ((data: unknown) => boolean) => {
    if (atOnce) return ajv.compile(schema);
    let validate: ValidateFunction | undefined;
    const validator = (data: unknown): boolean => (validate ??= ajv.compile(schema))(data);
    return Object.defineProperty(validator, 'errors', { get: () => validate?.errors });
  };
  // No route gives Fastify a schema for its answers, so its serializer need not be loaded.
  const compilersFactory = { buildValidator: () => compile, buildSerializer: () => () => JSON.stringify };
  return { compilersFactory } as object;
}

type ValidationError = FastifySchemaValidationError & { parentSchema?: { properties?: object } };

interface QueryStringSchema {
  properties: Record<string, { type?: unknown }>;
}

const TYPE_NAMES: Record<string, string> = {
  string: 'a string',
  number: 'a number',
  integer: 'a whole number',
  boolean: 'true or false',
  array: 'a list',
  object: 'an object',
};

/** The name of the level in `min` is case-insensitive, which a schema's `enum` cannot say. */
export function parseQueryString(text: string): Record<string, unknown> {
  const query: Record<string, unknown> = text ? { ...parse(text) } : {};
  if (typeof query.min === 'string') query.min = query.min.toLowerCase();
  return query;
}

/** Gives each route the hooks that its schema needs. Ajv's own coercion is off, since it would change bodies too. */
export function normalizeBeforeValidation(app: FastifyInstance): void {
  app.addHook('onRoute', (route) => {
    const hooks = [route.preValidation ?? []].flat();
    if (route.schema?.querystring) hooks.push(scalarParser(route.schema.querystring as QueryStringSchema));
    if (route.schema?.bodyIsOptional) hooks.push(defaultToEmptyBody);
    if (hooks.length > 0) route.preValidation = hooks;
  });
}

function scalarParser({ properties }: QueryStringSchema): preValidationHookHandler {
  return (request, _reply, done) => {
    const query = request.query as Record<string, unknown>;
    for (const [key, text] of Object.entries(query)) {
      if (typeof text !== 'string' || !Object.hasOwn(properties, key)) continue;
      const { type } = properties[key]!;
      if (type === 'integer' && /^-?\d+$/.test(text)) query[key] = Number(text);
      if (type === 'boolean' && /^(?:true|false)$/.test(text)) query[key] = text === 'true';
    }
    done();
  };
}

const defaultToEmptyBody: preValidationHookHandler = (request, _reply, done) => {
  request.body ??= {};
  done();
};

export function explainValidationError([error]: ValidationError[], part: string): Refusal {
  const path = error!.instancePath.split('/').slice(1);
  const { field, cause } = causeOf(error!);
  if (field !== undefined) path.push(field.slice(0, 100));
  const where = path.length === 0 ? `the ${part}` : `${pathText(path)}:`;
  return new Refusal('invalid_request', `${where} ${cause}`);
}

function causeOf({ keyword, params, message, parentSchema }: ValidationError): {
  field?: string;
  cause: string;
} {
  switch (keyword) {
    case 'additionalProperties': {
      const field = String(params.additionalProperty);
      const known = nearest(field.slice(0, 100), Object.keys(parentSchema?.properties ?? {}));
      return { field, cause: `is not a known field${known ? `; the nearest is "${known}"` : ''}` };
    }
    case 'required':
      return { field: String(params.missingProperty), cause: 'is required' };
    case 'type':
      return {
        cause: `must be ${String(params.type)
          .split(',')
          .map((type) => TYPE_NAMES[type] ?? type)
          .join(' or ')}`,
      };
    case 'enum':
      return { cause: `must be one of ${(params.allowedValues as string[]).join(', ')}` };
    case 'pattern':
      return { cause: 'must be text that Postgres can store' };
    case 'minItems':
    case 'minLength':
    case 'minProperties':
      return { cause: 'must not be empty' };
    default:
      return { cause: message ?? 'is not valid' };
  }
}

function pathText(path: string[]): string {
  const unescaped = path.map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'));
  return unescaped
    .map((step, index) => (/^\d+$/.test(step) ? `[${step}]` : index > 0 ? `.${step}` : step))
    .join('');
}
