import type { Client, Connection } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { matchesGlob, mayMatchAfter } from '../../api/globs.js';
import type { QueryFlags } from './request.js';

/** No target has this name, so the service refuses the request, after any mistake in its selectors. */
const NO_TARGET = '*';

/**
 * Returns the call's first target, in the service's order. A reduce must not run on a target that the call left
 * out.
 */
export async function firstTarget(
  client: Client,
  { target = ['*'], exclude = [] }: QueryFlags,
): Promise<string> {
  const { connections, discovery } = await client.connections.list();
  const excluded = new Set(exclude.flatMap((selector) => matching(connections, selector)));
  // A `discover` connection is listed among the targets until its databases have loaded.
  const lists = new Set(discovery.map(({ name }) => name));
  for (const selector of target) {
    const first = matching(connections, selector).find(
      (each) => !excluded.has(each) && !lists.has(each.name),
    );
    if (first) return first.name;
  }
  const unloaded = discovery.find(
    ({ name, groups, discover }) =>
      discover?.targets === null &&
      target.some((selector) => [name, ...groups].includes(selector) || mayMatchAfter(selector, `${name}.`)),
  );
  if (!unloaded) return NO_TARGET;
  const cause = unloaded.discover?.error?.message ?? 'it has not answered yet';
  throw new SetupError(
    `--reduce has no target to run on, since ${unloaded.name} has not listed its databases: ${cause}`,
  );
}

/** A name comes before a group, and a group before a glob. */
function matching(connections: Connection[], selector: string): Connection[] {
  const named = connections.filter(({ name }) => name === selector);
  if (named.length > 0) return named;
  const grouped = connections.filter(({ groups, discoveredBy }) =>
    [discoveredBy, ...groups].includes(selector),
  );
  return grouped.length > 0 ? grouped : connections.filter(({ name }) => matchesGlob(selector, name));
}
