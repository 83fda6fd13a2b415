import type { SqlError } from '../../errors.js';

const SLOW_SERVER = ' For a slow server, raise pool.connectTimeoutMs.';

/** The patterns are tried in order against the SQLSTATE followed by the message. */
const FIXES: [RegExp, string][] = [
  [
    /^28P01|password authentication failed/,
    'Check the user and the password, in the DSN or the password file.',
  ],
  [
    /pg_hba\.conf/,
    "Add a line for this host, user and database to the server's pg_hba.conf, or change sslmode to suit one.",
  ],
  [/^28000/, "Check the DSN's user: the role must exist, have LOGIN, and pass the server's pg_hba.conf."],
  [/^3D000/, "Check the DSN's database name. Without one, the user's name is taken."],
  [/^42501/, 'Grant the role CONNECT on the database.'],
  [/^53300/, 'The server is full. Lower pool.max or servers[].maxConnections, or raise its max_connections.'],
  [/^57P03/, 'The server is starting, stopping or recovering. Try again shortly.'],
  [/^55000/, 'Allow connections to the database, or leave it out.'],
  [/ENOTFOUND|EAI_AGAIN|looking up/, "Check the host's spelling, and this machine's DNS."],
  [/ECONNREFUSED/, 'Check the host and the port, that Postgres is running, and its listen_addresses.'],
  [
    /socket .*(ENOENT|EACCES)/,
    'Check that Postgres is running, and that the host is its unix_socket_directories.',
  ],
  [/timed out|no answer|ETIMEDOUT|UNREACH/, `Check the address, firewalls and VPN.${SLOW_SERVER}`],
  [/^08P01/, 'Check the port: what answers there does not seem to be Postgres.'],
  [/does not support TLS/, 'Turn on ssl on the server, or lower sslmode if the network is trusted.'],
  [
    /certificate is for/,
    'Connect by a name that the certificate lists. Use hostaddr to give the address apart.',
  ],
  [
    /certificate|sslrootcert/,
    "Point sslrootcert at the server's CA, or set it to system, and check the certificates' dates.",
  ],
  [/TLS|ssl(cert|key)/, "Check the DSN's ssl settings against the server's."],
  [/password/, 'Give the password in the DSN as ${VARIABLE}, or in ~/.pgpass with mode 600.'],
  [/target_session_attrs/, 'List a host of the wanted kind, or relax target_session_attrs.'],
];

export function likelyFix({
  code,
  message,
  fields = {},
}: Pick<SqlError, 'code' | 'message'> & Partial<SqlError>): string {
  // An error without a severity is pgfan's own, and its hint is the fix.
  if (fields.hint && !fields.severity) return fields.hint;
  const found = FIXES.find(([pattern]) => pattern.test(`${code} ${message}`));
  return found?.[1] ?? "Look for the cause in the server's log, and try the same DSN with psql.";
}

/** The settings of pools and budgets do not apply to the journal's backends. */
export function likelyJournalFix(error: SqlError): string {
  if (error.code === '53300')
    return 'The server is full. Leave each replica five connections to the journal.';
  return likelyFix(error).replace(SLOW_SERVER, '');
}
