// A request's selectors, `perTarget` and `settings` when they have too many entries for the main thread to take in one turn.
import { jsonText, type BindValue } from '../../values/params.js';
import type { QueryRequest } from '../request.js';
import type { TargetIndex } from '../targets/selection.js';
import { forEachInSlices } from '../targets/slices.js';
import { packStrings, stringAt, type PackedStrings } from './packed-strings.js';
import { settingsOfReduce, type TempPlace } from './settings.js';

/** A field with more entries is packed. Postgres selects at most 1,664 columns, so a session cannot save more settings. */
export const MAX_PLAIN_ENTRIES = 2000;

export type Override = NonNullable<QueryRequest['perTarget']>[string];
type Settings = NonNullable<QueryRequest['settings']>;

interface PackedOverrides {
  names: PackedStrings;
  /** For each name, the JSON of its `sql` and of its `params`. One that is not given is empty. */
  json: Uint8Array;
  ends: Uint32Array;
}

export interface PackedSettings {
  json: Uint8Array;
  count: number;
  /** They are to be applied as a reduce applies them. */
  ofReduce?: TempPlace;
}

/** A request in which packed fields stand in for the plain ones. */
export interface PackedRequest extends QueryRequest {
  packed?: { targets?: PackedStrings; exclude?: PackedStrings; perTarget?: PackedOverrides };
  /** With it, `settings` holds one spelling of each of the first names, for all that is not planning. */
  packedSettings?: PackedSettings;
}

/** The fields that choose a request's targets and give each its SQL. */
export interface TargetFields extends Pick<QueryRequest, 'targets' | 'exclude'> {
  overrides: ReadonlyMap<string, Override>;
}

const NO_OVERRIDES: TargetFields['overrides'] = new Map();

export function targetFieldsOf({ targets, exclude, perTarget }: QueryRequest): TargetFields {
  return { targets, exclude, overrides: perTarget ? new Map(Object.entries(perTarget)) : NO_OVERRIDES };
}

/** Takes the repeats out of the selectors, and packs the fields that are still long. */
export function packLongFields(whole: QueryRequest): PackedRequest {
  const request: PackedRequest = { ...whole };
  for (const field of ['targets', 'exclude'] as const) {
    const selectors = whole[field];
    if (!Array.isArray(selectors)) continue;
    const distinct = (request[field] = [...new Set(selectors)]);
    if (distinct.length <= MAX_PLAIN_ENTRIES) continue;
    (request.packed ??= {})[field] = packStrings(distinct);
    delete request[field];
  }
  const targets = Object.keys(whole.perTarget ?? {});
  if (targets.length > MAX_PLAIN_ENTRIES) {
    (request.packed ??= {}).perTarget = packOverrides(targets, whole.perTarget!);
    delete request.perTarget;
  }
  const names = Object.keys(whole.settings ?? {});
  if (names.length > MAX_PLAIN_ENTRIES) {
    request.packedSettings = packSettings(names, whole.settings!);
    request.settings = firstSettings(names, whole.settings!);
  }
  return request;
}

/**
 * Reads the packed fields in slices, and keeps only the entries that make a difference among the targets of `indexNow`.
 * The result holds until the event loop turns again.
 */
export async function unpackTargetFields(
  request: PackedRequest,
  indexNow: () => TargetIndex,
  owner: object = request,
): Promise<TargetFields> {
  const { perTarget, ...lists } = request.packed ?? {};
  for (let isFirst = true; ; isFirst = false) {
    const index = indexNow();
    const fields = targetFieldsOf(request);
    for (const field of ['targets', 'exclude'] as const) {
      const kept: string[] = [];
      if (!lists[field]) continue;
      await forEachThatMatters(lists[field], index, (name) => kept.push(name));
      fields[field] = kept;
    }
    if (perTarget) {
      const overrides = (fields.overrides = new Map<string, Override>());
      await forEachThatMatters(perTarget.names, index, (name, at) =>
        overrides.set(name, overrideAt(perTarget, at)),
      );
    }
    // A fleet that keeps changing must not keep the request here for ever.
    if (isFirst) await matchGlobsAhead({ ...fields, waves: request.waves }, index, owner);
    if (index === indexNow()) return fields;
  }
}

/** Makes the request's selections quick until the event loop turns again. Undefined if they are quick anyway. */
export function matchGlobsAhead(
  { targets, exclude, waves }: Pick<QueryRequest, 'targets' | 'exclude' | 'waves'>,
  index: TargetIndex,
  owner: object,
): Promise<void> | undefined {
  return index.matchAhead(
    [targets, exclude, waves?.flat().filter((item) => typeof item === 'string')],
    owner,
  );
}

/** Any one target's own SQL, if there is some. */
export function someOverrideSql({ perTarget, packed }: PackedRequest): Override['sql'] {
  for (const name in perTarget) if (perTarget[name]!.sql !== undefined) return perTarget[name]!.sql;
  const ends = packed?.perTarget?.ends ?? [];
  for (let at = 0; at < ends.length; at += 2)
    if (ends[at]! > (ends[at - 1] ?? 0)) return overrideAt(packed!.perTarget!, at / 2).sql;
  return undefined;
}

/** The request with all its settings in `settings`. Those that pgfan has put under them stay first. */
export function withAllSettings({ packedSettings, ...request }: PackedRequest): QueryRequest {
  if (!packedSettings) return request;
  const entries = JSON.parse(new TextDecoder().decode(packedSettings.json)) as string[];
  const given = Object.create(null) as Settings;
  for (let at = 0; at < entries.length; at += 2) given[entries[at]!] = entries[at + 1]!;
  const under = Object.entries(request.settings ?? {}).filter(([name]) => !(name in given));
  const own = packedSettings.ofReduce ? settingsOfReduce(given, packedSettings.ofReduce) : given;
  return { ...request, settings: under.length === 0 ? own : { ...Object.fromEntries(under), ...own } };
}

function forEachThatMatters(
  names: PackedStrings,
  index: TargetIndex,
  visit: (name: string, at: number) => void,
): Promise<void> {
  const matters = index.newNameFilter();
  return forEachInSlices(names.ends.keys(), (at) => {
    const name = stringAt(names, at);
    if (matters(name)) visit(name, at);
  });
}

function packOverrides(names: string[], perTarget: Record<string, Override>): PackedOverrides {
  const textOf = (value: unknown): string => (value === undefined ? '' : jsonText(value as BindValue));
  const texts = names.flatMap((name) => [textOf(perTarget[name]!.sql), textOf(perTarget[name]!.params)]);
  let end = 0;
  const ends = Uint32Array.from(texts, (text) => (end += Buffer.byteLength(text)));
  return { names: packStrings(names), json: new TextEncoder().encode(texts.join('')), ends };
}

function overrideAt({ json, ends }: PackedOverrides, index: number): Override {
  const [start, middle, end] = [ends[2 * index - 1] ?? 0, ends[2 * index]!, ends[2 * index + 1]!];
  const override: Override = {};
  if (middle > start) override.sql = json.subarray(start, middle);
  if (end > middle) override.params = end - middle === '[]'.length ? [] : json.subarray(middle, end);
  return override;
}

function packSettings(names: string[], settings: Settings): PackedSettings {
  const entries = names.flatMap((name) => [name, String(settings[name])]);
  return { json: new TextEncoder().encode(JSON.stringify(entries)), count: names.length };
}

/** The server's own settings come before custom ones, and the last spelling of a name holds. */
function firstSettings(names: string[], settings: Settings): Settings {
  const spellings = new Map<string, string>();
  for (const isCustom of [false, true]) {
    for (const name of names) {
      if (name.includes('.') !== isCustom) continue;
      const key = name.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
      if (spellings.size < MAX_PLAIN_ENTRIES || spellings.has(key)) spellings.set(key, name);
    }
  }
  return Object.fromEntries([...spellings.values()].map((name) => [name, settings[name]!]));
}
