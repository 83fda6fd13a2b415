import { TLSSocket } from 'node:tls';
import type { ConnectionConfig } from '../../config/types.js';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { connect } from '../../connection/connect.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { inspectJournal } from '../../gateway/journal/inspect.js';
import { listNames } from '../../gateway/targets/discovery.js';
import { schemaSql, unreachableSchemaError } from '../../gateway/targets/search-path.js';
import { logInAndCheck, withDsnSettings, type Login } from '../../pool/login-check.js';
import { readPrepared, type PreparedStats } from './prepared.js';

const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

export interface LoginStats {
  version: string;
  tls: string;
  loginMs: number;
  pingMs: number;
}

/** A result with both `login` and `error` means that the login worked and a query failed. */
export interface ProbeResult {
  login?: LoginStats;
  /** Of a target's server. */
  prepared?: PreparedStats;
  /** What `discover` found. */
  found?: string[];
  /** For `kind: schemas`: why each of those that cannot be used fails. */
  schemaErrors?: Map<string, SqlError>;
  /** The journal's format, or null if it is yet to be created. */
  format?: number | null;
  error?: SqlError;
}

export interface ProbeOptions {
  conninfo: Conninfo;
  timeoutMs: number;
  /** A connection's `pooler`. A sink has none, and logs in without a pool's settings. */
  pooler?: ConnectionConfig['pooler'];
  discover?: ConnectionConfig['discover'];
  journalSchema?: string;
}

/** Logs in as the service would, times an empty query, and tries `discover` or the journal. Never rejects. */
export async function probe(options: ProbeOptions): Promise<ProbeResult> {
  const { conninfo, timeoutMs, pooler, discover, journalSchema } = options;
  const result: ProbeResult = {};
  let backend: Backend | undefined;
  let deadline: NodeJS.Timeout | undefined;
  try {
    const startedAt = performance.now();
    const limits = { timeoutMs, maxMessageBytes: MAX_MESSAGE_BYTES };
    const login =
      pooler &&
      (await logInAndCheck({
        conninfo,
        behindPooler: pooler === 'transaction',
        emptySearchPath: discover?.kind === 'schemas',
        messageLevel: 'error',
        ...limits,
      }));
    backend = login ? login.backend : await connect(conninfo, limits);
    const loggedInAt = performance.now();
    const late = new SqlError(SqlState.queryCanceled, `a query timed out after ${timeoutMs} ms`);
    deadline = setTimeout(() => backend?.destroy(late), timeoutMs);
    await command(backend, 'select');
    result.login = {
      version: backend.parameters.get('server_version')?.split(' ')[0] ?? 'unknown',
      tls: describeTls(backend),
      loginMs: loggedInAt - startedAt,
      pingMs: performance.now() - loggedInAt,
    };
    if (login) result.prepared = await readPrepared(backend);
    if (journalSchema !== undefined) result.format = await inspectJournal(backend, journalSchema);
    if (discover && login) {
      const found = [...new Set(await listNames(login, conninfo, discover))].sort();
      if (discover.kind === 'schemas') result.schemaErrors = await checkSchemas(login, found, deadline);
      result.found = found;
    }
  } catch (error) {
    result.error = toSqlError(error);
  }
  clearTimeout(deadline);
  await backend?.close();
  return result;
}

/** Each schema has the whole of the deadline. Rejects only if the backend is lost. */
async function checkSchemas(
  login: Login,
  schemas: string[],
  deadline: NodeJS.Timeout,
): Promise<Map<string, SqlError>> {
  const errors = new Map<string, SqlError>();
  for (const schema of schemas) {
    deadline.refresh();
    try {
      const unreachable = unreachableSchemaError(schema);
      if (unreachable) throw unreachable;
      await command(login.backend, withDsnSettings(login, schemaSql({ schema, searchPath: '' }, 'check')));
    } catch (error) {
      if (login.backend.closedBy) throw error;
      errors.set(schema, toSqlError(error));
    }
  }
  return errors;
}

function describeTls({ transport: { socket } }: Backend): string {
  if (!(socket instanceof TLSSocket)) return 'none';
  return `${socket.getProtocol()}${socket.authorized ? '' : ', unverified'}`;
}
