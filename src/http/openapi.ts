// Builds the OpenAPI document from the routes' declarations. Version 3.1 takes their JSON Schemas unchanged.
import type { RouteOptions } from 'fastify';
import { packageFile } from '../telemetry/package-file.js';
import { problem, PROBLEM_TYPE, STATUS_BY_CODE } from './problem.js';
import { CSV_TYPE, JSON_TYPE } from './respond.js';
import {
  COMMON_PROBLEMS,
  INTEGER,
  jsonResponse,
  TEXT,
  type FastifyApp,
  type ResponseObject,
} from './route.js';

interface ParameterSchemas {
  properties: Record<string, { description?: string }>;
  required?: string[];
}

const PARAMETER_LOCATIONS = { params: 'path', querystring: 'query', headers: 'header' } as const;

/** The document has only the routes that are added after this one, so call this first. */
export function openApiRoute(app: FastifyApp): void {
  const routes: RouteOptions[] = [];
  app.addHook('onRoute', (route) => {
    if (route.method !== 'HEAD') routes.push(route);
  });

  let document: string | undefined;
  app.route({
    method: 'GET',
    url: '/openapi.json',
    schema: {
      operationId: 'openApi',
      summary: 'Describe this API',
      responses: { 200: jsonResponse('This document.', { type: 'object' }) },
    },
    handler: (_request, reply) =>
      reply.type(JSON_TYPE).send((document ??= JSON.stringify(documentOf(routes)))),
  });
}

function documentOf(routes: RouteOptions[]): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const route of routes) {
    (paths[route.url.replace(/:(\w+)/g, '{$1}')] ??= {})[String(route.method).toLowerCase()] =
      operationOf(route);
  }
  const schemas: Record<string, object> = {};
  const { version, description } = packageFile();
  return {
    openapi: '3.1.0',
    info: { title: 'pgfan', version, description },
    security: [{ token: [] }],
    paths: withReferences(paths, schemas),
    components: {
      securitySchemes: {
        token: { type: 'http', scheme: 'bearer', description: 'Needed only if the service has auth.tokens.' },
      },
      responses: withReferences(
        { Refused: problemResponse(routes, 4), Failed: problemResponse(routes, 5) },
        schemas,
      ),
      schemas,
    },
  };
}

function operationOf({ method, url, schema, config }: RouteOptions): object {
  if (!schema) throw new Error(`${String(method)} ${url} has no schema to describe it by`);
  const { operationId, summary, body, bodyIsOptional, fileBody, responses } = schema;
  return {
    operationId,
    summary,
    security: config?.needsNoToken ? [] : undefined,
    parameters: Object.entries(PARAMETER_LOCATIONS).flatMap(([part, location]) =>
      parametersOf(
        schema[part as keyof typeof PARAMETER_LOCATIONS] as ParameterSchemas | undefined,
        location,
      ),
    ),
    requestBody: fileBody
      ? { required: true, description: fileBody, content: { [CSV_TYPE]: TEXT, '*/*': {} } }
      : body && { required: !bodyIsOptional, content: { 'application/json': { schema: body } } },
    responses: {
      ...responses,
      '4XX': { $ref: '#/components/responses/Refused' },
      '5XX': { $ref: '#/components/responses/Failed' },
    },
  };
}

function parametersOf(
  { properties, required }: ParameterSchemas = { properties: {} },
  location: string,
): object[] {
  return Object.entries(properties).map(([name, { description, ...schema }]) => {
    return { name, in: location, description, required: required?.includes(name), schema };
  });
}

function problemResponse(routes: RouteOptions[], statusClass: number): ResponseObject {
  const declared = new Set<string>([
    ...COMMON_PROBLEMS,
    ...routes.flatMap(({ schema }) => schema?.problems ?? []),
  ]);
  const codes = Object.entries(STATUS_BY_CODE)
    .filter(([code, status]) => declared.has(code) && Math.floor(status / 100) === statusClass)
    .map(([code, status]) => `${status} \`${code}\``);
  return {
    description: `A problem: ${codes.join(', ')}.`,
    headers: {
      'Retry-After': { description: 'In seconds, with a 429 or 503.', ...INTEGER },
    },
    content: { [PROBLEM_TYPE]: { schema: problem } },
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
