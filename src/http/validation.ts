// Turns a schema's complaint into a sentence that names the field and the cause.
import type { FastifySchemaValidationError } from 'fastify';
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

type Complaint = FastifySchemaValidationError & { parentSchema?: { properties?: object } };

const TYPE_NAMES: Record<string, string> = {
  string: 'a string',
  number: 'a number',
  integer: 'a whole number',
  boolean: 'true or false',
  array: 'a list',
  object: 'an object',
};

export function explainComplaint([complaint]: Complaint[], part: string): Refusal {
  const path = complaint!.instancePath.split('/').slice(1);
  const { field, cause } = causeOf(complaint!);
  if (field !== undefined) path.push(field.slice(0, 100));
  const where = path.length === 0 ? `the ${part}` : `${pathText(path)}:`;
  return new Refusal('invalid_request', `${where} ${cause}`);
}

function causeOf({ keyword, params, message, parentSchema }: Complaint): { field?: string; cause: string } {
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
