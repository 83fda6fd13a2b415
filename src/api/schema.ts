// The building blocks of the API's schemas. A `description` goes into the OpenAPI document, and a doc comment on a
// field goes into the derived type, where editors show it. Types are interfaces, so that editors show their names.
import Type, { type TInteger, type TObject, type TProperties, type TSchema, type TUnsafe } from 'typebox';
import { NOTICE_LEVELS, VERBOSITIES } from '../config/types.js';

/** The longest that a timer can run. */
const MAX_MS = 2 ** 31 - 1;

/** An object that refuses unknown fields. */
export function strict<Properties extends TProperties>(
  properties: Properties,
  description?: string,
): TObject<Properties> {
  return Type.Object(properties, { additionalProperties: false, description });
}

/** A strict object that becomes a component of the OpenAPI document, under its title. */
export function named<Properties extends TProperties>(
  title: string,
  properties: Properties,
  description?: string,
): TObject<Properties> {
  return Type.Object(properties, { title, description, additionalProperties: false });
}

export function oneOf<const Values extends readonly string[]>(
  values: Values,
  description?: string,
): TUnsafe<Values[number]> {
  return Type.Unsafe<Values[number]>({ type: 'string', enum: values, description });
}

export function mapOf<Value>(value: TSchema, description: string): TUnsafe<Record<string, Value>> {
  return Type.Unsafe<Record<string, Value>>({ type: 'object', additionalProperties: value, description });
}

/** Uses a list of types in place of anyOf, so that a mistake gets one error, about the form that was meant. */
export function selectors(description: string, minItems: number): TUnsafe<string | string[]> {
  const item = Type.String({ minLength: 1, maxLength: 256 });
  return Type.Unsafe<string | string[]>({
    ...item,
    type: ['string', 'array'],
    items: item,
    minItems,
    description,
  });
}

export const noticeLevels = {
  log: Type.Optional(oneOf(NOTICE_LEVELS, 'The least severity written to the sinks.')),
  client: Type.Optional(oneOf(NOTICE_LEVELS, 'The least severity returned to the caller.')),
  verbosity: Type.Optional(oneOf(VERBOSITIES, 'Which fields a notice carries.')),
};

export function milliseconds(description: string, minimum: number = 1): TInteger {
  return Type.Integer({ minimum, maximum: MAX_MS, description });
}

export const waitMs = milliseconds('How long to wait if there is nothing to tell yet.', 0);

export const names = Type.Array(Type.String());

export const idParams = Type.Object({ id: Type.String() });
