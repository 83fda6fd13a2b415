// The pieces that the API's schemas share. A `description` goes into the OpenAPI document, and a doc comment on a
// field goes into the derived type, where editors show it. Types are interfaces, so that editors show their names.
import { NOTICE_LEVELS, VERBOSITIES } from '../config/types.js';
import {
  array,
  custom,
  integer,
  object,
  optional,
  string,
  type ObjectSchema,
  type Properties,
  type Schema,
} from './json-schema.js';

/** The longest that a timer can run. */
const MAX_MS = 2 ** 31 - 1;

/** An object that refuses unknown fields. */
export function strict<Of extends Properties>(properties: Of, description?: string): ObjectSchema<Of> {
  return object(properties, { additionalProperties: false, description });
}

/** A strict object that becomes a component of the OpenAPI document, under its title. */
export function named<Of extends Properties>(
  title: string,
  properties: Of,
  description?: string,
): ObjectSchema<Of> {
  return object(properties, { title, description, additionalProperties: false });
}

export function oneOf<const Values extends readonly string[]>(
  values: Values,
  description?: string,
): Schema<Values[number]> {
  return custom<Values[number]>({ type: 'string', enum: values, description });
}

export function mapOf<Value>(value: object, description: string): Schema<Record<string, Value>> {
  return custom<Record<string, Value>>({ type: 'object', additionalProperties: value, description });
}

/** Uses a list of types in place of anyOf, so that a mistake gets one error, about the form that was meant. */
export function selectors(description: string, minItems: number): Schema<string | string[]> {
  const item = string({ minLength: 1, maxLength: 256 });
  return custom<string | string[]>({
    ...item,
    type: ['string', 'array'],
    items: item,
    minItems,
    description,
  });
}

export const noticeLevels = {
  log: optional(oneOf(NOTICE_LEVELS, 'The least severity written to the sinks.')),
  client: optional(oneOf(NOTICE_LEVELS, 'The least severity returned to the caller.')),
  verbosity: optional(oneOf(VERBOSITIES, 'Which fields a notice carries.')),
};

export function milliseconds(description: string, minimum: number = 1): Schema<number> {
  return integer({ minimum, maximum: MAX_MS, description });
}

export const waitMs = milliseconds('How long to wait if there is nothing to tell yet.', 0);

export const names = array(string());

export const idParams = object({ id: string() });
