// The gateway that one would write instead of pgfan: Fastify, a pool for each target, and pino.
import Fastify from 'fastify';
import pino from 'pino';

const { port, dsn, names, driver, logFile } = JSON.parse(process.argv[2]);

// Both drivers would make a Date of each timestamp, which is slower and loses the microseconds.
const TIMESTAMPTZ = 1184;
const asText = (text) => text;
const tls = dsn.endsWith('sslmode=require') && { rejectUnauthorized: false };
const url = dsn.split('?')[0];

/** Each driver returns a function that opens a pool. A pool is a function that runs a query and returns its rows. */
const DRIVERS = {
  async pg() {
    const { default: pg } = await import('pg');
    pg.types.setTypeParser(TIMESTAMPTZ, asText);
    const statementNames = new Map();
    const nameOf = (text) =>
      statementNames.get(text) ?? statementNames.set(text, `s${statementNames.size}`).get(text);
    return (onNotice) => {
      const pool = new pg.Pool({ connectionString: url, ssl: tls, idleTimeoutMillis: 0 });
      pool.on('connect', (client) => client.on('notice', onNotice));
      return async (text, values) =>
        (await pool.query({ text, values, name: values && nameOf(text), rowMode: 'array' })).rows;
    };
  },

  async postgres() {
    const { default: postgres } = await import('postgres');
    const types = { date: { to: TIMESTAMPTZ, from: [TIMESTAMPTZ], serialize: asText, parse: asText } };
    return (onNotice) => {
      const sql = postgres(url, { ssl: tls, types, onnotice: onNotice });
      return (text, values) => sql.unsafe(text, values, { prepare: true }).values();
    };
  },
};

// Lines are written in batches, and the last batch as soon as a fan-out ends.
const destination = pino.destination({ dest: logFile, sync: true, minLength: 16_000 });
const log = pino({ base: undefined }, destination);
const openPool = await DRIVERS[driver]();
const pools = new Map(
  names.map((target) => {
    const targetLog = log.child({ target });
    return [target, openPool(({ severity, code, message }) => targetLog.info({ severity, code }, message))];
  }),
);

const app = Fastify();
app.post('/v1/query', async ({ body: { targets, sql, params } }) => {
  const run = (target) =>
    pools
      .get(target)(sql, params)
      .then(
        (rows) => ({ target, status: 'ok', rows }),
        ({ code, message }) => ({ target, status: 'error', error: { code, message } }),
      );
  const results = await Promise.all((targets === '*' ? names : targets).map(run));
  destination.flush(); // Without a callback it does not fsync, which no other peer does either.
  return { results };
});
await app.listen({ host: '127.0.0.1', port });
