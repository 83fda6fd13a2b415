// Reads the targets' catalogs through the public API, and keeps the failures.
import { PgfanError } from '../../client/error.js';
import type { Client, QueryRequest, StreamEvent, TargetError, TargetOutcome } from '../../client/types.js';
import { catalogSql, type ObjectRow, type Scope, type SummaryRow } from './catalog-sql.js';
import { quoted } from './snapshot.js';

export interface DriftOptions {
  target?: string[];
  exclude?: string[];
  schema?: string[];
  columnOrder?: boolean;
  concurrency?: number;
  timeout?: number;
  targetTimeout?: number;
}

/** Follows one fan-out for digests, to show its progress. */
export interface SurveyWatcher {
  accept(event: StreamEvent): void;
  close(): void;
}

/** A target whose digest was read, and the scope that gave it. */
export interface SurveyedTarget extends SummaryRow {
  name: string;
  scope: Scope;
}

export interface TargetObjects {
  rows: ObjectRow[];
  characters: number;
}

interface CatalogRow {
  summary?: string | null;
  object?: string | null;
}

/** The most text that one target's definitions may have. */
const MAX_CHARACTERS = 256 * 1024 * 1024;

export class CatalogReader {
  /** Every selected target, in the service's order. */
  targets: string[] = [];
  readonly failures = new Map<string, TargetOutcome>();
  private readonly outcomes = new Map<string, TargetOutcome>();
  private readonly deadline: number | undefined;

  constructor(
    private readonly client: Pick<Client, 'stream' | 'connections'>,
    private readonly options: DriftOptions,
    private readonly signal: AbortSignal,
    private readonly watch?: () => SurveyWatcher,
  ) {
    this.deadline = options.timeout && performance.now() + options.timeout;
  }

  /** Reads every target's digest. Throws if the request is refused. */
  async survey(): Promise<SurveyedTarget[]> {
    const { target: targets = '*', exclude, schema: schemas, columnOrder = false } = this.options;
    const scope: Scope = { tenant: schemas ? 'never' : 'unlessPublic', schemas, columnOrder };
    const surveyed = await this.summaries({ targets, exclude }, scope);
    this.targets = [...this.outcomes.keys()];

    const tenants = await this.overlookedTenants([...surveyed.values()]);
    if (tenants.length > 0) {
      const again = await this.summaries({ targets: tenants }, { ...scope, tenant: 'always' });
      for (const [name, target] of again) surveyed.set(name, target);
    }
    for (const { name, isTenant, home, found } of surveyed.values())
      if (isTenant && found.length === 0 && !this.failures.has(name))
        this.fail(name, { code: '3F000', message: `schema ${quoted(home)} does not exist` });
    return this.targets.flatMap((name) => (this.failures.has(name) ? [] : surveyed.get(name)!));
  }

  /** Returns undefined if the target fails, or no longer has the digest that it was grouped by. */
  async objects({ name, scope, digest }: SurveyedTarget): Promise<TargetObjects | undefined> {
    const objects: TargetObjects = { rows: [], characters: 0 };
    let current: string | undefined;
    try {
      for await (const [, { summary, object }] of this.rows({
        targets: [name],
        sql: catalogSql(scope, 'objects'),
      })) {
        if (summary) current = (JSON.parse(summary) as SummaryRow).digest;
        if (!object) continue;
        objects.rows.push(JSON.parse(object) as ObjectRow);
        if ((objects.characters += object.length) <= MAX_CHARACTERS) continue;
        this.fail(name, {
          code: '54000',
          message: 'its definitions pass 256MB; compare a part with --schema',
        });
        break;
      }
    } catch (error) {
      // Discovery or an admin may have removed the target since its digest was read.
      if (!(error instanceof PgfanError) || error.status !== 404) throw error;
      this.fail(name, { code: '55000', message: error.detail });
    }
    if (!this.failures.has(name) && current !== digest)
      this.fail(name, { code: '40001', message: 'its schema changed during the comparison; run it again' });
    return this.failures.has(name) ? undefined : objects;
  }

  /**
   * The targets that were read as databases, but are tenants. SQL cannot tell a schema target from a DSN's search_path.
   * The first is always a tenant. The second is none with --schema, and `public` is one only beside other tenants.
   */
  private async overlookedTenants(surveyed: SurveyedTarget[]): Promise<string[]> {
    const candidates = surveyed.filter(({ pathSchema, isTenant }) => pathSchema !== null && !isTenant);
    const names = candidates.map(({ name }) => name);
    if (names.length === 0 || surveyed.some(({ isTenant }) => isTenant)) return names;
    const { connections } = await this.client.connections.list({ signal: this.signal });
    const schemaTargets = new Set(
      connections.filter(({ schema }) => schema !== undefined).map(({ name }) => name),
    );
    return names.filter((name) => schemaTargets.has(name));
  }

  private async summaries(selection: QueryRequest, scope: Scope): Promise<Map<string, SurveyedTarget>> {
    const surveyed = new Map<string, SurveyedTarget>();
    const watcher = this.watch?.();
    try {
      for await (const [name, { summary }] of this.rows(
        { ...selection, sql: catalogSql(scope, 'summary') },
        watcher,
      ))
        if (summary) surveyed.set(name, { ...(JSON.parse(summary) as SummaryRow), name, scope });
    } finally {
      watcher?.close();
    }
    return surveyed;
  }

  private async *rows(
    request: QueryRequest,
    watcher?: SurveyWatcher,
  ): AsyncGenerator<[target: string, row: CatalogRow]> {
    const { deadline, options, signal } = this;
    const events = this.client.stream<CatalogRow>(
      {
        ...request,
        readOnly: true,
        label: 'pgfan drift',
        concurrency: options.concurrency,
        timeoutMs: deadline && Math.max(1, Math.ceil(deadline - performance.now())),
        targetTimeoutMs: options.targetTimeout,
        progress: true,
        values: 'text',
        rowFormat: 'object',
        notices: { client: 'off' },
      },
      { signal },
    );
    let targets: string[] = [];
    const outcomes = new Map<string, TargetOutcome>();
    for await (const event of events) {
      if (event.type === 'row') yield [event.target, event.row];
      else watcher?.accept(event as StreamEvent);
      if (event.type === 'start') targets = event.targets;
      else if (event.type === 'result') outcomes.set(event.target, event);
    }
    for (const target of targets) {
      const outcome = outcomes.get(target)!;
      this.outcomes.set(target, outcome);
      if (outcome.status !== 'ok') this.failures.set(target, outcome);
      else if (outcome.truncated)
        this.fail(target, { code: '54000', message: 'a limit cut its catalog short' });
    }
  }

  private fail(target: string, error: TargetError): void {
    this.failures.set(target, { ...this.outcomes.get(target)!, status: 'error', safeToRetry: true, error });
  }
}
