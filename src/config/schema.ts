// Every setting, with the words that docs/settings.md shows for it.
import {
  duration,
  flag,
  host,
  instanceName,
  integer,
  name,
  oneOf,
  processCount,
  schemaName,
  secret,
  size,
  text,
  token,
} from './formats.js';
import { compound, optional, required, setting, withVariables } from './setting.js';
import { ACCESS_LEVELS, NOTICE_LEVELS, VERBOSITIES } from './types.js';

// Tools that speak YAML 1.1, such as Ansible and Helm, rewrite a bare `off` as `false`.
const noticeLevel = oneOf(NOTICE_LEVELS, { false: 'off', warn: 'warning', info: 'notice' });
const logLevel = oneOf(['debug', 'info', 'warn', 'error', 'silent'], {
  warning: 'warn',
  off: 'silent',
  false: 'silent',
});

const connectionDefaults = {
  notices: {
    log: setting(noticeLevel, 'notice', 'The least severity written to the sinks. INFO ranks with NOTICE.'),
    client: setting(
      noticeLevel,
      'notice',
      'The least severity returned to the caller. The server sends only the notices that this setting or `log` asks for.',
    ),
    verbosity: setting(
      oneOf(VERBOSITIES),
      'default',
      '`terse` keeps severity, code and message; `default` adds detail and hint; `verbose` keeps every field.',
    ),
  },
  pool: {
    max: setting(
      integer(1, 10_000),
      '10',
      'The most backends of one connection. Further queries wait for one.',
    ),
    idleMs: setting(duration('1ms'), '60s', 'A backend unused for this long is closed.'),
    maxLifetimeMs: setting(
      duration('1ms'),
      '1h',
      'A backend about this old is closed between uses. The age varies a little, so that backends are not all replaced at once.',
    ),
    connectTimeoutMs: setting(
      duration('1ms'),
      '10s',
      'The time to connect and log in. Past it, the target fails with 08001.',
    ),
    reset: setting(
      oneOf(['discard', 'none']),
      'discard',
      '`discard` runs DISCARD ALL between callers. With `none`, settings and temporary tables reach the next caller.',
    ),
    settings: setting(
      oneOf(['pin', 'follow']),
      'pin',
      'What a SET does to a client of the pooler. With `pin` the client keeps its backend. With `follow` its settings go with it from backend to backend.',
    ),
  },
};

export const rootSchema = withVariables({
  instance: optional(
    instanceName,
    'The prefix of job and session ids, by which a load balancer can route. Unset: a random prefix at each start.',
  ),
  processes: setting(
    processCount,
    '1',
    'How many [processes](processes.md) serve HTTP and the listener. `auto` is one for each core.',
  ),
  http: {
    host: setting(host, '127.0.0.1', 'The address to listen on.'),
    port: setting(integer(0, 65_535), '7432', 'The port to listen on; 0 takes any free one.'),
    backlog: setting(
      integer(1, 65_535),
      '4096',
      'Clients that may wait to be accepted. The kernel turns away more, and may cap this number.',
    ),
    allowedHosts: compound(
      'Further host names that pgfan accepts in a Host header, besides the names of this machine. It applies only when there are no tokens.',
    ),
    tls: {
      cert: optional(
        text,
        'A PEM certificate chain. With `key`, pgfan serves HTTPS. SIGHUP reads both again.',
      ),
      key: optional(text, 'The PEM key of that certificate.'),
    },
  },
  console: setting(flag, 'true', 'Serves the web console at `/console`.'),
  auth: {
    tokens: compound('Who may call; see [Tokens](#tokens). Without any, every caller is an admin.'),
    allowAnonymous: setting(flag, 'false', 'Lets pgfan listen beyond loopback with no tokens.'),
  },
  log: {
    level: setting(
      logLevel,
      'info',
      "The least level in the service's own log, on stderr. Notices ignore it.",
    ),
  },
  defaults: connectionDefaults,
  connections: compound('The databases to serve; see [Connections](#connections).'),
  servers: compound('Caps on the backends at one host and port; see [Servers](#servers).'),
  notices: {
    workers: setting(integer(1, 64), '1', 'Threads that format and write notices.'),
    bufferBytes: setting(
      size('64kB', '1024GB'),
      '64MB',
      'The memory for notices that are not yet written, over all threads. Further notices are spooled, or else dropped and counted.',
    ),
    spool: {
      dir: optional(
        text,
        'A folder for notices that overflow the buffer, replayed in order. Unset: no spool.',
      ),
      maxBytes: setting(
        size('1B', '1024GB'),
        '1GB',
        'The most kept there. Past it, notices are dropped and counted.',
      ),
    },
    sinks: compound('Where notices are written, by default stdout alone; see [Sinks](#sinks).'),
  },
  limits: {
    // A body becomes one string, and V8's strings must be shorter than 512MB.
    requestBytes: setting(size('1B', '500MB'), '16MB', 'The largest request body. A larger one gets a 413.'),
    responseBytes: setting(
      size('1B', '1024GB'),
      '256MB',
      'The largest JSON answer. Past it, the statement is canceled and its target fails with 54000. NDJSON has no limit.',
    ),
    totalRequestBytes: optional(
      size('1B', '1024GB'),
      'The memory that the requests of all unfinished queries and jobs may hold. Past it, a request gets a 429, and a large one that was accepted waits to be planned. Unset: 16 times `requestBytes`, and at least 256MB.',
    ),
    totalResponseBytes: optional(
      size('1B', '1024GB'),
      'The total size of the answers that callers have not yet read. Past it, the largest unfinished result fails with 54000. Unset: twice `responseBytes`, and at least 64MB.',
    ),
    messageBytes: setting(
      size('1B', '2GB'),
      '256MB',
      'The largest message from a server, such as one row. A larger row fails its target with 54000.',
    ),
    reduceBytes: setting(
      size('1B', '1024GB'),
      '8GB',
      'The rows that all running reduces keep in temporary files. Past it, a reduce fails with 54000.',
    ),
    loadBytes: setting(size('1B', '1024GB'), '8GB', 'The largest file of a load. A larger one gets a 413.'),
    totalLoadBytes: optional(
      size('1B', '1024GB'),
      'The rows that all running loads keep in temporary files. Past it, a load gets a 429. Unset: twice `loadBytes`, and at least 64MB.',
    ),
    queuedTargets: setting(
      integer(1, 1_000_000_000),
      '100000',
      'Targets that may wait, over all requests. A request that would add more gets a 429.',
    ),
    drainMs: setting(
      duration('0ms'),
      '30s',
      'How long running work may go on after SIGTERM. Then it is canceled.',
    ),
  },
  jobs: {
    keepMs: setting(duration('0ms'), '1h', 'How long a finished job is kept. Then it is forgotten.'),
    keepBytes: setting(
      size('1B', '1024GB'),
      '512MB',
      'The memory for finished jobs. Past it, pgfan drops the results of the oldest jobs, and then the oldest jobs themselves.',
    ),
  },
  journal: {
    dsn: optional(
      text,
      'The database of the [journal](journal.md), where jobs outlast a restart and replicas share them. Unset: jobs live in memory.',
    ),
    schema: setting(schemaName, 'pgfan', "The journal's schema, which is created if it is missing."),
    takeoverMs: setting(
      duration('200ms'),
      '10s',
      'A replica that the journal has not heard from for this long loses its jobs to another.',
    ),
    keepMs: setting(
      duration('0ms', '36500d'),
      '30d',
      'How long a finished job is kept, with its results and notices. It takes the place of `jobs.keepMs`.',
    ),
    resultBytes: setting(
      size('0B', '256MB'),
      '16MB',
      'The rows kept for each job. Past it, rows are left out and marked, but never statuses or errors.',
    ),
  },
  schedules: compound('Jobs that start at set times; see [Schedules](#schedules).'),
  wire: {
    host: setting(
      host,
      '127.0.0.1',
      'The address of the [Postgres protocol listener](listener.md), which is on once any `wire` key is given.',
    ),
    port: setting(integer(0, 65_535), '7433', 'Its port; 0 takes any free one.'),
    backlog: setting(
      integer(1, 65_535),
      '4096',
      'Clients that may wait to be accepted. The kernel drops more, and may cap this number.',
    ),
    auth: setting(
      oneOf(['scram-sha-256', 'passthrough', 'trust']),
      'scram-sha-256',
      'How clients log in. With `scram-sha-256` pgfan checks the password, and with `passthrough` the server does. `trust` checks none, and is allowed only on loopback.',
    ),
    users: compound('Who may log in; see [Listener users](#listener-users).'),
    tls: {
      cert: optional(
        text,
        'A PEM certificate chain, for clients that ask for TLS. Unset: that of `http.tls`, if any.',
      ),
      key: optional(text, 'The PEM key of that certificate.'),
    },
    requireTls: setting(flag, 'false', 'Refuses logins without TLS.'),
    maxClients: setting(
      integer(1, 1_000_000),
      '10000',
      'The most clients at once. Further logins are refused with 53300.',
    ),
    loginTimeoutMs: setting(duration('1ms'), '10s', 'A client that has not logged in by then is closed.'),
    waitTimeoutMs: setting(
      duration('1ms'),
      '2min',
      'A query that has had no backend for this long fails with 53300.',
    ),
    recheckMs: setting(
      duration('0ms'),
      '1s',
      'With `passthrough`, how long pgfan accepts a password after a server has accepted it, before it asks the server again.',
    ),
  },
});

export const wireUserSchema = {
  name: required(text, 'The user name that a client gives.'),
  password: optional(
    secret,
    'Plain text, or a SCRAM verifier as in `pg_authid`. `scram-sha-256` uses it, and `passthrough` does for the admin database.',
  ),
  targets: compound('The names, groups and globs that it may use. Left out: every target.'),
  admin: setting(flag, 'false', 'Lets it use the [admin database](admin-database.md), within its `targets`.'),
};

export const connectionSchema = {
  name: required(name, 'What requests call this database. No other connection or group may have it.'),
  dsn: required(text, 'A libpq URI or keyword string.'),
  groups: compound('A list of names, each of which selects all the connections that carry it.'),
  pooler: setting(
    oneOf(['none', 'transaction']),
    'none',
    'Use `transaction` for a database behind PgBouncer in transaction mode. pgfan then does not set the notice level on the server, does not reset backends, and refuses sessions.',
  ),
  discover: {
    kind: setting(
      oneOf(['databases', 'schemas']),
      'databases',
      "What `sql` names. Schemas are those of the DSN's database, and share one pool.",
    ),
    sql: optional(
      text,
      'A query whose first column names databases or schemas. Each becomes a target, named CONNECTION.NAME.',
    ),
    everyMs: setting(duration('10ms'), '60s', 'How often that query runs again.'),
    searchPath: compound(
      "With `schemas`, a list of the schemas that follow each target's own on its search_path. Left out: none.",
    ),
  },
  ...connectionDefaults,
};

export const serverSchema = {
  host: required(text, 'The host or socket folder, spelled as in the DSNs.'),
  port: setting(integer(1, 65_535), '5432', 'Its port.'),
  maxConnections: required(
    integer(1, 100_000),
    'The most backends there, over all targets. Further work waits.',
  ),
};

export const tokenSchema = {
  name: required(
    name,
    'The name that the audit log shows for this token, and that owns its jobs and sessions.',
  ),
  token: required(token, 'The secret, sent as `Authorization: Bearer`.'),
  targets: compound('The names, groups and globs that it may use. Left out: every target.'),
  access: setting(
    oneOf(ACCESS_LEVELS),
    'read',
    '`read` forces `readOnly`; `write` may run any SQL; `admin` may also change connections, and make `notices.log` quieter.',
  ),
};

export const scheduleSchema = {
  name: required(name, "What the routes call it, and its jobs' label. No other schedule may have it."),
  cron: required(text, 'Its [times](schedules.md#times), in five fields, or six with the seconds first.'),
  timezone: setting(text, 'UTC', 'The time zone of `cron`, such as `Europe/Berlin`.'),
  as: optional(
    text,
    'The name of the token whose rights it runs with. It is required where there are tokens.',
  ),
  request: compound('The [request](api.md) of its job, without `session` and `label`. It is required.'),
};

export const sinkSchemas = {
  stdout: {},
  file: { path: required(text, 'A regular file, appended to, or a FIFO. Two sinks cannot share one.') },
  postgres: {
    dsn: required(text, 'The database that stores the notices.'),
    table: setting(text, 'pgfan_notices', 'The table that gets a row per notice.'),
  },
  transport: {
    target: required(
      text,
      "A pino transport: a package or a file, looked up from the settings file's folder.",
    ),
    options: compound('A map of any shape, handed to the transport.'),
  },
};

export const sinkType = oneOf(Object.keys(sinkSchemas) as (keyof typeof sinkSchemas)[]);

export const commonSinkSchema = {
  type: required(sinkType, 'The kind of sink, which decides its other keys.'),
  name: optional(name, 'Its label in metrics. By default the type, numbered where needed: `file`, `file_2`.'),
};
