// Recognizes DSNs written for other drivers and tools, and says how to write them for pgfan. No advice quotes a
// value.
import { KEYWORDS } from './keywords.js';

const URI_FORM = 'postgres://USER:PASSWORD@HOST:PORT/DATABASE';

const POSTGRES_URI = String.raw`(?:jdbc:)?(?:postg|pgsql)[\w+]*://`;
const SEMICOLON_KEYS =
  'host|server|port|database|dbname|user|user ?name|user ?id|uid|password|pwd|ssl ?mode|pooling|timeout';

/** Patterns of texts that are not libpq DSNs at all, each with its advice. */
const FOREIGN_FORMATS: [RegExp, string][] = [
  [/^["'`‘“]/, 'it starts with a quote; leave out the quotes around it'],
  [/^psql\s+[^=\s]/, 'it is a psql command; give only the DSN, without quotes'],
  [
    new RegExp(
      String.raw`^(?:export\s+)?(?!(?:ssl)?password|(?:fallback_)?application_name)[\w.]+\s*=\s*["']?${POSTGRES_URI}`,
      'i',
    ),
    'it is a NAME=URI assignment; give only the URI, without quotes',
  ],
  [
    new RegExp(String.raw`^(?!password\s*=)[\w: ]+=[^;\s']*\s*;\s*(?:$|(?:${SEMICOLON_KEYS})\s*=)`, 'i'),
    'it has ";" between its pairs, as for Npgsql, ODBC or PDO; write host=HOST port=PORT dbname=DATABASE user=USER password=PASSWORD',
  ],
  [/^(?:Password|PASSWORD|Driver|DRIVER)\s*=.*;/, `it has ";" between its pairs; write ${URI_FORM}`],
  [/^jdbc:postgresql:(?!\/\/)/, `this JDBC URL names no host; write ${URI_FORM}`],
  [/^prisma(?:\+\w+)?:\/\//, `it is a URL for Prisma's HTTP proxy; give the database's own, ${URI_FORM}`],
];

export function adviceOnFormat(dsn: string): string | undefined {
  return FOREIGN_FORMATS.find(([pattern]) => pattern.test(dsn))?.[1];
}

const asOption = (name: string, value: string): string =>
  `write options=-c${name}=${value}, which in a URI is options=-c${name}%3D${value}`;
const onConnection = (setting: string): string => `leave it out, and set \`${setting}\` on the connection`;

/** Other tools' keywords, each group with what to do instead. */
const FOREIGN_KEYWORDS: [string[], string][] = [
  [['schema', 'currentSchema', 'search_path'], asOption('search_path', 'SCHEMA')],
  [['pgbouncer'], onConnection('pooler: transaction') + ' if it was true'],
  [['supa', 'pool_mode'], onConnection('pooler: transaction') + ' if the port is a transaction pooler'],
  [['connection_limit', 'pool', 'pool_size', 'pool_max_conns', 'MaxPoolSize'], onConnection('pool.max')],
  [
    ['pool_timeout'],
    "leave it out: a request's timeoutMs, or wire.waitTimeoutMs, limits the wait for a backend",
  ],
  [['socket_timeout'], "leave it out: a request's targetTimeoutMs limits a statement"],
  [['loginTimeout', 'timeout'], 'write connect_timeout=SECONDS'],
  [['statement_timeout'], asOption('statement_timeout', 'MILLISECONDS')],
  [['TimeZone'], asOption('TimeZone', 'ZONE')],
  [['readOnly'], asOption('default_transaction_read_only', 'on')],
  [['targetServerType'], 'write target_session_attrs=primary, standby, prefer-standby or any'],
  [['loadBalanceHosts'], 'write load_balance_hosts=random or disable'],
  [['tcpKeepAlive'], 'write keepalives=1 or 0'],
  [['ssl', 'useSSL', 'tls'], 'write sslmode=verify-full, require (no check of the certificate) or disable'],
  [
    ['sslaccept', 'sslfactory', 'TrustServerCertificate'],
    'write sslmode=verify-full with sslrootcert=FILE or system, or sslmode=require for no check of the certificate',
  ],
  [['sslidentity'], 'write sslcert=FILE and sslkey=FILE, both in PEM format'],
  [['database', 'db'], 'write dbname=DATABASE'],
  [['username', 'uid'], 'write user=USER'],
  [['pwd'], 'write password=PASSWORD'],
  [['server', 'socket', 'unix_sock'], 'write host=HOST, or the directory of a Unix socket'],
  [['encoding', 'charset'], 'leave it out: pgfan always uses UTF8'],
  [
    [
      'prepareThreshold',
      'preparedStatementCacheQueries',
      'preferQueryMode',
      'reWriteBatchedInserts',
      'stringtype',
      'statement_cache_size',
      'prepared_statement_cache_size',
      'uselibpqcompat',
      'serverVersion',
      'workaround',
    ],
    "leave it out: it is another driver's option, and pgfan needs none like it",
  ],
  ...KEYWORDS.map((keyword): [string[], string] => [[keyword], `write it as ${keyword}`]),
];

const folded = (word: string): string => word.toLowerCase().replace(/[_-]/g, '');

/** Advises only on known keywords, ignoring case and underscores, so the advice cannot reveal part of a password. */
export function adviceOnKeyword(word: string): string | undefined {
  const wanted = folded(word);
  const advice = FOREIGN_KEYWORDS.find(([names]) => names.some((name) => folded(name) === wanted))?.[1];
  return advice && `unknown keyword "${word}": ${advice}`;
}
