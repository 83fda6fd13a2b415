import { TLSSocket } from 'node:tls';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { connect } from '../../connection/connect.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';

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

/** Logs in, times an empty query, and runs `discoverSql` if there is one. Never rejects. */
export async function probe(conninfo: Conninfo, timeoutMs: number, discoverSql?: string): Promise<Finding> {
  const finding: Finding = {};
  let backend: Backend | undefined;
  let deadline: NodeJS.Timeout | undefined;
  try {
    const startedAt = performance.now();
    backend = await connect(conninfo, { timeoutMs, maxMessageBytes: MAX_MESSAGE_BYTES });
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
      const rows = await command(backend, discoverSql);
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
