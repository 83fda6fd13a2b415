// The journal's tables, and their creation. docs/architecture.md describes the format.
import { createHash } from 'node:crypto';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SetupError } from '../../errors.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';

export const JOURNAL_FORMAT = 1;

/** Callers' own text is stored as a JSON string, since it may hold what a Postgres text cannot, such as NUL. */
const TABLES = `
CREATE TABLE format (version int NOT NULL, id text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 16));
INSERT INTO format VALUES (${JOURNAL_FORMAT});

CREATE TABLE replicas (
  id text PRIMARY KEY,
  takes_jobs boolean NOT NULL,
  expires_at timestamptz NOT NULL
);

CREATE TABLE jobs (
  id text PRIMARY KEY,
  caller text NOT NULL,
  label text,
  status text NOT NULL DEFAULT 'queued',
  created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  finished_at timestamptz,
  duration_ms float8,
  migrate text,
  dry_run boolean NOT NULL,
  sql_head text NOT NULL,
  target_count int NOT NULL,
  scope text NOT NULL,
  idempotency_key text,
  fingerprint text,
  retries jsonb NOT NULL DEFAULT '{}',
  replica text,
  epoch int NOT NULL DEFAULT 1,
  writes int8 NOT NULL DEFAULT 0,
  cancel text,
  deleted boolean NOT NULL DEFAULT false,
  result_count int NOT NULL DEFAULT 0,
  notice_count int8 NOT NULL DEFAULT 0,
  notice_bytes int8 NOT NULL DEFAULT 0,
  counts json,
  states bytea,
  extras bytea,
  reduced_outcome json,
  reduced_recording bytea
);
CREATE UNIQUE INDEX ON jobs (caller, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX ON jobs (created_at);
CREATE INDEX ON jobs (caller, created_at);
CREATE INDEX ON jobs (status, created_at);
CREATE INDEX ON jobs (left(label, 200), created_at) WHERE label IS NOT NULL;
CREATE INDEX ON jobs (finished_at);

CREATE TABLE job_requests (
  job text PRIMARY KEY,
  body bytea NOT NULL,
  selection json NOT NULL
);

CREATE TABLE job_targets (
  job text,
  place int,
  state int2 NOT NULL,
  changed_at timestamptz NOT NULL,
  attempt json,
  position int,
  outcome json,
  result bytea,
  recording bytea,
  PRIMARY KEY (job, place)
);
CREATE INDEX ON job_targets (job, position) WHERE position IS NOT NULL;

CREATE TABLE job_notices (
  job text,
  first int8,
  count int NOT NULL,
  end_byte int8 NOT NULL,
  lines bytea NOT NULL,
  PRIMARY KEY (job, first)
);

CREATE TABLE queue_jobs (
  job text PRIMARY KEY,
  queue int8 NOT NULL,
  concurrency int NOT NULL,
  priority int NOT NULL,
  epoch int NOT NULL DEFAULT 1,
  writes int8 NOT NULL DEFAULT 0,
  held int NOT NULL DEFAULT 0,
  wanted int NOT NULL DEFAULT 0,
  served_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX ON queue_jobs (queue);

CREATE TABLE transactions (
  id text,
  epoch int,
  caller text NOT NULL,
  label text,
  replica text,
  created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  participants json NOT NULL,
  outcome text,
  xids json,
  pending int[] NOT NULL,
  errors json,
  watched boolean NOT NULL DEFAULT false,
  retry_at timestamptz DEFAULT clock_timestamp(),
  finished_at timestamptz,
  PRIMARY KEY (id, epoch)
);
CREATE INDEX ON transactions (finished_at);
CREATE INDEX ON transactions (retry_at) WHERE retry_at IS NOT NULL;

CREATE TABLE job_counts (
  label_key bytea,
  hour int,
  caller text,
  status text,
  jobs int8 NOT NULL,
  PRIMARY KEY (label_key, hour, caller, status)
);

CREATE TABLE schedules (
  name text PRIMARY KEY,
  digest text,
  defined_at timestamptz NOT NULL,
  settled_at timestamptz,
  last_job text,
  last_miss text
);

CREATE TABLE pruned_jobs (
  id text PRIMARY KEY,
  caller text NOT NULL,
  number int8 GENERATED ALWAYS AS IDENTITY UNIQUE
)`;

export const TABLE_NAMES: string[] = TABLES.match(/(?<=^CREATE TABLE )\w+/gm)!;

/** A key for an advisory lock, or a name for a channel, that no other journal in the database has. */
export function keyOf(schema: string, purpose: string): string {
  return String(createHash('sha256').update(`pgfan ${purpose}:${schema}`).digest().readBigUInt64BE() >> 1n);
}

/** Creates the journal if it is missing, and gives its id. Throws a SetupError, with nothing written, for one that cannot be used. */
export async function openSchema(backend: Backend, schema: string): Promise<string> {
  checkEncoding(backend);
  if ((await findSchema(backend, schema)) !== 'journal') {
    await command(backend, `BEGIN; SELECT pg_advisory_xact_lock(${keyOf(schema, 'creation')})`);
    const found = await findSchema(backend, schema);
    if (found === 'nothing') await command(backend, `CREATE SCHEMA ${quoteIdentifier(schema)}`);
    await command(backend, found === 'journal' ? 'COMMIT' : `${TABLES}; COMMIT`);
  }
  await readFormat(backend, schema);
  return (await command(backend, 'SELECT id FROM format'))[0]![0]!;
}

export function checkEncoding(backend: Backend): void {
  const encoding = backend.parameters.get('server_encoding');
  if (encoding !== 'UTF8' && encoding !== 'SQL_ASCII')
    throw new SetupError(`journal.dsn: its database has the encoding ${encoding}, and a journal needs UTF8`);
}

/** Throws a SetupError for a format that is newer than this pgfan's. */
export async function readFormat(backend: Backend, schema: string): Promise<number> {
  const [[version] = []] = await command(
    backend,
    `SELECT max(version) FROM ${quoteIdentifier(schema)}.format`,
  );
  if (Number(version) > JOURNAL_FORMAT) {
    throw new SetupError(
      `the journal in the schema ${quoteIdentifier(schema)} has format ${version}, from a newer pgfan than this one, which reads format ${JOURNAL_FORMAT}; upgrade pgfan`,
    );
  }
  return Number(version);
}

async function findSchema(backend: Backend, schema: string): Promise<'nothing' | 'schema' | 'journal'> {
  const [row] = await command(
    backend,
    `SELECT c.oid FROM pg_namespace n LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = 'format'
    WHERE nspname = ${quoteLiteral(schema)}`,
  );
  return !row ? 'nothing' : row[0] ? 'journal' : 'schema';
}
