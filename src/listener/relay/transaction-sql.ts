// The SQL of one transaction, kept until its end to find the routines that it may have run. Most SQL is never tokenized.
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { DDL, mayCall, objectUsesOf, type ObjectUse } from '../../sql/object-uses.js';
import type { RoutineSets } from '../../sql/routine-sets.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import type { CallGraph } from './call-graph.js';
import { CatalogReader } from './read-catalog.js';
import type { RoutineCatalog } from './routine-catalog.js';

/** Past this much text, only its uses are kept, and only if they may matter. */
const MAX_CHARACTERS = 256 * 1024;

/** Past this many uses, the transaction counts as having used everything. */
const MAX_USES = 20_000;

export class TransactionSql {
  private texts: string[] = [];
  private characters = 0;
  private uses: Set<ObjectUse> | undefined;
  /** A routine may be replaced or dropped after it has run. */
  private readonly graphAtStart: CallGraph;

  constructor(
    private readonly catalog: RoutineCatalog,
    private readonly options: ScanOptions,
  ) {
    this.graphAtStart = catalog.graph;
  }

  add(sql: string): void {
    if (sql === this.texts.at(-1)) return;
    this.texts.push(sql);
    if ((this.characters += sql.length) <= MAX_CHARACTERS) return;
    if (this.catalog.isOutdated || this.mayMatter()) this.scan();
    else this.dropTexts();
  }

  /** Call it when the transaction has ended. Returns undefined if there is no need for `routineSets`, as is usual. */
  end(): this | undefined {
    const { catalog } = this;
    const { graph } = catalog;
    const isChanging = catalog.isDue || graph !== this.graphAtStart;
    if (this.mayMatter()) this.scan();
    if (!this.uses) return isChanging ? this : undefined;
    // All clients wait for an outdated graph, so DDL such as ADD COLUMN is left to the periodic check.
    if (this.isOverfull || (this.uses.has(DDL) && (catalog.isOutdated || graph.mayGainSetter(this.uses))))
      catalog.invalidate();
    const matters = (use: ObjectUse): boolean => graph.setters.has(use) || catalog.needsCheck(use);
    return isChanging || catalog.isDue || [...this.uses].some(matters) ? this : undefined;
  }

  /** What the transaction's routines may have set. Resolves to undefined if the server would not say. */
  async routineSets(pooled: PooledBackend, timeoutMs: number): Promise<RoutineSets[] | undefined> {
    const { catalog } = this;
    const uses = [...this.scan()];
    if (!(await catalog.update(new CatalogReader(pooled, timeoutMs), uses))) return undefined;
    const graphs = [...new Set([this.graphAtStart, catalog.graph])];
    return graphs.flatMap((graph) => graph.setsOf(this.isOverfull ? graph.setters : uses));
  }

  private get isOverfull(): boolean {
    return (this.uses?.size ?? 0) > MAX_USES;
  }

  private mayMatter(): boolean {
    const { graph, mayHaveBody } = this.catalog;
    return (
      this.uses !== undefined ||
      this.texts.some((sql) => graph.prefilter.test(sql) || mayCall(sql, mayHaveBody))
    );
  }

  private scan(): Set<ObjectUse> {
    const uses = (this.uses ??= new Set());
    for (const sql of this.texts)
      for (const use of objectUsesOf(sql, this.options)) if (!this.isOverfull) uses.add(use);
    this.dropTexts();
    return uses;
  }

  private dropTexts(): void {
    this.texts = [];
    this.characters = 0;
  }
}
