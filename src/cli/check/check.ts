import PQueue from 'p-queue';
import { readCredentials } from '../../config/credentials.js';
import { loadConfig } from '../../config/load.js';
import type { Config } from '../../config/types.js';
import { parseConninfo } from '../../conninfo/conninfo.js';
import { Exit } from '../exit-status.js';
import { groupBy } from '../group-by.js';
import { Table, type Row } from '../table/table.js';
import type { Style } from '../terminal/style.js';
import { Terminal } from '../terminal/terminal.js';
import { count, nameList, paragraph } from '../terminal/words.js';
import { likelyFix } from './advice.js';
import { probe, type Finding, type Subject } from './probe.js';

export interface CheckOptions {
  config?: string;
  concurrency: number;
}

type Checked = Finding & { name: string };

const MOST_NAMES = 10;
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
  });
  if (config.http.tls) readCredentials(config.http.tls, 'http.tls');
  if (config.wire?.tls) readCredentials(config.wire.tls, 'wire.tls');

  const terminal = new Terminal();
  const checked = await tryAll(config, options.concurrency, terminal);
  const failed = checked.filter(({ error }) => error);
  await terminal.print(new Table(HEADINGS, terminal.outStyle).lines(checked.map(rowOf)));
  await terminal.print([
    ...explain(failed, terminal.outStyle),
    '',
    `The settings are valid. ${checked.length - failed.length} of ${count(checked.length, 'connection')} ok.`,
  ]);
  return failed.length === 0 ? Exit.ok : Exit.failed;
}

async function tryAll(config: Config, concurrency: number, terminal: Terminal): Promise<Checked[]> {
  const budgets = config.servers.map(({ maxConnections }) => maxConnections);
  const queue = new PQueue({ concurrency: Math.min(concurrency, ...budgets) });
  const counts = { total: 0, done: 0, failed: 0 };

  const tryOne = async (name: string, subject: Subject): Promise<Checked[]> => {
    counts.total++;
    const finding = await queue.add(() => probe(subject));
    counts.done++;
    if (finding.error) counts.failed++;
    const found = (finding.databases ?? []).map((database) =>
      tryOne(`${name}.${database}`, {
        ...subject,
        conninfo: { ...subject.conninfo, database },
        discoverSql: undefined,
      }),
    );
    return [{ name, ...finding }, ...(await Promise.all(found)).flat()];
  };

  terminal.showProgress(() => ({ ...counts, running: queue.pending }));
  const checked = await Promise.all([
    ...config.connections.map(({ name, dsn, pool, pooler, discover }) =>
      tryOne(name, {
        conninfo: parseConninfo(dsn),
        timeoutMs: pool.connectTimeoutMs,
        pooler,
        discoverSql: discover?.sql,
      }),
    ),
    ...config.notices.sinks
      .filter((sink) => sink.type === 'postgres')
      .map(({ name, dsn }) =>
        tryOne(`sink ${name}`, {
          conninfo: parseConninfo(dsn),
          timeoutMs: config.defaults.pool.connectTimeoutMs,
        }),
      ),
  ]);
  terminal.hideProgress();
  return checked.flat();
}

function rowOf({ name, login, databases, error }: Checked): Row {
  const status = error ? 'FAILED' : databases ? `ok, found ${databases.length}` : 'ok';
  if (!login) return [name, status, '', '', '', ''];
  return [name, status, login.version, login.tls, login.loginMs.toFixed(1), login.pingMs.toFixed(1)];
}

function explain(failed: Checked[], style: Style): string[] {
  const groups = groupBy(failed, ({ error }) => error!.message);
  return [...groups.values()].flatMap((group) => {
    const { login, error } = group[0]!;
    const names = group.map(({ name }) => name);
    const fix = login
      ? "The login works. Check discover.sql, and the role's right to run it."
      : likelyFix(error!);
    return [
      '',
      ...paragraph(`${nameList(names, MOST_NAMES)}: ${error!.message}`, style.width).map(style.red),
      ...paragraph(`Likely fix: ${fix}`, style.width, '  '),
    ];
  });
}
