import { TLSSocket } from 'node:tls';
import type { ConnectionConfig } from '../../config/types.js';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { connect } from '../../connection/connect.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { dial, withDsnSettings } from '../../pool/dial.js';

const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

export interface Login {
  version: string;
  tls: string;
  loginMs: number;
  pingMs: number;
}

/** With both `login` and `error`, it was a query that failed. */
export interface Finding {
  login?: Login;
  databases?: string[];
  error?: SqlError;
}

export interface Subject {
  conninfo: Conninfo;
  timeoutMs: number;
  /** A connection's `pooler`. A sink has none, and logs in without a pool's settings. */
  pooler?: ConnectionConfig['pooler'];
  discoverSql?: string;
}

/** Logs in as the service would, times an empty query, and runs `discoverSql` if there is one. Never rejects. */
export async function probe({ conninfo, timeoutMs, pooler, discoverSql }: Subject): Promise<Finding> {
  const finding: Finding = {};
  let backend: Backend | undefined;
  let deadline: NodeJS.Timeout | undefined;
  try {
    const startedAt = performance.now();
    const limits = { timeoutMs, maxMessageBytes: MAX_MESSAGE_BYTES };
    const login =
      pooler &&
      (await dial({ conninfo, behindPooler: pooler === 'transaction', messageLevel: 'error', ...limits }));
    backend = login ? login.backend : await connect(conninfo, limits);
    const loggedInAt = performance.now();
    const late = new SqlError(SqlState.queryCanceled, `a query timed out after ${timeoutMs} ms`);
    deadline = setTimeout(() => backend?.destroy(late), timeoutMs);
    await command(backend, 'select');
    finding.login = {
      version: backend.parameters.get('server_version')?.split(' ')[0] ?? 'unknown',
      tls: describeTls(backend),
      loginMs: loggedInAt - startedAt,
      pingMs: performance.now() - loggedInAt,
    };
    if (discoverSql !== undefined) {
      const rows = await command(backend, login ? withDsnSettings(login, discoverSql) : discoverSql);
      finding.databases = [...new Set(rows.flatMap(([name]) => name || []))].sort();
    }
  } catch (error) {
    finding.error = toSqlError(error);
  }
  clearTimeout(deadline);
  await backend?.close();
  return finding;
}

function describeTls({ transport: { socket } }: Backend): string {
  if (!(socket instanceof TLSSocket)) return 'none';
  return `${socket.getProtocol()}${socket.authorized ? '' : ', unverified'}`;
}
