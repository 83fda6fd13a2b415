// The coordinator that one would write instead of using `atomic`: Fastify, a `pg` pool for each target, and a table of decisions.
// It takes pgfan's steps, with the same ones side by side, and leaves recovery out.
import { randomUUID } from 'node:crypto';
import Fastify from 'fastify';
import pg from 'pg';

const { port, journalDsn, connections } = JSON.parse(process.argv[2]);

const openPool = (connectionString) => new pg.Pool({ connectionString, idleTimeoutMillis: 0 });
const pools = new Map(connections.map(({ name, dsn }) => [name, openPool(dsn)]));
const journal = openPool(journalDsn);
await journal.query(`create table decisions (id text primary key, gids json, outcome text, finished_at timestamptz);
  create index on decisions (finished_at)`);

const statement = (name, text) => (values) => journal.query({ name, text, values });
const recordGids = statement('gids', 'insert into decisions (id, gids) values ($1, $2)');
const decide = statement(
  'decide',
  'update decisions set outcome = coalesce(outcome, $2) where id = $1 returning outcome',
);
// Recovery would only repeat the work if this write were lost, so it waits for no disk.
const markFinished = statement(
  'finish',
  `update decisions set finished_at = now() where id = $1 returning set_config('synchronous_commit', 'off', true)`,
);

/** The SQL runs while the gids are being recorded, and is prepared only once they are. */
async function prepare({ target, sql, gid }, recording) {
  const client = await pools.get(target).connect();
  try {
    const { rows } = (await client.query({ text: `begin; ${sql}`, rowMode: 'array' })).at(-1);
    await recording;
    await client.query(`prepare transaction '${gid}'`);
    return { target, status: 'ok', rows };
  } catch ({ code, message }) {
    await client.query('rollback');
    return { target, status: 'error', error: { code, message } };
  } finally {
    client.release();
  }
}

const app = Fastify();
app.post('/v1/query', async ({ body: { perTarget } }) => {
  const id = randomUUID();
  const parts = Object.entries(perTarget).map(([target, { sql }], place) => ({
    target,
    sql,
    gid: `${id}:${place}`,
  }));
  const recording = recordGids([id, JSON.stringify(parts.map(({ target, gid }) => ({ target, gid })))]);
  const results = await Promise.all(parts.map((part) => prepare(part, recording)));
  const prepared = parts.filter((_, place) => results[place].status === 'ok');
  const [{ outcome }] = (await decide([id, prepared.length === parts.length ? 'committed' : 'rolledBack']))
    .rows;
  const verb = outcome === 'committed' ? 'commit' : 'rollback';
  await Promise.all(prepared.map(({ target, gid }) => pools.get(target).query(`${verb} prepared '${gid}'`)));
  await markFinished([id]);
  return { id, atomic: { outcome, pending: [] }, results };
});
await app.listen({ host: '127.0.0.1', port });
