// Keeps a pool's call graph up to date. It is read on the backends of clients, between their transactions.
import { performance } from 'node:perf_hooks';
import type { Pool } from '../../pool/pool.js';
import type { Server } from '../../pool/server.js';
import { nameOf, NON_ASCII, type ObjectUse } from '../../sql/object-uses.js';
import { CallGraph, relationDefinitions, routineDefinitions } from './call-graph.js';
import type { CatalogReader } from './read-catalog.js';

/** The whole catalog is checked this often, or less often if that would take over a twentieth of one backend's time. */
const MIN_INTERVAL_MS = 1000;
const MAX_INTERVAL_MS = 60_000;
const INTERVAL_PER_CHECK = 20;

/** With more routines than this to look up by name, all routines are checked. */
const MAX_LOOKED_UP = 200;

const EMPTY_GRAPH = new CallGraph(new Map(), new Map());

const catalogs = new WeakMap<Pool, RoutineCatalog>();
const builtInsByServer = new WeakMap<Server, ReadonlySet<string>>();

export function routineCatalogOf(pool: Pool): RoutineCatalog {
  let catalog = catalogs.get(pool);
  if (!catalog) catalogs.set(pool, (catalog = new RoutineCatalog(pool)));
  return catalog;
}

export class RoutineCatalog {
  graph = EMPTY_GRAPH;

  private versions: { routines: string; dependencies: string } | undefined;
  private dueAt = 0;
  /** Counts the times that the graph was known to be outdated, and how many of those a refresh has since covered. */
  private invalidations = 1;
  private covered = 0;
  private readonly refreshes = new SharedReads<boolean>();
  private readonly versionReads = new SharedReads<number | undefined>();

  constructor(private readonly pool: Pool) {}

  /** The graph has yet to be read, or DDL that may matter to it has run since. */
  get isOutdated(): boolean {
    return this.covered < this.invalidations;
  }

  /** Whether the next transaction to end must call `update`, whatever its SQL. */
  get isDue(): boolean {
    return this.isOutdated || performance.now() >= this.dueAt;
  }

  /** Whether a call of this name may run a routine that has a body, or one that the graph lacks. */
  readonly mayHaveBody = (name: string): boolean =>
    this.graph.routines.get(`call ${name}`)?.hasText ?? !builtInsByServer.get(this.pool.server)?.has(name);

  invalidate(): void {
    this.invalidations++;
  }

  /** Makes the graph right for the routines that `uses` call by name. Resolves to false if it could not be read. */
  async update(reader: CatalogReader, uses: ObjectUse[]): Promise<boolean> {
    if (!this.isDue && (await this.isCurrent(reader, uses))) return true;
    if (await this.refresh(reader)) return true;
    // The refresh may have run on another client's backend, which was lost.
    if (this.isOutdated && !reader.isLost && (await this.refresh(reader))) return true;
    return this.isCurrent(reader, uses);
  }

  /** Whether this is a call of a routine that `mayHaveBody`. */
  readonly needsCheck = (use: ObjectUse): boolean => use.startsWith('call ') && this.mayHaveBody(nameOf(use));

  /** Whether the graph has the present version of each routine that the calls among `uses` may lead to. */
  private async isCurrent(reader: CatalogReader, uses: ObjectUse[]): Promise<boolean> {
    const { graph, needsCheck } = this;
    const reached = graph.reachedFrom(
      uses.filter(needsCheck),
      (use) => graph.relations.has(use) || needsCheck(use),
    );
    const calls = [...reached].filter(needsCheck);
    if (calls.length === 0) return true;
    const byName = calls.length <= MAX_LOOKED_UP && !calls.some((use) => use.includes(NON_ASCII));
    const known = byName
      ? calls.reduce((sum, use) => sum + (graph.routines.get(use)?.version ?? 0), 0)
      : Number(this.versions?.routines);
    const read = (): Promise<number | undefined> =>
      reader.versionOf(byName ? calls.map(nameOf) : 'all').catch(() => undefined);
    return known === (await this.versionReads.get(byName ? calls.join('\0') : '', read));
  }

  private refresh(reader: CatalogReader): Promise<boolean> {
    // Other transactions go on with the present graph meanwhile, unless it is known to be outdated.
    this.dueAt = Infinity;
    return this.refreshes.get('', () => this.runRefresh(reader));
  }

  private async runRefresh(reader: CatalogReader): Promise<boolean> {
    const { invalidations } = this;
    const startedAt = performance.now();
    const isRead = await this.read(reader).then(
      () => true,
      () => false,
    );
    const now = performance.now();
    const intervalMs = Math.max((now - startedAt) * INTERVAL_PER_CHECK, MIN_INTERVAL_MS);
    this.dueAt = now + Math.min(intervalMs, MAX_INTERVAL_MS);
    if (isRead || !reader.isLost) this.covered = invalidations;
    return isRead;
  }

  private async read(reader: CatalogReader): Promise<void> {
    const { pool, graph: earlier, versions: known } = this;
    if (!builtInsByServer.has(pool.server))
      builtInsByServer.set(pool.server, new Set(await reader.builtIns()));
    const versions = await reader.versions();
    const sameRoutines = versions.routines === known?.routines;
    if (sameRoutines && versions.dependencies === known.dependencies) return;
    const routines = sameRoutines ? earlier.routines : await routineDefinitions(await reader.routines());
    this.graph = new CallGraph(routines, relationDefinitions(await reader.dependencies()));
    this.versions = versions;
    // A new trigger or view may have left a setting on any backend since the last check.
    if (known && this.graph.relationsSetMoreThan(earlier)) pool.retireBackends();
  }
}

/**
 * Runs the reads of each key one at a time, so that an older answer never follows a newer one. All who ask during a
 * read share the next, since the one under way may not see what happened before they asked.
 */
class SharedReads<Answer> {
  private readonly latest = new Map<string, { answer: Promise<Answer>; hasBegun: boolean }>();

  /** `read` must not reject. */
  get(key: string, read: () => Promise<Answer>): Promise<Answer> {
    const earlier = this.latest.get(key);
    if (earlier && !earlier.hasBegun) return earlier.answer;
    const run = async (): Promise<Answer> => {
      await earlier?.answer;
      next.hasBegun = true;
      const answer = await read();
      if (this.latest.get(key) === next) this.latest.delete(key);
      return answer;
    };
    const next = { answer: run(), hasBegun: false };
    this.latest.set(key, next);
    return next.answer;
  }
}
