import { SetupError } from '../errors.js';
import type { Path, Source } from './source.js';

/** A key in the source, or the name of a variable, flag or argument. */
export type Place = Path | string;

interface Problem {
  line: number;
  text: string;
}

const MOST_SHOWN = 50;
const AFTER_THE_FILE = Number.MAX_SAFE_INTEGER;

/** Gathers everything that is wrong, so that one run shows it all. A cause never quotes a value. */
export class Problems {
  private readonly byPlace = new Map<string, Problem>();

  constructor(private readonly file: Source['file']) {}

  /** Keeps only the first cause at a place, and none below it: the others follow from that one. */
  add(place: Place, cause: string): void {
    const enclosing =
      typeof place === 'string' ? [place] : place.map((_, index) => place.slice(0, index + 1));
    if (enclosing.some((outer) => this.byPlace.has(JSON.stringify(outer)))) return;
    const line = typeof place === 'string' ? undefined : this.file?.lineOf(place);
    const text = [this.describe(place), cause].filter(Boolean).join(': ');
    this.byPlace.set(JSON.stringify(place), { line: line ?? AFTER_THE_FILE, text });
  }

  describe(place: Place): string {
    if (typeof place === 'string') return place;
    const position = this.file && `${this.file.name}:${this.file.lineOf(place)}`;
    return [position, showPath(place)].filter(Boolean).join(': ');
  }

  throwIfAny(): void {
    if (this.byPlace.size > 0) throw setupErrorOf([...this.byPlace.values()]);
  }
}

export function setupErrorOf(problems: Problem[]): SetupError {
  const lines = problems.toSorted((a, b) => a.line - b.line).map(({ text }) => text);
  const hidden = lines.splice(MOST_SHOWN).length;
  if (hidden > 0) lines.push(`and ${hidden} more`);
  return new SetupError(lines.join('\n'));
}

/** A key that does not look like one may be a stray DSN, so it is not shown. */
function showPath(path: Path): string {
  const steps = path.map((step) => {
    if (typeof step === 'number') return `[${step}]`;
    return /^[\w.$-]{1,40}$/.test(step) ? `.${step}` : '.(not shown)';
  });
  return steps.join('').replace(/^\./, '');
}
