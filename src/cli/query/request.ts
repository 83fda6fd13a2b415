import type { Wave } from '../../api/query-request.js';
import type { NoticeLevel, QueryRequest, Verbosity } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import type { ClientFlags } from '../open-client.js';
import { withFlags } from './request-file.js';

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
  const { format = 'table', reduce, reduceOn, allowPartial } = flags;
  if (reduce === undefined && body.reduce === undefined && (reduceOn !== undefined || allowPartial))
    throw new SetupError(`${allowPartial ? '--allow-partial' : '--reduce-on'} does nothing without --reduce`);
  const request = withFlags(body, fieldsOf(sql, flags));
  if (body.perTarget === undefined && body.session === undefined && request.targets === undefined)
    request.targets = '*';
  // Tables and CSV are made from lists of texts.
  const printsText = format === 'table' || format === 'csv';
  if (printsText && !flags.detach) return { ...request, values: 'text', rowFormat: undefined };
  return { values: printsText ? 'text' : 'json', ...request };
}

function fieldsOf(sql: string | undefined, flags: QueryFlags): QueryRequest {
  const { reduce, reduceOn, allowPartial } = flags;
  const reduces = (reduce ?? reduceOn ?? allowPartial) !== undefined;
  return {
    sql,
    targets: flags.target,
    exclude: flags.exclude,
    params: flags.param?.map((value) => (value === NULL_PARAM ? null : value)),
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
    reduce: reduces ? { sql: reduce!, on: reduceOn!, allowPartial } : undefined,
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
