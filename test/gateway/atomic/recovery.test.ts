import { expect, onTestFinished, test } from 'vitest';
import { createGateway } from '../../../src/embed.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { gatesIn, jobsOf } from '../../support/jobs.js';
import { newJournal, queryJournal } from '../../support/journal.js';
import { queryOnce, startPostgres } from '../../support/postgres.js';
import { serveProcess } from '../../support/process.js';
import { eventually, serve } from '../../support/service.js';
import { newBank, transfer } from './bank.js';

const QUICK = { takeoverMs: 1000 };

/** Each step is reached by holding a request on one link, or its answer, with so many transactions prepared by then. */
const STEPS = [
  ['before the journal has the gids', 'journal', 'INSERT INTO transactions', 'toServer', 0, false],
  ['before the second PREPARE arrives', 'west', 'PREPARE TRANSACTION', 'toServer', 1, false],
  ['before the second PREPARE is heard', 'west', 'PREPARE TRANSACTION', 'toClient', 2, false],
  ['before the decision arrives', 'journal', "coalesce(outcome, 'committed')", 'toServer', 2, false],
  ['before the decision is heard', 'journal', "coalesce(outcome, 'committed')", 'toClient', 2, true],
  ['between the two commits', 'west', 'COMMIT PREPARED', 'toServer', 1, true],
  ['before the end is recorded', 'journal', 'SET replica = NULL, errors = NULL', 'toServer', 0, true],
] as const;

test.each(STEPS)('pgfan is killed %s', async (_, link, text, direction, count, commits) => {
  const rounds = [false, true].map(async (isJob) => {
    const { proxied, direct, links, balances, untilPrepared } = await newBank(QUICK);
    const victim = await serveProcess(proxied);
    const reached = links[link].stallAt(text, direction);
    const answer = victim.call('POST', isJob ? '/v1/jobs' : '/v1/query', transfer()).catch(() => undefined);
    await reached;
    if (isJob) await answer;
    await untilPrepared(count);
    const decided = 'select from transactions where outcome is not null';
    if (commits)
      await eventually(async () => expect(await queryJournal(direct.journal, decided)).toHaveLength(1));
    victim.child.kill('SIGKILL');
    await victim.exited;
    for (const each of Object.values(links)) each.cut();

    const replica = await serve(direct);
    if (isJob) {
      // A job that had not committed runs again.
      const { id } = (await answer)!.body;
      const results = await jobsOf(replica).results(id);
      expect(results).toMatchObject(
        Array(2).fill(commits ? { status: 'ok', rowsLost: true } : { status: 'ok', rowCount: 1 }),
      );
      expect((await jobsOf(replica).get(`${id}/results`)).atomic).toEqual({
        outcome: 'committed',
        pending: [],
      });
    }
    await eventually(async () =>
      expect((await replica.call('GET', '/v1/transactions')).body.transactions).toEqual([]),
    );
    await untilPrepared(0);
    expect(await balances()).toEqual(commits || isJob ? [90, 110] : [100, 100]);
  });
  await Promise.all(rounds);
});

test("a PREPARE that lands after recovery is rolled back too, and others' transactions are left alone", async () => {
  const { proxied, direct, links, east, west, balances, prepared, untilPrepared } = await newBank(QUICK);
  const victim = await serveProcess(proxied);
  const reached = links.west.stallAt('PREPARE TRANSACTION', 'toServer');
  victim.query(transfer()).catch(() => {});
  await reached;
  await untilPrepared(1);
  const [own] = await prepared();
  const foreign = [own!.replace(/:\w+:/, ':0000000000000000:'), `theirs ${east.name}`];
  for (const gid of foreign) await east.query(`begin; prepare transaction '${gid}'`);
  victim.child.kill('SIGKILL');
  const { call } = await serve(direct);
  await eventually(async () => expect((await call('GET', '/v1/transactions')).body.transactions).toEqual([]));

  const [{ xid }] = await west.query(
    'select backend_xid::text as xid from pg_stat_activity where datname = current_database() and backend_xid is not null',
  );
  links.west.resume();
  await eventually(async () =>
    expect(await west.query(`select pg_xact_status('${xid}')`)).toEqual([{ pg_xact_status: 'aborted' }]),
  );
  await untilPrepared(foreign.length);
  expect([await prepared(), await balances()]).toEqual([foreign, [100, 100]]);
  for (const gid of foreign) await east.query(`rollback prepared '${gid}'`);
});

test('recovery waits for a live coordinator however slow, and a silent one cannot commit afterwards', async () => {
  const { proxied, direct, links, west, balances, untilPrepared } = await newBank(QUICK);
  const [coordinator, other] = [await serve(proxied), await serve(direct)];
  const gates = await gatesIn(west);
  const slow = coordinator.query(transfer(10, { west: gates.sql(1) }));
  await eventually(async () =>
    expect(await other.metric('pgfan_prepared_transactions_oldest_seconds')).toBeGreaterThan(1.5),
  );
  await other.call('POST', '/v1/transactions/recover');
  await gates.open(1);
  expect((await slow).status).toBe('ok');

  const silent = coordinator.query(transfer(10, { west: gates.sql(2) }));
  await untilPrepared(1);
  links.journal.stall();
  await untilPrepared(0);
  links.journal.resume();
  await gates.open(2);
  expect(await silent).toMatchObject({ status: 'error', atomic: { outcome: 'rolledBack', pending: [] } });
  await untilPrepared(0);
  expect(await balances()).toEqual([90, 110]);
});

test('a target that is down stays pending, whatever keepMs says, and commits when it is back', async () => {
  const { proxied, links, balances, untilPrepared } = await newBank({ ...QUICK, keepMs: 0 });
  const { query, call } = await serve(proxied);
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const answering = query(transfer());
  await reached;
  await links.west.close();
  const answer = await answering;
  expect(answer).toMatchObject({ status: 'ok', atomic: { outcome: 'committed', pending: ['west'] } });
  await eventually(async () => {
    const { body } = await call('GET', `/v1/transactions/${answer.id}`);
    expect(body).toMatchObject({
      outcome: 'committed',
      pending: ['west'],
      prepared: [{ error: expect.any(String) }],
    });
    expect(body.ageMs).toBeGreaterThan(1500);
  });
  links.west.heal();
  await links.west.listen();
  await untilPrepared(0);
  expect(await balances()).toEqual([90, 110]);
  await eventually(async () => expect((await call('GET', `/v1/transactions/${answer.id}`)).status).toBe(404));
});

test('a transaction that was rolled back by hand is not taken for committed', async () => {
  const { proxied, links, west, prepared, untilPrepared } = await newBank(QUICK);
  const { query, call } = await serve(proxied);
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const answering = query(transfer());
  await reached;
  await untilPrepared(1);
  await west.query(`rollback prepared '${(await prepared())[0]}'`);
  links.west.resume();
  const { id, ...answer } = await answering;
  expect(answer).toMatchObject({
    status: 'partial',
    atomic: { outcome: 'committed', pending: ['west'] },
    results: [{ status: 'ok' }, { status: 'unknown', error: { code: '40003' } }],
  });
  expect((await call('POST', '/v1/transactions/recover')).body.transactions).toMatchObject([
    { id, prepared: [{ target: 'west', error: expect.stringContaining('aborted') }] },
  ]);
  expect((await call('POST', `/v1/transactions/${id}/forget`)).status).toBe(204);
  expect((await call('GET', '/v1/transactions')).body.transactions).toEqual([]);
});

test('a journal lost at the decision leaves all in doubt until it is back, and one lost earlier rolls back', async () => {
  const rounds = (['toServer', 'toClient'] as const).map(async (direction) => {
    const { proxied, direct, links, balances, untilPrepared } = await newBank(QUICK);
    const { query, call } = await serve(proxied);
    const reached = links.journal.stallAt("coalesce(outcome, 'committed')", direction);
    const answering = query(transfer());
    await reached;
    const decided = 'select from transactions where outcome is not null';
    if (direction === 'toClient')
      await eventually(async () => expect(await queryJournal(direct.journal, decided)).toHaveLength(1));
    await links.journal.close();
    const { id, ...answer } = await answering;
    expect(answer).toMatchObject({
      atomic: { outcome: 'inDoubt', pending: ['east', 'west'] },
      results: Array(2).fill({ status: 'unknown', safeToRetry: false }),
    });
    expect((await call('POST', '/v1/query', transfer())).body.code).toBe('journal_unavailable');
    const settings = { ...proxied, log: { level: 'silent' } } as any;
    const embedded = await createGateway(settings);
    expect((await embedded.query({ targets: '*', sql: 'select 1', atomic: true })).atomic).toEqual({
      outcome: 'rolledBack',
      pending: [],
    });
    await embedded.close();

    links.journal.heal();
    await links.journal.listen();
    await untilPrepared(0);
    const commits = direction === 'toClient';
    expect((await call('GET', `/v1/transactions/${id}`)).body.outcome).toBe(
      commits ? 'committed' : 'rolledBack',
    );
    expect(await balances()).toEqual(commits ? [90, 110] : [100, 100]);
  });
  await Promise.all(rounds);
});

test('a job that is handed over before its decision runs again on the next replica', async () => {
  const { direct, west, balances, untilPrepared } = await newBank();
  const first = await serve(direct);
  const gates = await gatesIn(west);
  const id = await jobsOf(first).submit(transfer(10, { west: gates.sql() }));
  await untilPrepared(1);
  await first.service.close(60_000);
  const observer = await createGateway({ ...direct, log: { level: 'silent' } });
  expect(await observer.transactions.get(id)).toMatchObject({ outcome: 'undecided', pending: [] });
  await observer.close();
  const second = await serve(direct);
  await gates.open();
  expect(await jobsOf(second).results(id)).toMatchObject([{ status: 'ok' }, { status: 'ok' }]);
  expect(await balances()).toEqual([90, 110]);
});

test('another server under the same name is not asked whether a transaction committed', async () => {
  const { proxied, direct, links, balances, untilPrepared } = await newBank(QUICK);
  const stranger = await startPostgres();
  onTestFinished(() => stranger.destroy());
  const { query, close } = await serve(proxied);
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const answering = query(transfer());
  await reached;
  await links.west.close();
  await answering;
  await close();

  const connections = [direct.connections[0], { name: 'west', dsn: stranger.dsn() }];
  const misled = await serve({ ...direct, connections });
  await eventually(async () =>
    expect((await misled.call('POST', '/v1/transactions/recover')).body.transactions).toMatchObject([
      { prepared: [{ target: 'west', error: expect.stringContaining('not the one that prepared it') }] },
    ]),
  );
  await misled.close();
  await serve(direct);
  await untilPrepared(0);
  expect(await balances()).toEqual([90, 110]);
});

test('a transaction that another backend is committing is waited for, and not left pending', async () => {
  // A commit that asks for the missing standby keeps its transaction busy until it is canceled.
  const server = await startPostgres({
    settings: {
      max_prepared_transactions: '2',
      synchronous_standby_names: 'missing',
      synchronous_commit: 'local',
    },
  });
  onTestFinished(() => server.destroy());
  const link = await startFaultProxy(server);
  onTestFinished(() => link.close());
  const ask = (sql: string) => queryOnce(server.dsn(), sql);
  const { query } = await serve({
    journal: await newJournal(),
    connections: [{ name: 'west', dsn: link.dsn('postgres') }],
  });
  const reached = link.stallAt('COMMIT PREPARED', 'toServer');
  const answering = query({ atomic: true, targets: 'west', sql: 'create table made ()' });
  await reached;

  const [{ gid }] = await ask('select gid from pg_prepared_xacts');
  const byHand = queryOnce(`${server.dsn()}?options=-csynchronous_commit%3Don`, `commit prepared '${gid}'`);
  const waiting = "from pg_stat_activity where wait_event = 'SyncRep'";
  await eventually(async () => expect(await ask(`select ${waiting}`)).toHaveLength(1));
  link.resume();
  const refused = "select from pg_stat_activity where state = 'idle' and query like 'COMMIT PREPARED%'";
  await eventually(async () => expect(await ask(refused)).toHaveLength(1));
  await ask(`select pg_cancel_backend(pid) ${waiting}`);
  await byHand;
  expect(await answering).toMatchObject({ status: 'ok', atomic: { outcome: 'committed', pending: [] } });
  expect(await ask('table made')).toEqual([]);
});

test('a late PREPARE is found while another target is pending, and after the transaction is forgotten', async () => {
  const { proxied, direct, links, west, untilPrepared, prepared, east } = await newBank(QUICK);
  const victim = await serveProcess(proxied);
  const reached = links.west.stallAt('PREPARE TRANSACTION', 'toServer');
  victim.query(transfer()).catch(() => {});
  await reached;
  await untilPrepared(1);
  victim.child.kill('SIGKILL');
  const { call } = await serve({ ...direct, connections: direct.connections.slice(1) });
  const { id } = await eventually(async () => {
    const [transaction] = (await call('GET', '/v1/transactions')).body.transactions;
    expect(transaction.pending).toEqual(['east']);
    return transaction;
  });
  const [gid] = await prepared();
  const landLate = () => west.query(`begin; prepare transaction '${gid!.replace('1/2', '2/2')}'`);
  await landLate();
  await untilPrepared(1);
  await east.query(`rollback prepared '${gid}'`);
  await call('POST', `/v1/transactions/${id}/forget`);
  await landLate();
  await untilPrepared(0);
});

test('the gauges count what is prepared here while the journal is down', async () => {
  const { proxied, links, untilPrepared } = await newBank(QUICK);
  const api = await serve(proxied);
  const reached = links.journal.stallAt("coalesce(outcome, 'committed')", 'toServer');
  await jobsOf(api).submit(transfer());
  await reached;
  await links.journal.close();
  expect(await api.metric('pgfan_prepared_transactions')).toBe(2);
  expect(await api.metric('pgfan_prepared_transactions_oldest_seconds')).toBeGreaterThan(0);
  links.journal.heal();
  await links.journal.listen();
  await untilPrepared(0);
});
