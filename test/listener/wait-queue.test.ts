import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { createDatabase } from '../support/postgres.js';
import { eventually } from '../support/service.js';
import { errorOf, send, WireClient } from '../support/wire-client.js';

const LOG = 'create table log (at serial, who text)';
const ORDER = "select string_agg(who, ' ' order by at) as who from log";
const logInsert = (who: string) => `insert into log (who) values ('${who}')`;

/** Clients that ask again as soon as they are answered, so that someone is always waiting. */
async function startBusyClients(pooler, sql = 'select pg_sleep(0.002)') {
  const clients: WireClient[] = await Promise.all(Array.from({ length: 8 }, () => pooler.login()));
  const answers: string[] = [];
  let going = true;
  const loops = clients.map(async (client) => {
    while (going) answers.push(await client.value(sql));
  });
  const untilMore = (count: number, from = answers.length) =>
    eventually(async () => expect(answers.length).toBeGreaterThan(from + count));
  await untilMore(20);
  return { answers, untilMore, stop: () => ((going = false), Promise.all(loops)) };
}

/** Queues each of `arrivals` behind the holder's transaction, commits it, and gives the order of service. */
async function servedAfter(holder: WireClient, pooler, arrivals: string) {
  const names = arrivals.split(' ');
  const answers: Promise<unknown>[] = [];
  for (const name of names) {
    const client = name.startsWith('http') ? undefined : await pooler.login();
    await pooler.untilWaiting(
      answers.push(client ? client.rows(logInsert(name)) : pooler.run(logInsert(name))),
    );
  }
  await holder.rows('commit');
  await Promise.all(answers);
  await pooler.untilWaiting(0);
  return holder.value(ORDER);
}

test.each(['a http b c', 'a b c http1 http2 d'])(
  'clients and HTTP callers are served as they came: %s',
  async (arrivals) => {
    const pooler = await servePooler(LOG);
    const holder = await pooler.login();
    await holder.rows('begin');
    expect(await servedAfter(holder, pooler, arrivals)).toBe(arrivals);
  },
);

test('a client does not inherit the place of one who was handed a slot', async () => {
  const pooler = await servePooler(LOG);
  const [first, second] = [await pooler.login(), await pooler.login()];
  await first.rows('begin');
  const begun = second.rows('begin');
  await pooler.untilWaiting(1);
  await Promise.all([first.rows('commit'), begun]);
  expect(await servedAfter(second, pooler, 'http a')).toBe('http a');
});

test('those who give up waiting cost no one their place, and the pool no slot', async () => {
  const pooler = await servePooler(LOG);
  const [holder, ...clients] = await Promise.all([1, 2, 3, 4, 5].map(() => pooler.login()));
  await holder.rows('begin');
  for (const [index, client] of clients.entries()) {
    client.write(send.query(logInsert(String(index))));
    await pooler.untilWaiting(index + 1);
  }
  await clients[0].cancel();
  clients[2].socket.destroy();
  expect(errorOf(await clients[0].until())?.C).toBe('57014');
  await pooler.untilWaiting(2);
  await holder.rows('commit');
  await clients[3].until();
  expect((await pooler.run(ORDER)).rows).toEqual([['1 3']]);
});

test('a backend that passes between waiting clients takes on the settings of each', async () => {
  const pooler = await servePooler();
  const zones = ['Asia/Tokyo', 'Asia/Tokyo', 'Europe/Oslo', 'America/Lima'];
  const clients = await Promise.all(zones.map((TimeZone) => pooler.login({ TimeZone })));
  for (let round = 0; round < 10; round++)
    expect(await Promise.all(clients.map((client) => client.value('show timezone')))).toEqual(zones);
});

test('busy clients keep no HTTP caller from its pool', async () => {
  const pooler = await servePooler();
  const busyClients = await startBusyClients(pooler);
  expect((await pooler.run('select 1')).rows).toEqual([[1]]);
  await busyClients.untilMore(20);
  await busyClients.stop();
});

test("busy clients keep no other pool from its server's budget", async () => {
  const [db, other] = [await createDatabase(), await createDatabase()];
  const { hostname, port } = new URL(db.dsn);
  const connections = [
    { name: 'db', dsn: db.dsn, pool: { max: 1 } },
    { name: 'other', dsn: other.dsn },
  ];
  const servers = [{ host: hostname, port: Number(port), maxConnections: 1 }];
  const pooler = await servePooler(undefined, {}, {}, { connections, servers });
  const busyClients = await startBusyClients(pooler);
  const outsider = await WireClient.login(pooler.port, 'other');
  expect(await outsider.value('select current_database()')).toBe(other.name);
  await busyClients.stop();
});

test('a pool that is made smaller shrinks under busy clients', async () => {
  const pooler = await servePooler(undefined, { pool: { max: 3 } });
  const busyClients = await startBusyClients(pooler, 'select pg_backend_pid() from pg_sleep(0.002)');
  await eventually(async () => expect(new Set(busyClients.answers).size).toBe(3));
  pooler.reload({ pool: { max: 1 } });
  await eventually(async () => expect(new Set(busyClients.answers.slice(-30)).size).toBe(1));
  await busyClients.stop();
});
