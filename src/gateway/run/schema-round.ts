// Completes a round of a shared plan for one schema target.
import { serialize } from 'pg-protocol';
import { lengthOf, type EncodedRound, type SchemaMark } from '../plan/encoded-plan.js';
import { schemaSql, type SchemaAction, type SchemaPath } from '../targets/search-path.js';

/** The round with one schema's statements at its marks. */
export function roundInSchema(round: EncodedRound, path: SchemaPath): EncodedRound {
  const { messages, unbound, schemaMarks = [] } = round;
  // What follows an unbound statement's Bind starts with its Execute, so no mark stands at that start.
  const restAt = lengthOf(messages);
  const inRest = schemaMarks.filter(({ offset }) => offset > restAt);
  return {
    ...round,
    messages: withMessagesAt(messages, 0, schemaMarks, path),
    unbound: unbound && { ...unbound, rest: withMessagesAt(unbound.rest, restAt, inRest, path) },
  };
}

/** `parts` with the schema's statement at each of `marks`. `start` is the offset of `parts` in their round. */
function withMessagesAt(
  parts: readonly Uint8Array[],
  start: number,
  marks: SchemaMark[],
  path: SchemaPath,
): Uint8Array[] {
  const result: Uint8Array[] = [];
  let next = 0;
  for (let part of parts) {
    for (let mark; (mark = marks[next]) && mark.offset <= start + part.length; next++) {
      result.push(part.subarray(0, mark.offset - start), messagesOf(path, mark.action));
      part = part.subarray(mark.offset - start);
      start = mark.offset;
    }
    result.push(part);
    start += part.length;
  }
  return result;
}

function messagesOf(path: SchemaPath, action: SchemaAction): Buffer {
  const text = schemaSql(path, action);
  return Buffer.concat([serialize.parse({ text }), serialize.bind(), serialize.execute()]);
}
