import { expect, onTestFinished, test, vi } from 'vitest';
import { allResults } from '../../src/cli/service/job-results.js';
import { createClient } from '../../src/client/client.js';
import { PgfanError } from '../../src/client/error.js';
import { throughOutages } from '../../src/client/outages.js';
import { gatesIn } from '../support/jobs.js';
import { newJournal, serveReplica } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually } from '../support/service.js';
import { pgfan, proxyTo, start } from './support.js';

const unwrapped = (text: string) => text.replace(/\s+/g, ' ');

test('rows over journal.resultBytes are reported as missing, in every format', async () => {
  const db = await createDatabase();
  const { url, finish } = await serveReplica(await newJournal({ resultBytes: 50_000 }), {
    connections: copies(1, db.dsn),
  });
  const sql = "select repeat('x', 1000) from generate_series(1, 100)";
  const plain = await finish({ sql });
  const reduced = await finish({ sql, reduce: { on: 't1', sql: 'select * from results' } });
  const runs = [
    ['wait', plain, 'table'],
    ['show', plain, 'csv'],
    ['wait', plain, 'json'],
    ['show', reduced, 'csv'],
  ].map(([command, id, format]) =>
    pgfan(['jobs', command!, id!, '--format', format!, '--url', url, '--quiet']),
  );
  for (const { code, stderr } of await Promise.all(runs)) {
    expect(code).toBe(1);
    expect(unwrapped(stderr)).toMatch(
      /left out( for t1)?, since the job's rows were over journal.resultBytes/,
    );
  }
});

test('rows that were lost with a replica are reported as such by the command, CSV and reduce', async () => {
  const db = await createDatabase('create table t (n int)');
  const gates = await gatesIn(db);
  const journal = await newJournal({ takeoverMs: 1000 });
  const document = { connections: copies(1, db.dsn) };
  const first = await serveReplica(journal, document);
  const sql = `insert into t ${gates.sql()} returning n`;
  const plain = await first.submit({ sql });
  const reduced = await first.submit({ sql, reduce: { on: 't1', sql: 'select * from results' } });
  await gates.reached(2);
  first.link.stall();
  await gates.open();
  await eventually(async () => expect(await db.query('select from t')).toHaveLength(2));

  const { url, call, get, wait } = await serveReplica(journal, document);
  await wait([plain, reduced]);
  const cause = 't1 (it committed, but its rows were lost with the replica that ran it)';
  const csv = await call('GET', `/v1/jobs/${plain}/results`, undefined, { headers: { accept: 'text/csv' } });
  expect([csv.status, csv.body.detail]).toEqual([502, expect.stringContaining(cause)]);
  expect((await get(`${reduced}/results`)).reduced.error.message).toContain(cause);
  const { code, stdout, stderr } = await pgfan(['jobs', 'wait', plain, '--format', 'csv', '--url', url]);
  expect([code, stdout]).toEqual([1, '']);
  expect(unwrapped(stderr)).toContain('The SQL committed on t1, but any rows that it returned were lost');
});

test.each(['the journal', 'a replica'])(
  'the command and the client wait out the loss of %s',
  async (lost) => {
    const db = await createDatabase();
    const gates = await gatesIn(db);
    const replica = await serveReplica(await newJournal({ takeoverMs: 2000 }), {
      connections: copies(2, db.dsn),
    });
    let isBadGateway = false;
    const proxy = await proxyTo(replica.url, () => (isBadGateway ? 502 : undefined));
    const id = await replica.submit({ perTarget: { t1: { sql: 'select 2' }, t2: { sql: gates.sql() } } });
    const { child, exited } = start(['jobs', 'wait', id, '--format', 'csv', '--url', proxy.url]);
    let warned = '';
    child.stderr!.on('data', (chunk) => (warned += chunk));
    const onOutage = vi.fn();
    const following = createClient({ url: proxy.url }).jobs.followResults(id, { onOutage });
    const results = following[Symbol.asyncIterator]();
    expect((await results.next()).value.target).toBe('t1');
    await eventually(() => expect(proxy.paths).toContain('/v1/jobs/wait'));

    if (lost === 'a replica') isBadGateway = true;
    else replica.link.stall();
    const second = results.next();
    await eventually(() => expect(unwrapped(warned)).toContain('kept in the journal, and the wait goes on'));
    await eventually(() => expect(onOutage).toHaveBeenCalled());
    isBadGateway = false;
    replica.link.heal();
    await gates.open();

    expect([(await second).value.target, (await results.next()).done]).toEqual(['t2', true]);
    const { code, stdout, stderr } = await exited;
    expect([code, stdout]).toEqual([0, 'pgfan_target,?column?\r\nt1,2\r\nt2,1\r\n']);
    expect(stderr).not.toContain('forgotten');
  },
);

test('a service that stays out of reach is given up after a minute, and at once without a journal', async () => {
  let now = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  for (const [hasJournal, tries] of [
    [true, 3],
    [false, 1],
  ] as const) {
    const read = vi.fn(async () => {
      now += 40_000;
      throw new PgfanError('unreachable', 'refused');
    });
    await expect(throughOutages({ hasJournal }, read)).rejects.toThrow('refused');
    expect(read).toHaveBeenCalledTimes(tries);
  }
});

test("a finished job's pages are joined into one, with every digit", async () => {
  const pages = [
    '{"id":"j","status":"running","results":[{"rows":[[0.10000000000000000001]]}],"next":1}',
    '{"id":"j","status":"ok","results":[{"rows":[]}],"groups":[],"next":2}',
  ];
  const jobs = {
    results: async (_id: string, { after = 0 }) => ({ ...JSON.parse(pages[after]!), raw: pages[after] }),
  };
  const { results, raw } = await allResults(jobs as any, 'j', { raw: true });
  expect(results).toHaveLength(2);
  expect(raw).toBe(
    '{"id":"j","status":"ok","results":[{"rows":[[0.10000000000000000001]]},{"rows":[]}],"groups":[],"next":2}',
  );
});
