import { TLSSocket } from 'node:tls';
import type { ConnectionConfig } from '../../config/types.js';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { connect } from '../../connection/connect.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { logInAndCheck, withDsnSettings } from '../../pool/login-check.js';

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
  databases?: string[];
  error?: SqlError;
}

export interface ProbeOptions {
  conninfo: Conninfo;
  timeoutMs: number;
  /** A connection's `pooler`. A sink has none, and logs in without a pool's settings. */
  pooler?: ConnectionConfig['pooler'];
  discoverSql?: string;
}

/** Logs in as the service would, times an empty query, and runs `discoverSql` if there is one. Never rejects. */
export async function probe({
  conninfo,
  timeoutMs,
  pooler,
  discoverSql,
}: ProbeOptions): Promise<ProbeResult> {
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
    if (discoverSql !== undefined) {
      const rows = await command(backend, login ? withDsnSettings(login, discoverSql) : discoverSql);
      result.databases = [...new Set(rows.flatMap(([name]) => name || []))].sort();
    }
  } catch (error) {
    result.error = toSqlError(error);
  }
  clearTimeout(deadline);
  await backend?.close();
  return result;
}

function describeTls({ transport: { socket } }: Backend): string {
  if (!(socket instanceof TLSSocket)) return 'none';
  return `${socket.getProtocol()}${socket.authorized ? '' : ', unverified'}`;
}
