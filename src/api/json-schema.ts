// Builds JSON Schemas that carry the type of their values. The package's public types are derived from them, so a
// schema library's declarations would become part of every user's compilation, and TypeBox's are slow to check.

const OPTIONAL = Symbol('optional');

export interface Schema<Value = unknown> {
  /** This member exists only for the compiler. */
  readonly '~value': Value;
}

/** The type of the values that a schema accepts. */
export type Infer<Of extends Schema> = Of['~value'];

// A container's type names its member's schema, not its value. Declaration files would spell a value's type out, with
// `| undefined` on each optional field, which is wrong for users of exactOptionalPropertyTypes.

export interface ArraySchema<Item extends Schema> extends Schema<Infer<Item>[]> {
  readonly items: Item;
}

export interface OptionalSchema<Of extends Schema = Schema> extends Schema<Infer<Of>> {
  readonly [OPTIONAL]: true;
}

export type Properties = Record<string, Schema>;

export interface ObjectSchema<Of extends Properties> extends Schema<Flatten<Fields<Of>>> {
  readonly properties: Of;
}

type Fields<Of extends Properties> = {
  [Key in keyof Of as Of[Key] extends OptionalSchema ? never : Key]: Infer<Of[Key]>;
} & {
  [Key in keyof Of as Of[Key] extends OptionalSchema ? Key : never]?: Infer<Of[Key]>;
};

/** Makes editors show one object in place of an intersection. */
type Flatten<Type> = { [Key in keyof Type]: Type[Key] } & {};

interface Keywords {
  title?: string;
  description?: string;
  minimum?: number;
  maximum?: number;
  minLength?: number;
  maxLength?: number;
  pattern?: string;
  minItems?: number;
  maxItems?: number;
  additionalProperties?: false;
}

/** A schema written by hand. Nothing checks that `Value` is the type that it accepts. */
export function custom<Value>(schema: object): Schema<Value> {
  return schema as Schema<Value>;
}

export const string = (keywords?: Keywords): Schema<string> => custom({ type: 'string', ...keywords });
export const integer = (keywords?: Keywords): Schema<number> => custom({ type: 'integer', ...keywords });
export const number = (keywords?: Keywords): Schema<number> => custom({ type: 'number', ...keywords });
export const boolean = (keywords?: Keywords): Schema<boolean> => custom({ type: 'boolean', ...keywords });

export function literal<const Value extends string | boolean>(
  value: Value,
  keywords?: Keywords,
): Schema<Value> {
  return custom({ type: typeof value, const: value, ...keywords });
}

export function array<Item extends Schema>(items: Item, keywords?: Keywords): ArraySchema<Item> {
  return { type: 'array', items, ...keywords } as object as ArraySchema<Item>;
}

export function union<Member extends Schema>(anyOf: Member[], keywords?: Keywords): Schema<Infer<Member>> {
  return custom({ anyOf, ...keywords });
}

export function nullable<Value>(schema: Schema<Value>, keywords?: Keywords): Schema<Value | null> {
  return custom({ anyOf: [schema, { type: 'null' }], ...keywords });
}

/** Marks a property that its object may lack. */
export function optional<Of extends Schema>(schema: Of): OptionalSchema<Of> {
  return { ...schema, [OPTIONAL]: true };
}

export function object<Of extends Properties>(properties: Of, keywords?: Keywords): ObjectSchema<Of> {
  const required = Object.keys(properties).filter((key) => !(OPTIONAL in properties[key]!));
  const schema: object = {
    type: 'object',
    ...(required.length > 0 && { required }),
    properties,
    ...keywords,
  };
  return schema as ObjectSchema<Of>;
}
