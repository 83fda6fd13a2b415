// Compares the targets in what their columns' names and types do not show: how their own types are defined, and how text sorts.
import { SqlError, SqlState } from '../../errors.js';
import { EACH, type EachStatement } from '../../sql/each-statement.js';
import { maySortBy } from '../../sql/sort-keys.js';
import type { PgType } from '../../values/types.js';
import { listMissingRows, type MissingRows } from '../output/missing-rows.js';
import { probeDefinitions, type CteProbe, type ProbedTarget } from './each-probe.js';
import { hasLabelsOrFields, holdsEnum, type TypeDefinitions } from './each-types.js';

const PROBES_AT_ONCE = 16;

/** By the sample's OIDs, how the targets define the types of the columns, and how the sample defines `paramTypes`. */
export async function gatherDefinitions(
  sample: ProbedTarget,
  others: ProbedTarget[],
  paramTypes: PgType[],
): Promise<TypeDefinitions> {
  const types = sample.columns.map(({ type }) => type);
  const ofSample = await probeDefinitions(sample, [...types, ...paramTypes]);
  const gathered: TypeDefinitions = new Map(
    Array.from(ofSample, ([oid, definition]) => [oid, new Map([[definition, [sample.name]]])]),
  );
  const places = types.flatMap(({ oid }, at) => (hasLabelsOrFields(ofSample.get(oid) ?? null) ? [at] : []));
  if (places.length === 0) return gathered;
  await probeAll(
    others,
    (target) =>
      probeDefinitions(
        target,
        places.map((at) => target.columns[at]!.type),
      ),
    ({ name, columns }, byOid) => {
      for (const at of places) {
        const byDefinition = gathered.get(types[at]!.oid)!;
        const definition = byOid.get(columns[at]!.type.oid) ?? null;
        const names = byDefinition.get(definition) ?? [];
        if (names.at(-1) !== name) names.push(name);
        byDefinition.set(definition, names);
      }
    },
  );
  return gathered;
}

/**
 * Rejects if the CTE may choose rows by the order of text that the outer query may sort again, and the targets sort that text
 * in different ways. The first three of each target would then not hold the first three of all.
 */
export async function refuseMixedSorting(
  { cteSortKeys, outerSortKeys }: EachStatement,
  [sample, ...others]: ProbedTarget[],
  locales: CteProbe['locales'],
  probe: (target: ProbedTarget) => Promise<CteProbe>,
): Promise<void> {
  const { columns } = sample!;
  const bothSort = (among: number[]): boolean =>
    maySortBy(cteSortKeys, columns, among) && maySortBy(outerSortKeys, columns, among);
  const texts = columns.flatMap((column, at) => (locales[at] && !holdsEnum(column.type) ? [at] : []));
  if (!bothSort(texts)) return;

  const differing = new Set<number>();
  const faults: MissingRows[] = [];
  await probeAll(others, probe, ({ name }, theirs) => {
    const places = texts.filter((at) => theirs.locales[at] !== locales[at]);
    for (const at of places) differing.add(at);
    const [at] = places;
    if (at === undefined) return;
    const cause = `"${columns[at]!.name}" sorts by "${theirs.locales[at]}", but by "${locales[at]}" on ${sample!.name}`;
    faults.push({ target: name, cause });
  });
  if (!bothSort([...differing])) return;
  throw new SqlError(
    SqlState.datatypeMismatch,
    `reduce was refused, since ${EACH} may choose its rows by text that the targets sort differently: ${listMissingRows(faults)}`,
    {
      hint: `Give the text columns one collation inside ${EACH}, as in: name COLLATE "C" AS name, or min(name COLLATE "C").`,
    },
  );
}

/** `take` gets the answers in the order of the targets. */
async function probeAll<Answer>(
  targets: ProbedTarget[],
  probe: (target: ProbedTarget) => Promise<Answer>,
  take: (target: ProbedTarget, answer: Answer) => void,
): Promise<void> {
  for (let from = 0; from < targets.length; from += PROBES_AT_ONCE) {
    const batch = targets.slice(from, from + PROBES_AT_ONCE);
    (await Promise.allSettled(batch.map(probe))).forEach((result, at) => {
      if (result.status === 'rejected') throw result.reason;
      take(batch[at]!, result.value);
    });
  }
}
