// The settings by which a group's client chooses one target for a task.
import { SqlError, SqlState } from '../../errors.js';
import { matchesGlob } from '../../api/globs.js';
import type { TargetIndex } from '../../gateway/targets/selection.js';
import type { Target } from '../../gateway/targets/target.js';

export const REDUCE_ON = 'pgfan.reduce_on';
export const CATALOG_ON = 'pgfan.catalog_on';
export const TARGET_SETTINGS = [REDUCE_ON, CATALOG_ON];

/** `visible` has the targets of the client's user. To that user, one that it may not use does not exist. */
export function reduceTargetNamed(name: string, visible: TargetIndex): Target {
  const target = visible.find(name);
  if (target) return target;
  throw new SqlError(SqlState.invalidParameter, `${REDUCE_ON}: there is no target ${JSON.stringify(name)}`, {
    hint: "It takes the name of one target among this user's targets.",
  });
}

/** The group with the target that answers for the catalog first, so that the OIDs in every result are that target's. */
export function withCatalogTargetFirst(members: Target[], glob: string): Target[] {
  const chosen =
    members.find(({ name }) => name === glob) ?? members.find(({ name }) => matchesGlob(glob, name));
  if (chosen) return [chosen, ...members.filter((member) => member !== chosen)];
  throw new SqlError(
    SqlState.invalidParameter,
    `${CATALOG_ON}: ${JSON.stringify(glob)} is no target of this group`,
    {
      hint: "It takes the name of one of the group's targets, or * for the first.",
    },
  );
}
