import { isUtf8 } from 'node:buffer';
import { Refusal } from '../errors.js';
import { parseJson, type ParseOptions } from '../values/json-parser.js';

const MAX_JSON_DEPTH = 128;

export function parseBody(bytes: Buffer, options?: Partial<ParseOptions>): unknown {
  if (bytes.length === 0) return undefined;
  if (!isUtf8(bytes)) throw new Refusal('invalid_json', 'the body is not UTF-8');
  const body = parseJson(bytes.toString(), { maxDepth: MAX_JSON_DEPTH, ...options });
  lowerCaseLevels(body);
  return body;
}

/** Names of levels are case-insensitive, which a schema's `enum` cannot say. */
function lowerCaseLevels(body: unknown): void {
  const notices = (body as { notices?: Record<string, unknown> } | null)?.notices;
  for (const key of ['log', 'client', 'verbosity']) {
    if (typeof notices?.[key] === 'string') notices[key] = notices[key].toLowerCase();
  }
}
