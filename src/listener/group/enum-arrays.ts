// A binary array names its element's OID, which for an enum differs between databases, and Postgres 13 insists on its own.
import type { PgType } from '../../values/types.js';
import { MessageReader } from '../../wire/frontend-messages.js';

const MAX_DIMENSIONS = 6;

export function isEnumArray(type: PgType | undefined): boolean {
  return type?.kind === 'array' && type.element.enumerated === true;
}

/** The text form of a binary array of labels. Undefined if it is malformed, which its server will then say. */
export function enumArrayText(value: Buffer): Buffer | undefined {
  const reader = new MessageReader(value);
  try {
    const [count] = [reader.int32(), reader.int32(), reader.int32()];
    if (count < 0 || count > MAX_DIMENSIONS) return undefined;
    const dimensions = Array.from({ length: count }, () => ({ size: reader.int32(), lower: reader.int32() }));
    if (dimensions.some(({ size }) => size < 0 || size > value.length)) return undefined;
    const textAt = (depth: number): string => {
      if (depth === count) return elementText(reader);
      const parts: string[] = [];
      for (let left = dimensions[depth]!.size; left > 0; left--) parts.push(textAt(depth + 1));
      return `{${parts.join(',')}}`;
    };
    const bounds = dimensions.map(({ size, lower }) => `[${lower}:${lower + size - 1}]`).join('');
    const isEmpty = count === 0 || dimensions.some(({ size }) => size === 0);
    const text = isEmpty ? '{}' : `${bounds}=${textAt(0)}`;
    return reader.rest.length === 0 ? Buffer.from(text, 'latin1') : undefined;
  } catch {
    return undefined;
  }
}

/** Latin-1 keeps a label's bytes as they are. */
function elementText(reader: MessageReader): string {
  const length = reader.int32();
  return length < 0 ? 'NULL' : `"${reader.take(length).toString('latin1').replace(/["\\]/g, '\\$&')}"`;
}
