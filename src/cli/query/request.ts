import type { Wave } from '../../api/query-request.js';
import type { NoticeLevel, QueryRequest, Verbosity } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { definesEach } from '../../sql/each-statement.js';
import type { ClientFlags } from '../open-client.js';
import { withFlags } from './request-file.js';
import { SCAN } from './sql-source.js';

export const FORMATS = ['table', 'json', 'ndjson', 'csv'] as const;
export type ResultFormat = (typeof FORMATS)[number];

export interface QueryFlags extends ClientFlags {
  file?: string[];
  request?: string;
  target?: string[];
  exclude?: string[];
  param?: string[];
  set?: Record<string, string>;
  detach?: boolean;
  concurrency?: number;
  waves?: Wave[];
  stopOnError?: boolean;
  timeout?: number;
  targetTimeout?: number;
  atomic?: boolean;
  readOnly?: boolean;
  dryRun?: boolean;
  transaction?: boolean;
  once?: string;
  label?: string;
  format?: ResultFormat;
  maxRows?: number;
  compare?: boolean;
  failOnDrift?: boolean;
  reduce?: string;
  reduceOn?: string;
  reduceParam?: string[];
  reduceWrite?: boolean;
  allowPartial?: boolean;
  escapeFormulas?: boolean;
  bom?: boolean;
  notices?: NoticeLevel;
  verbosity?: Verbosity;
  quiet?: boolean;
}

/** NULL is spelled as in COPY's text format. */
const NULL_PARAM = '\\N';

/** `body` is the request that --request gave. */
export function requestOf(sql: string | undefined, flags: QueryFlags, body: QueryRequest = {}): QueryRequest {
  const { format = 'table' } = flags;
  const request = withFlags(body, fieldsOf(sql, flags));
  if (flags.reduce === undefined && body.reduce === undefined) refuseIdleReduceFlags(flags, request);
  if (flags.reduceWrite && request.reduce!.on === undefined)
    throw new SetupError('--reduce-write needs --reduce-on, to say where it writes');
  if (flags.compare && eachSqlOf(request) !== undefined)
    throw new SetupError('--compare cannot go with pgfan_each, which gives one answer for all targets');
  if (body.perTarget === undefined && body.session === undefined && request.targets === undefined)
    request.targets = '*';
  // Tables and CSV are made from lists of texts.
  const printsText = format === 'table' || format === 'csv';
  if (printsText && !flags.detach) return { ...request, values: 'text', rowFormat: undefined };
  return { values: printsText ? 'text' : 'json', ...request };
}

/** The text of the request's statement with pgfan_each, if it has one. Only the service checks the request's shape. */
export function eachSqlOf({ sql }: QueryRequest): string | undefined {
  const first: unknown = Array.isArray(sql) ? sql[0] : sql;
  const text = typeof first === 'string' ? first : (first as { sql?: unknown } | undefined)?.sql;
  return typeof text === 'string' && definesEach(text, SCAN) ? text : undefined;
}

function refuseIdleReduceFlags(flags: QueryFlags, request: QueryRequest): void {
  if (flags.reduceParam) throw new SetupError('--reduce-param does nothing without --reduce');
  if (!request.reduce || eachSqlOf(request) !== undefined) return;
  const flag = flags.allowPartial ? '--allow-partial' : flags.reduceWrite ? '--reduce-write' : '--reduce-on';
  throw new SetupError(`${flag} does nothing without --reduce or pgfan_each`);
}

function paramsOf(values: string[] | undefined): (string | null)[] | undefined {
  return values?.map((value) => (value === NULL_PARAM ? null : value));
}

function fieldsOf(sql: string | undefined, flags: QueryFlags): QueryRequest {
  const { reduceOn: on, reduceWrite: write, allowPartial } = flags;
  const reduce = { sql: flags.reduce, on, params: paramsOf(flags.reduceParam), write, allowPartial };
  return {
    sql,
    targets: flags.target,
    exclude: flags.exclude,
    params: paramsOf(flags.param),
    settings: flags.set,
    concurrency: flags.concurrency,
    waves: flags.waves,
    onError: flags.stopOnError ? 'stop' : undefined,
    timeoutMs: flags.timeout,
    targetTimeoutMs: flags.targetTimeout,
    atomic: flags.atomic,
    readOnly: flags.readOnly,
    dryRun: flags.dryRun,
    transaction: flags.transaction === false ? false : undefined,
    once: flags.once,
    label: flags.label,
    maxRows: flags.maxRows,
    compare: flags.compare,
    reduce: Object.values(reduce).some((value) => value !== undefined) ? reduce : undefined,
    notices: { client: flags.notices, verbosity: flags.verbosity },
  };
}

/** The selectors of a request that the service has yet to check. */
export function selectorsOf({
  targets,
  exclude,
  perTarget,
}: QueryRequest): Pick<QueryFlags, 'target' | 'exclude'> {
  return {
    target: [targets ?? (perTarget ? Object.keys(perTarget) : '*')].flat().map(String),
    exclude: [exclude ?? []].flat().map(String),
  };
}

/** Returns a warning for each flag that other flags make ineffective without changing what runs. */
export function ignoredFlags(flags: QueryFlags): string[] {
  const { format = 'table', detach, quiet, dryRun, readOnly } = flags;
  const hidesNotices = quiet && !detach && (format === 'table' || format === 'csv');
  const csvOnly = (flag: string): string | false =>
    (detach || format !== 'csv') &&
    `${flag} does nothing ${detach ? 'with --detach; give it to pgfan jobs wait' : 'without --format csv'}`;
  return [
    flags.transaction === false &&
      (dryRun || readOnly) &&
      `--no-transaction does nothing with ${dryRun ? '--dry-run' : '--read-only'}, which runs in one transaction`,
    flags.escapeFormulas === false && csvOnly('--no-escape-formulas'),
    flags.bom && csvOnly('--bom'),
    detach && format !== 'table' && `--detach prints only the job's id; give --format to pgfan jobs wait too`,
    hidesNotices && flags.notices && flags.notices !== 'off' && '--notices does nothing with --quiet',
  ].filter((warning) => typeof warning === 'string');
}
