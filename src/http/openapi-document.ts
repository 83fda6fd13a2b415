// OpenAPI 3.1 takes JSON Schema as it is, so the schemas that validate requests go in unchanged.
import { existsSync, readFileSync } from 'node:fs';
import type { RouteOptions } from 'fastify';
import { OPERATIONS, type Response } from './openapi-operations.js';
import { STATUS_BY_CODE } from './problem.js';
import { problem } from './schemas/answers.js';
import { queryBody } from './schemas/query.js';

interface ObjectSchema {
  properties: Record<string, { description?: string }>;
  required?: string[];
}

const PARAMETER_PLACES = { params: 'path', querystring: 'query', headers: 'header' } as const;

export function documentOf(routes: RouteOptions[]): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const route of routes) {
    (paths[route.url.replace(/:(\w+)/g, '{$1}')] ??= {})[String(route.method).toLowerCase()] =
      describe(route);
  }
  const schemas: Record<string, object> = {};
  const { version, description } = packageFile(new URL('.', import.meta.url));
  return {
    openapi: '3.1.0',
    info: { title: 'pgfan', version, description },
    security: [{ token: [] }],
    paths: withReferences(paths, schemas),
    components: {
      securitySchemes: {
        token: { type: 'http', scheme: 'bearer', description: 'Needed only if the service has auth.tokens.' },
      },
      responses: withReferences({ Refused: problems(4), Failed: problems(5) }, schemas),
      schemas,
    },
  };
}

function describe({ method, url, schema = {}, config, preValidation }: RouteOptions): object {
  const operation = OPERATIONS[`${String(method)} ${url}`];
  if (!operation) throw new Error(`${String(method)} ${url} is missing from openapi-operations.ts`);
  const body = schema.body === queryBody ? { title: 'QueryRequest', ...queryBody } : schema.body;
  return {
    ...operation,
    security: config?.open ? [] : undefined,
    parameters: Object.entries(PARAMETER_PLACES).flatMap(([part, place]) =>
      parametersOf(schema[part as keyof typeof PARAMETER_PLACES] as ObjectSchema | undefined, place),
    ),
    // A route that can do without a body fills one in before validation.
    requestBody: body && { required: !preValidation, content: { 'application/json': { schema: body } } },
    responses: {
      ...operation.responses,
      '4XX': { $ref: '#/components/responses/Refused' },
      '5XX': { $ref: '#/components/responses/Failed' },
    },
  };
}

function parametersOf({ properties, required }: ObjectSchema = { properties: {} }, place: string): object[] {
  return Object.entries(properties).map(([name, { description, ...schema }]) => {
    return { name, in: place, description, required: required?.includes(name), schema };
  });
}

function problems(statusClass: number): Response {
  const codes = Object.entries(STATUS_BY_CODE)
    .filter(([, status]) => Math.floor(status / 100) === statusClass)
    .map(([code, status]) => `${status} \`${code}\``);
  return {
    description: `A problem: ${codes.join(', ')}.`,
    headers: {
      'Retry-After': { description: 'In seconds, with a 429 or 503.', schema: { type: 'integer' } },
    },
    content: { 'application/problem+json': { schema: problem } },
  };
}

/** Moves each schema that has a title to `components`, and leaves a reference in its place. */
function withReferences(value: unknown, components: Record<string, object>): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => withReferences(item, components));
  const copy = Object.fromEntries(
    Object.entries(value).map(([key, member]) => [key, withReferences(member, components)]),
  );
  if (typeof copy.title !== 'string') return copy;
  components[copy.title] = copy;
  return { $ref: `#/components/schemas/${copy.title}` };
}

/** The nearest, since this file runs both from src/ and from dist/src/. */
function packageFile(folder: URL): { version: string; description: string } {
  const file = new URL('package.json', folder);
  if (!existsSync(file)) return packageFile(new URL('..', folder));
  return JSON.parse(readFileSync(file, 'utf8')) as { version: string; description: string };
}
