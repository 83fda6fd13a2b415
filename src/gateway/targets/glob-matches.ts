// Which of a fixed list of names a glob matches.
import { newAcquireContext } from '../../pool/acquire-context.js';
import { Semaphore } from '../../pool/semaphore.js';
import { matchesGlob } from '../../api/globs.js';
import { forEachInSlices } from './slices.js';

/** One bit for each place in the list, 32 to a word. */
export type Places = Int32Array;

/** This many tests of a name against a glob are quick enough for one turn of the event loop. */
const TESTS_AT_ONCE = 50_000;

/** One request matches ahead at a time, which bounds the memory of the matches and the length of a turn. */
const turn = new Semaphore(1);

export class GlobMatches {
  /** The result of the latest `matchAhead`. */
  private ahead = new Map<string, Places>();

  constructor(private readonly names: readonly string[]) {}

  none(): Places {
    return new Int32Array(Math.ceil(this.names.length / 32));
  }

  /** The caller may change the result. */
  of(glob: string): Places {
    return this.ahead.get(glob)?.slice() ?? this.none().map((_, word) => this.match(glob, word));
  }

  /** Matches in slices, so that `of` is quick until the event loop turns again. Undefined if it is quick anyway. */
  matchAhead(globs: readonly string[], owner: object): Promise<void> | undefined {
    const tests = globs.filter((glob) => !this.ahead.has(glob)).length * this.names.length;
    return tests > TESTS_AT_ONCE ? this.matchInSlices(globs, owner) : undefined;
  }

  private async matchInSlices(globs: readonly string[], owner: object): Promise<void> {
    const release = await turn.acquire(newAcquireContext(owner));
    try {
      const found = new Map(globs.map((glob) => [glob, this.none()]));
      await forEachInSlices(this.none().keys(), (word) => {
        for (const [glob, places] of found)
          places[word] = this.ahead.get(glob)?.[word] ?? this.match(glob, word);
      });
      this.ahead = found;
    } finally {
      // The next request must not replace the matches before this one has used them.
      setImmediate(release);
    }
  }

  private match(glob: string, word: number): number {
    const { names } = this;
    let bits = 0;
    for (let place = word * 32; place < Math.min(names.length, (word + 1) * 32); place++)
      if (matchesGlob(glob, names[place]!)) bits |= 1 << (place % 32);
    return bits;
  }
}

export function setPlace(places: Places, place: number, isSet: boolean): void {
  if (isSet) places[place >> 5]! |= 1 << (place % 32);
  else places[place >> 5]! &= ~(1 << (place % 32));
}

/** Adds `places` to `seen`, and visits in order those that it lacked. */
export function forEachNewPlace(places: Places, seen: Places, visit: (place: number) => void): void {
  places.forEach((bits, word) => {
    for (let place = word * 32, fresh = bits & ~seen[word]!; fresh !== 0; place++, fresh >>>= 1)
      if (fresh & 1) visit(place);
    seen[word]! |= bits;
  });
}
