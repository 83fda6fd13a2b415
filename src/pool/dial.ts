// The settings that pgfan's backends log in with. DISCARD ALL returns to these, so they cost nothing per query.
import type { Backend, BodyListener } from '../connection/backend.js';
import { connect } from '../connection/connect.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { SqlError } from '../errors.js';

export interface DialOptions {
  conninfo: Conninfo;
  /** A transaction pooler refuses most startup parameters. */
  behindPooler: boolean;
  /** The value of client_min_messages. */
  messageLevel: string;
  timeoutMs: number;
  maxMessageBytes: number;
  signal: AbortSignal;
  onNotice: BodyListener;
}

/** Without it, a statement whose client is gone runs on and commits. Postgres 13 and some systems lack it. */
const CONNECTION_CHECK = 'client_connection_check_interval';

/** Addresses that refused the check, so that each logs one refusal and not one per login. */
const withoutConnectionCheck = new Set<string>();
const REMEMBERED_ADDRESSES = 10_000;

export async function dial(options: DialOptions): Promise<Backend> {
  if (options.behindPooler) return connect(options.conninfo, { ...options, startup: { DateStyle: 'ISO' } });

  const address = addressOf(options.conninfo);
  if (withoutConnectionCheck.has(address)) return dialServer(options, '');
  try {
    return await dialServer(options, `-c ${CONNECTION_CHECK}=1000`);
  } catch (error) {
    if (!(error instanceof SqlError) || !error.message.includes(CONNECTION_CHECK)) throw error;
    if (withoutConnectionCheck.size >= REMEMBERED_ADDRESSES) withoutConnectionCheck.clear();
    withoutConnectionCheck.add(address);
    return dialServer(options, '');
  }
}

function addressOf(conninfo: Conninfo): string {
  return conninfo.hosts.map(({ host, port }) => `${host}:${port}`).join(',');
}

async function dialServer(options: DialOptions, check: string): Promise<Backend> {
  // The DSN's own options come last, and so win. A server set below 1 would round floats.
  const switches = ['-c extra_float_digits=1', check, options.conninfo.options].filter(Boolean).join(' ');
  const startup = { client_min_messages: options.messageLevel };
  try {
    return await connect({ ...options.conninfo, options: switches }, { ...options, startup });
  } catch (error) {
    if (!(error instanceof SqlError) || !error.message.includes('unsupported startup parameter')) throw error;
    throw new SqlError(error.code, 'the server refuses startup parameters, as PgBouncer does', {
      detail: error.message,
      hint: 'Set "pooler: transaction" on this connection.',
    });
  }
}
