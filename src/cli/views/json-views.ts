// Both pass on the service's own text, and never a parsed number, so that no digit is lost.
import type { Completion, ResultEvent } from '../../client/types.js';
import { safeJson } from '../terminal/safe-text.js';
import type { Terminal } from '../terminal/terminal.js';
import type { Event, View } from './view.js';

/** The events of docs/api.md, as they come. */
export class NdjsonView implements View {
  private readonly rows = new Map<string, number>();

  constructor(private readonly terminal: Terminal) {}

  accept(event: Event): void {
    if (event.type === 'running' || event.type === 'complete') return;
    if (event.type === 'row') this.rows.set(event.target, this.rowsPrinted(event.target) + 1);
    this.terminal.write(`${safeJson(event.raw!)}\n`);
  }

  finish(): void {}

  rowsPrinted(target: string): number {
    return this.rows.get(target) ?? 0;
  }
}

interface Statement {
  columns: string;
  rows: string[];
}

/** One target's part of the answer, as JSON text. */
interface Part {
  current: Statement | undefined;
  completed: (Statement & { completion: Completion })[];
  notices: string[];
  result: ResultEvent | undefined;
}

const MAX_HELD_CHARACTERS = 256 * 1024 * 1024;
/** What holding a row or a notice costs beside its text. */
const ITEM_OVERHEAD = 64;
const NO_ROWS: Statement = { columns: '[]', rows: [] };

/** The answer of POST /v1/query, put together from events so that notices, progress and Ctrl-C still work. */
export class JsonView implements View {
  shortfall: string | undefined;
  private id: string | undefined;
  private readonly parts = new Map<string, Part>();
  private extras = '';
  private end: string | undefined;
  private heldCharacters = 0;

  constructor(
    private readonly terminal: Terminal,
    private readonly maxHeldCharacters: number = MAX_HELD_CHARACTERS,
  ) {}

  accept(event: Event): void {
    const raw = event.raw!;
    if (event.type === 'start') {
      this.id = event.id;
      for (const target of event.targets)
        this.parts.set(target, { current: undefined, completed: [], notices: [], result: undefined });
    } else if (event.type === 'end') {
      this.end = `"status":"${event.status}","durationMs":${event.durationMs}`;
    } else if (event.type === 'reduced') {
      this.extras += `,"reduced":{${raw.slice('{"type":"reduced",'.length)}`;
    } else if (event.type === 'groups') {
      this.extras += `,"groups":${JSON.stringify(event.groups)}`;
    } else if (this.hasRoomFor(raw)) {
      const part = this.parts.get(event.target);
      if (part) add(part, event);
    }
  }

  async finish(): Promise<void> {
    if (this.end !== undefined && !this.shortfall) await this.terminal.print(this.lines());
  }

  rowsPrinted(): number {
    return 0;
  }

  /** The SQL runs on to its end: to cancel a rollout halfway for the sake of its output would do more harm. */
  private hasRoomFor(raw: string): boolean {
    this.heldCharacters += raw.length + ITEM_OVERHEAD;
    if (this.heldCharacters <= this.maxHeldCharacters) return true;
    this.shortfall =
      'Nothing was printed: the answer is too large for --format json, which holds it all in memory. Use --format ndjson, which streams.';
    this.parts.clear();
    return false;
  }

  /** One target a line. */
  private *lines(): Generator<string> {
    yield `{"id":${JSON.stringify(this.id)},${this.end},"results":[`;
    let left = this.parts.size;
    for (const part of this.parts.values()) yield safeJson(resultJson(part)) + (--left > 0 ? ',' : '');
    yield safeJson(`]${this.extras}}`);
  }
}

function add(part: Part, event: Event & { target: string }): void {
  const afterTarget = event.raw!.slice(
    `{"type":"${event.type}","target":${JSON.stringify(event.target)},`.length,
  );
  if (event.type === 'columns') part.current = { columns: JSON.stringify(event.columns), rows: [] };
  else if (event.type === 'row') part.current!.rows.push(afterTarget.slice('"row":'.length, -1));
  else if (event.type === 'notice') part.notices.push(`{${afterTarget}`);
  else if (event.type === 'result') part.result = event;
  else if (event.type === 'complete') {
    const { command, rowCount, truncated } = event;
    part.completed.push({ ...(part.current ?? NO_ROWS), completion: { command, rowCount, truncated } });
    part.current = undefined;
  }
}

function resultJson({ completed, notices, result }: Part): string {
  const statements = result!.status === 'ok' && !result!.alreadyApplied ? completed : [];
  const opening = (fields: object, { columns, rows }: Statement): string =>
    `${JSON.stringify(fields).slice(0, -1)},"columns":${columns},"rows":[${rows.join(',')}]`;
  const earlier = statements.slice(0, -1).map((statement) => `${opening(statement.completion, statement)}}`);
  return (
    opening({ ...result, type: undefined, earlier: undefined }, statements.at(-1) ?? NO_ROWS) +
    (earlier.length > 0 ? `,"earlier":[${earlier.join(',')}]` : '') +
    `,"notices":[${notices.join(',')}]}`
  );
}
