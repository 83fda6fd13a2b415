// The JSON and NDJSON views pass on the service's own text and never a parsed number, so that no digit is lost.
import type { Completion, ResultEvent } from '../../client/types.js';
import { safeJson } from '../terminal/safe-text.js';
import type { Terminal } from '../terminal/terminal.js';
import type { RawStreamEvent, ResultView } from './view.js';

/** Prints the stream's events as they arrive. */
export class NdjsonView implements ResultView {
  private readonly rows = new Map<string, number>();

  constructor(
    private readonly terminal: Terminal,
    private readonly progress: boolean = false,
  ) {}

  accept(event: RawStreamEvent): void {
    if (!this.progress && (event.type === 'running' || event.type === 'complete')) return;
    if (event.type === 'row') this.rows.set(event.target, this.rowsPrinted(event.target) + 1);
    this.terminal.write(`${safeJson(event.raw!)}\n`);
  }

  finish(): void {}

  rowsPrinted(target: string): number {
    return this.rows.get(target) ?? 0;
  }
}

interface StatementJson {
  columns: string;
  rows: string[];
}

/** One target's part of the answer, as JSON text. */
interface TargetJson {
  current: StatementJson | undefined;
  completed: (StatementJson & { completion: Completion })[];
  notices: string[];
  result: ResultEvent | undefined;
}

const MAX_HELD_CHARACTERS = 256 * 1024 * 1024;
/** The estimated memory of a row or a notice, beyond its text. */
const ITEM_OVERHEAD = 64;
const NO_ROWS: StatementJson = { columns: '[]', rows: [] };

/** The answer of POST /v1/query, put together from events so that notices, progress and Ctrl-C still work. */
export class JsonView implements ResultView {
  missingOutput: string | undefined;
  private id: string | undefined;
  private readonly targets = new Map<string, TargetJson>();
  private extras = '';
  private end: string | undefined;
  private heldCharacters = 0;

  constructor(
    private readonly terminal: Terminal,
    private readonly maxHeldCharacters: number = MAX_HELD_CHARACTERS,
  ) {}

  accept(event: RawStreamEvent): void {
    const raw = event.raw!;
    if (event.type === 'start') {
      this.id = event.id;
      for (const target of event.targets)
        this.targets.set(target, { current: undefined, completed: [], notices: [], result: undefined });
    } else if (event.type === 'end') {
      this.end = `"status":"${event.status}","durationMs":${event.durationMs}`;
      if (event.atomic) this.extras += `,"atomic":${JSON.stringify(event.atomic)}`;
    } else if (event.type === 'reduced') {
      this.extras += `,"reduced":{${raw.slice('{"type":"reduced",'.length)}`;
    } else if (event.type === 'groups') {
      this.extras += `,"groups":${JSON.stringify(event.groups)}`;
    } else if (this.hasRoomFor(raw)) {
      const targetJson = this.targets.get(event.target);
      if (targetJson) add(targetJson, event);
    }
  }

  async finish(): Promise<void> {
    if (this.end !== undefined && !this.missingOutput) await this.terminal.print(this.lines());
  }

  rowsPrinted(): number {
    return 0;
  }

  /**
   * Past the limit the output is given up but the SQL runs on, since canceling a rollout halfway would do more
   * harm.
   */
  private hasRoomFor(raw: string): boolean {
    this.heldCharacters += raw.length + ITEM_OVERHEAD;
    if (this.heldCharacters <= this.maxHeldCharacters) return true;
    this.missingOutput =
      'Nothing was printed: the answer is too large for --format json, which holds it all in memory. Use --format ndjson, which streams.';
    this.targets.clear();
    return false;
  }

  /** Yields the answer with one target on each line. */
  private *lines(): Generator<string> {
    yield `{"id":${JSON.stringify(this.id)},${this.end},"results":[`;
    let left = this.targets.size;
    for (const targetJson of this.targets.values())
      yield safeJson(resultJson(targetJson)) + (--left > 0 ? ',' : '');
    yield safeJson(`]${this.extras}}`);
  }
}

function add(targetJson: TargetJson, event: RawStreamEvent & { target: string }): void {
  const afterTarget = event.raw!.slice(
    `{"type":"${event.type}","target":${JSON.stringify(event.target)},`.length,
  );
  if (event.type === 'columns') targetJson.current = { columns: JSON.stringify(event.columns), rows: [] };
  else if (event.type === 'row') targetJson.current!.rows.push(afterTarget.slice('"row":'.length, -1));
  else if (event.type === 'notice') targetJson.notices.push(`{${afterTarget}`);
  else if (event.type === 'result') targetJson.result = event;
  else if (event.type === 'complete') {
    const { command, rowCount, truncated } = event;
    targetJson.completed.push({
      ...(targetJson.current ?? NO_ROWS),
      completion: { command, rowCount, truncated },
    });
    targetJson.current = undefined;
  }
}

function resultJson({ completed, notices, result }: TargetJson): string {
  const statements = result!.status === 'ok' && !result!.alreadyApplied ? completed : [];
  const opening = (fields: object, { columns, rows }: StatementJson): string =>
    `${JSON.stringify(fields).slice(0, -1)},"columns":${columns},"rows":[${rows.join(',')}]`;
  const earlier = statements.slice(0, -1).map((statement) => `${opening(statement.completion, statement)}}`);
  return (
    opening({ ...result, type: undefined, earlier: undefined }, statements.at(-1) ?? NO_ROWS) +
    (earlier.length > 0 ? `,"earlier":[${earlier.join(',')}]` : '') +
    `,"notices":[${notices.join(',')}]}`
  );
}
