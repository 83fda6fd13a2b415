// A client's own search_path, where its targets are schemas.
import { SqlError, SqlState } from '../errors.js';
import type { SchemaPath } from '../gateway/targets/search-path.js';
import type { Target } from '../gateway/targets/target.js';
import { parseSearchPath } from '../sql/quote.js';
import type { ClientSettings } from './client-settings.js';

/** A startup search_path holds if it starts with the target's schema. Throws a SqlError for any other. */
export function schemaPathFor(
  { name, schemaPath }: Target,
  { values }: ClientSettings,
): SchemaPath | undefined {
  const searchPath = values.get('search_path');
  if (!schemaPath || searchPath === undefined) return schemaPath;
  const { schema } = schemaPath;
  if (parseSearchPath(searchPath)[0] === schema) return { schema, searchPath };
  throw new SqlError(
    SqlState.notSupported,
    `${name} is a schema, so a startup search_path must start with it`,
    {
      hint: 'Leave search_path out of the connection string.',
    },
  );
}

/** Call it before a group's client sets a search_path, which would put all the group's schemas in one. */
export function refuseGroupSearchPath(members: Target[]): void {
  const member = members.find(({ schema }) => schema !== undefined);
  if (!member) return;
  throw new SqlError(
    SqlState.notSupported,
    `search_path cannot be set on this group, because ${member.name} is a schema and has its own`,
    { hint: 'Add shared schemas with discover.searchPath.' },
  );
}
