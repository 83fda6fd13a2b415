import PQueue from 'p-queue';
import { groupBy } from '../../analysis/group-by.js';
import { readCredentials } from '../../config/credentials.js';
import { loadConfig } from '../../config/load.js';
import type { Config } from '../../config/types.js';
import { parseConninfo } from '../../conninfo/conninfo.js';
import { LOGIN_TIMEOUT_MS as JOURNAL_LOGIN_MS } from '../../gateway/journal/database.js';
import { checkRequest } from '../../http/check-request.js';
import { Exit } from '../exit-status.js';
import { rangeName, rangesOf } from '../terminal/collapse.js';
import { safeJson } from '../terminal/safe-text.js';
import type { TerminalStyle } from '../terminal/style.js';
import { TextTable, type TableRow } from '../terminal/table.js';
import { Terminal } from '../terminal/terminal.js';
import { count, nameList, paragraph } from '../terminal/text.js';
import { likelyFix, likelyJournalFix } from './advice.js';
import { preparedJson, preparedLines } from './prepared.js';
import { probe, type ProbeResult, type ProbeOptions } from './probe.js';

export interface CheckOptions {
  config?: string;
  concurrency: number;
  format?: 'table' | 'json';
}

type Kind = 'target' | 'sink' | 'journal';
type NamedProbeResult = ProbeResult & { name: string; kind: Kind; isSchema?: boolean };

const MAX_NAMES = 10;
const HEADINGS = [
  { name: 'target' },
  { name: 'status' },
  { name: 'version' },
  { name: 'TLS' },
  { name: 'login ms', numeric: true },
  { name: 'ping ms', numeric: true },
];

export async function check(connections: string[], options: CheckOptions): Promise<number> {
  const config = loadConfig({
    file: options.config || undefined,
    connections,
    checkDsn: (dsn) => void parseConninfo(dsn),
    checkRequest,
  });
  if (config.http.tls) readCredentials(config.http.tls, 'http.tls');
  if (config.wire?.tls) readCredentials(config.wire.tls, 'wire.tls');

  const terminal = new Terminal();
  const checked = await tryAll(config, options.concurrency, terminal);
  const failed = checked.filter(({ error }) => error);
  const status = failed.length === 0 ? Exit.ok : Exit.failed;
  if (options.format === 'json') {
    await terminal.print([
      safeJson(JSON.stringify({ ok: failed.length === 0, checks: checked.map(jsonOf) })),
    ]);
    return status;
  }
  const ranges = terminal.outIsScreen ? rangesOf(checked, areAlike) : checked.map((result) => [result]);
  await terminal.print(new TextTable(HEADINGS, terminal.outStyle).lines(ranges.map(rowOf)));
  await terminal.print([
    ...preparedLines(checked, terminal.outStyle),
    ...explain(failed, terminal.outStyle),
    '',
    `The settings are valid. ${checked.length - failed.length} of ${count(checked.length, 'connection')} ok.`,
  ]);
  return status;
}

async function tryAll(config: Config, concurrency: number, terminal: Terminal): Promise<NamedProbeResult[]> {
  const budgets = config.servers.map(({ maxConnections }) => maxConnections);
  const queue = new PQueue({ concurrency: Math.min(concurrency, ...budgets) });
  const counts = { total: 0, done: 0, failed: 0 };

  const tryOne = async (
    kind: Kind,
    name: string,
    probeOptions: ProbeOptions,
  ): Promise<NamedProbeResult[]> => {
    counts.total++;
    const result = await queue.add(() => probe(probeOptions));
    counts.done++;
    if (result.error) counts.failed++;
    const { login, schemaErrors } = result;
    if (schemaErrors) {
      const schemas = result.found!.map((schema) => ({
        name: `${name}.${schema}`,
        kind,
        isSchema: true,
        login,
        error: schemaErrors.get(schema),
      }));
      return [{ name, kind, ...result }, ...schemas];
    }
    const found = (result.found ?? []).map((database) =>
      tryOne(kind, `${name}.${database}`, {
        ...probeOptions,
        conninfo: { ...probeOptions.conninfo, database },
        discover: undefined,
      }),
    );
    return [{ name, kind, ...result }, ...(await Promise.all(found)).flat()];
  };

  terminal.showProgress(() => ({ ...counts, running: queue.pending }));
  const checked = await Promise.all([
    ...config.connections.map(({ name, dsn, pool, pooler, discover }) =>
      tryOne('target', name, {
        conninfo: parseConninfo(dsn),
        timeoutMs: pool.connectTimeoutMs,
        pooler,
        discover,
      }),
    ),
    ...config.notices.sinks
      .filter((sink) => sink.type === 'postgres')
      .map(({ name, dsn }) =>
        tryOne('sink', `sink ${name}`, {
          conninfo: parseConninfo(dsn),
          timeoutMs: config.defaults.pool.connectTimeoutMs,
        }),
      ),
    config.journal
      ? tryOne('journal', `journal ${config.journal.schema}`, {
          conninfo: parseConninfo(config.journal.dsn),
          timeoutMs: JOURNAL_LOGIN_MS,
          journalSchema: config.journal.schema,
        })
      : [],
  ]);
  terminal.hideProgress();
  return checked.flat();
}

function statusOf({ found, format, error }: ProbeResult): string {
  if (error) return 'FAILED';
  if (format !== undefined) return format === null ? 'ok, to be created' : `ok, format ${format}`;
  return found ? `ok, found ${found.length}` : 'ok';
}

function outcomeOf(result: ProbeResult): string[] {
  return [statusOf(result), result.login?.version ?? '', result.login?.tls ?? ''];
}

function jsonOf(result: NamedProbeResult): object {
  const { name, kind, login, found, format, prepared, error } = result;
  return {
    ...{ name, kind, ok: !error, ...login, found: found?.length, format },
    ...(prepared && preparedJson(prepared)),
    error: error && { code: error.code, message: error.message, fix: fixOf(result) },
  };
}

function fixOf({ kind, login, error, isSchema }: NamedProbeResult): string {
  const { hint } = error!.fields;
  if (isSchema)
    return hint ?? 'Create the schema and grant the role USAGE on it, or leave it out of discover.sql.';
  if (!login) return kind === 'journal' ? likelyJournalFix(error!) : likelyFix(error!);
  if (kind === 'journal')
    return hint ?? 'The login works. Check that journal.schema holds nothing but a journal.';
  return "The login works. Check discover.sql, and the role's right to run it.";
}

function areAlike(a: ProbeResult, b: ProbeResult): boolean {
  return String(outcomeOf(a)) === String(outcomeOf(b));
}

/** A range of targets shows its slowest times. */
function rowOf(range: NamedProbeResult[]): TableRow {
  const slowest = (time: 'loginMs' | 'pingMs'): string =>
    range[0]!.login ? Math.max(...range.map(({ login }) => login![time])).toFixed(1) : '';
  const name = rangeName(range.map((result) => result.name));
  return [name, ...outcomeOf(range[0]!), slowest('loginMs'), slowest('pingMs')];
}

function explain(failed: NamedProbeResult[], style: TerminalStyle): string[] {
  const groups = groupBy(failed, ({ error }) => error!.message);
  return [...groups.values()].flatMap((group) => {
    const first = group[0]!;
    const names = group.map(({ name }) => name);
    return [
      '',
      ...paragraph(`${nameList(names, MAX_NAMES)}: ${first.error!.message}`, style.width).map(style.red),
      ...paragraph(`Likely fix: ${fixOf(first)}`, style.width, '  '),
    ];
  });
}
