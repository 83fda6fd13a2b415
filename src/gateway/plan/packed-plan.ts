// A large plan in three flat arrays, which pass between threads uncopied and hold no object for a statement or a round.
import { UNKNOWN_PLACEHOLDER, type BackendEffects } from '../../sql/backend-effects.js';
import { ByteWriter } from '../../values/byte-writer.js';
import { jsonText, type BindValue } from '../../values/params.js';
import {
  encodeRound,
  lengthOf,
  type EncodedPlan,
  type EncodedRound,
  type RoundFacts,
  type StepFacts,
} from './encoded-plan.js';
import type { Plan, PlanFacts } from './plan.js';

export interface PackedPlan {
  facts: PlanFacts;
  /** For each round: its header as JSON, its messages, and the Parse, the rest and the parameters of an unbound statement. */
  bytes: Uint8Array<ArrayBuffer>;
  /** For each round: where its header ends, where its bytes end, and where its steps end. */
  ends: Uint32Array<ArrayBuffer>;
  /** For each step: its flags, its index or -1, and its offset. */
  steps: Int32Array<ArrayBuffer>;
}

interface RoundHeader extends Omit<RoundFacts, 'effects'> {
  effects?: PackedEffects[];
  /** The lengths are those of the messages, the Parse and the rest. */
  unbound?: { index?: number; needsTypes: boolean; lengths: number[] };
}

type PackedEffects = Omit<BackendEffects, 'placeholders' | 'placeholdersSetFirst'> & {
  placeholders: string[];
};

const CONTROLS = [undefined, 'begin', 'commit', 'rollback', 'savepoint', 'mode'] as const;

/** Each backend goes through a round's effects, so names past this many give way to one that stands for any. */
const MAX_NAMES = 1000;

/** Parameters of this size are bound once for all targets. Smaller ones are not worth an object that is kept. */
export const SHARED_PARAMS_BYTES = 1024;

/** A longer part is not copied until the plan's size is known. */
const COPIED_BYTES = 16 * 1024;

/** Throws a SqlError for a parameter that cannot be sent. */
export function packPlan({ rounds, dialect, ...facts }: Plan): PackedPlan {
  const ends = new Uint32Array(3 * rounds.length);
  const steps = new Int32Array(3 * rounds.reduce((count, round) => count + round.steps.length, 0));
  const out = new ByteWriter();
  const chunks: Uint8Array[] = [];
  let chunkBytes = 0;
  const write = (part: Uint8Array): void => {
    if (part.length < COPIED_BYTES) return out.copy(part as Buffer);
    chunkBytes += out.length + part.length;
    for (const chunk of [...out.take(), part]) chunks.push(chunk);
  };
  let stepsEnd = 0;
  rounds.forEach((round, place) => {
    for (const { own, control, index = -1, offset } of round.steps) {
      steps[stepsEnd++] = 2 * CONTROLS.indexOf(control) + Number(own);
      steps[stepsEnd++] = index;
      steps[stepsEnd++] = offset;
    }
    const encoded = encodeRound(round, dialect, place);
    const { messages, unbound } = encoded;
    out.text(JSON.stringify(headerOf(encoded)));
    const headerEnd = chunkBytes + out.length;
    for (const part of unbound ? [...messages, unbound.parse, ...unbound.rest] : messages) write(part);
    if (unbound?.params) out.text(jsonText(unbound.params as BindValue[]));
    ends.set([headerEnd, chunkBytes + out.length, stepsEnd], 3 * place);
  });
  const bytes = new Uint8Array(chunkBytes + out.length);
  let at = 0;
  for (const chunk of chunks.concat(out.take())) {
    bytes.set(chunk, at);
    at += chunk.length;
  }
  return { facts, bytes, ends, steps };
}

function headerOf(round: EncodedRound): RoundHeader {
  const { messages, unbound, effects } = round;
  const lengths = unbound && [lengthOf(messages), unbound.parse.length, lengthOf(unbound.rest)];
  const header = {
    ...round,
    steps: undefined,
    messages: undefined,
    effects: effects?.map(packEffects),
    unbound: unbound && { index: unbound.index, needsTypes: unbound.needsTypes, lengths: lengths! },
  };
  return header;
}

function packEffects(effects: BackendEffects): PackedEffects {
  const placeholders = [...effects.placeholders];
  if (placeholders.length > MAX_NAMES) placeholders.splice(MAX_NAMES, Infinity, UNKNOWN_PLACEHOLDER);
  const commands = new Map<string, BackendEffects['commands'][number]>();
  for (const written of effects.commands) {
    const { kind, tag, commitsInside } = written;
    const command = commands.size < MAX_NAMES ? written : { kind, tag, commitsInside };
    const key = JSON.stringify(command);
    commands.delete(key);
    commands.set(key, command);
  }
  const packed = {
    ...effects,
    placeholders,
    placeholdersSetFirst: undefined,
    commands: [...commands.values()],
  };
  return packed;
}

/** Each round becomes an object only while a target sends it. */
export function unpackPlan({ facts, bytes, ends, steps }: PackedPlan): EncodedPlan {
  const buffer = Buffer.from(bytes.buffer);
  /** A Bind is cached by the identity of its parameters, so all targets must get the same view of them. */
  const sharedParams = new Map<number, Uint8Array>();

  const roundAt = (place: number): EncodedRound => {
    const [headerEnd = 0, end = 0, stepsEnd = 0] = ends.subarray(3 * place, 3 * place + 3);
    const header = JSON.parse(buffer.toString('utf8', ends[3 * place - 2] ?? 0, headerEnd)) as RoundHeader;
    const round: EncodedRound = {
      ...header,
      effects: header.effects?.map(unpackEffects),
      steps: new PackedSteps(steps.subarray(ends[3 * place - 1] ?? 0, stepsEnd)),
      messages: [buffer.subarray(headerEnd, end)],
      unbound: undefined,
    };
    if (!header.unbound) return round;

    const { index, needsTypes, lengths } = header.unbound;
    let at = headerEnd;
    const [messages, parse, rest] = lengths.map((length) => buffer.subarray(at, (at += length)));
    const params = at === end ? undefined : (sharedParams.get(place) ?? buffer.subarray(at, end));
    if (params && params.length >= SHARED_PARAMS_BYTES) sharedParams.set(place, params);
    return {
      ...round,
      messages: [messages!],
      unbound: { index, needsTypes, params, parse: parse!, rest: [rest!] },
    };
  };

  const rounds = {
    *[Symbol.iterator](): Generator<EncodedRound> {
      for (let place = 0; place < ends.length / 3; place++) yield roundAt(place);
    },
  };
  return { ...facts, rounds, bytes: bytes.byteLength + ends.byteLength + steps.byteLength };
}

/** Only the choice of a backend reads `placeholdersSetFirst`, and it scans the SQL for itself. */
function unpackEffects(effects: PackedEffects): BackendEffects {
  return { ...effects, placeholders: new Set(effects.placeholders), placeholdersSetFirst: new Set() };
}

class PackedSteps {
  constructor(private readonly numbers: Int32Array) {}

  get length(): number {
    return this.numbers.length / 3;
  }

  at(place: number): StepFacts | undefined {
    const { numbers } = this;
    const first = 3 * (place < 0 ? place + this.length : place);
    const flags = numbers[first];
    if (flags === undefined) return undefined;
    const index = numbers[first + 1]!;
    return {
      own: flags % 2 === 1,
      control: CONTROLS[flags >> 1],
      index: index < 0 ? undefined : index,
      offset: numbers[first + 2]!,
    };
  }
}
