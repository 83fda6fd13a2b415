import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { newBank, transfer } from '../gateway/atomic/bank.js';
import { gatesIn } from '../support/jobs.js';
import { queryJournal } from '../support/journal.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { eventually, jsonLines, serve } from '../support/service.js';
import { pgfan, proxyTo, start } from './support.js';

// Most of these tests start the command several times.
vi.setConfig({ testTimeout: 90_000 });

const QUICK = { takeoverMs: 1000 };
const COMMITTED = { outcome: 'committed', pending: [] };
const ROLLED_BACK =
  'Rolled back on all 2 targets, because east failed. Nothing committed, so it is safe to retry.';

function fileOf(content: object | string): string {
  const file = join(tempFolder(), 'file');
  writeFileSync(file, typeof content === 'string' ? content : JSON.stringify(content));
  return file;
}

function query(...given: Parameters<typeof transfer>): string[] {
  return ['query', '--atomic', '--request', fileOf({ perTarget: transfer(...given).perTarget })];
}

test('every format commits, and a rollback shows only its cause', async () => {
  const { direct, balances } = await newBank();
  const url = ['--url', (await serve(direct)).url];
  const run = (amount: number, format: string) => pgfan([...query(amount), ...url, '--format', format]);
  const printed: Record<string, string> = {};
  for (const format of ['table', 'csv', 'json', 'ndjson']) {
    const { code, stdout, stderr } = await run(10, format);
    expect([code, stderr]).toEqual([
      0,
      expect.stringMatching(/^2 targets: 2 ok .*\)\.\nCommitted on all 2 targets\.\n$/),
    ]);
    printed[format] = stdout;
  }
  expect(printed.table).toMatch(/east +90\nwest +110/);
  expect(printed.csv).toContain('east,80\r\nwest,120');
  expect(JSON.parse(printed.json!).atomic).toEqual(COMMITTED);
  expect(jsonLines(printed.ndjson!).at(-1).atomic).toEqual(COMMITTED);

  const [table, json] = await Promise.all([run(500, 'table'), run(500, 'json')]);
  expect([table.code, json.code, JSON.parse(json.stdout).atomic.outcome]).toEqual([1, 1, 'rolledBack']);
  expect(table.stderr).toMatch(/^east: ERROR 23514[^]*2 targets: 1 failed, 1 rolled back/);
  expect(table.stderr).toContain(ROLLED_BACK);
  expect(table.stderr).not.toMatch(/\b40000\b/);

  const dry = await pgfan([...query(), ...url, '--dry-run']);
  expect([dry.code, dry.stderr]).toEqual([0, expect.stringMatching(/Dry run: rolled back\.\n$/)]);
  expect(await pgfan([...query(), ...url, '--waves', '1'])).toMatchObject({ code: 2 });
  expect(await balances()).toEqual([60, 140]);
});

test('a job is reported alike by jobs wait and jobs show', async () => {
  const { direct, balances } = await newBank();
  const url = ['--url', (await serve(direct)).url];
  const submit = async (amount: number) =>
    (await pgfan([...query(amount), ...url, '--detach'])).stdout.trim();
  const good = await submit(10);
  const waited = await pgfan(['jobs', 'wait', good, ...url, '--format', 'json']);
  expect(waited).toMatchObject({ code: 0, stderr: expect.stringContaining('Committed on all 2 targets.') });
  expect(JSON.parse(waited.stdout).atomic).toEqual(COMMITTED);
  const bad = await submit(500);
  const failed = { code: 1, stderr: expect.stringContaining(ROLLED_BACK) };
  expect(await pgfan(['jobs', 'wait', bad, ...url])).toMatchObject(failed);
  expect(await pgfan(['jobs', 'show', bad, '--config', fileOf(direct)])).toMatchObject(failed);
  expect(await balances()).toEqual([90, 110]);
});

test('in process, a query and a load leave nothing unfinished in the journal', async () => {
  const { direct, east, balances } = await newBank();
  const config = ['--config', fileOf(direct)];
  const unfinished = () => queryJournal(direct.journal, 'select from transactions where finished_at is null');
  const load = ['load', fileOf('balance\n7\n'), '--table', 'account', '--replace', '--atomic'];
  for (const [args, code, says, after] of [
    [query(), 0, 'Committed on all 2 targets.', [90, 110]],
    [query(500), 1, ROLLED_BACK, [90, 110]],
    [load, 0, 'Committed on all 2 targets.', [7, 7]],
  ] as const) {
    expect(await pgfan([...args, ...config])).toMatchObject({ code, stderr: expect.stringContaining(says) });
    expect([await unfinished(), await balances()]).toEqual([[], after]);
  }
  for (const args of [['query', '--atomic', 'select'], ['transactions']])
    expect(await pgfan([...args, '--db', `east=${east.dsn}`])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('journal.dsn'),
    });
});

test('Ctrl-C rolls back before the decision, and tells of the commit after it', async () => {
  const { proxied, links, west, balances, prepared, untilPrepared } = await newBank();
  const config = ['--config', fileOf(proxied)];
  const gates = await gatesIn(west);
  const early = start([...query(10, { west: gates.sql() }), ...config]);
  await Promise.all([untilPrepared(1), gates.reached()]);
  early.child.kill('SIGINT');
  expect(await early.exited).toMatchObject({
    code: 130,
    stderr: expect.stringContaining('Rolled back on all 2'),
  });
  expect([await prepared(), await balances()]).toEqual([[], [100, 100]]);

  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const late = start([...query(), ...config]);
  await reached;
  late.child.kill('SIGINT');
  await eventually(() => expect(late.output.stderr).toContain('Canceling'));
  links.west.resume();
  expect(await late.exited).toMatchObject({
    code: 130,
    stderr: expect.stringContaining('Committed on all 2'),
  });
  expect(await balances()).toEqual([90, 110]);
});

test('a second Ctrl-C claims no outcome, and names the command that recovers', async () => {
  const { proxied, direct, links, balances } = await newBank(QUICK);
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const { child, output, exited } = start([...query(), '--config', fileOf(proxied), '--format', 'ndjson']);
  await reached;
  await eventually(() => expect(output.stdout).toContain('"start"'));
  child.kill('SIGINT');
  await eventually(() => expect(output.stderr).toContain('Canceling'));
  child.kill('SIGINT');
  const { code, stderr } = await exited;
  expect([code, stderr]).toEqual([
    130,
    expect.stringMatching(/The outcome is unknown[^]*transactions recover --config/),
  ]);
  expect(stderr).toContain('Left without waiting');
  expect(stderr).not.toMatch(/Committed|Rolled back|safe to retry/);
  links.west.cut();
  const recover = ['transactions', 'recover', '--config', fileOf(direct)];
  await eventually(async () => expect((await pgfan(recover)).code).toBe(0));
  expect(await balances()).toEqual([90, 110]);
});

test('a lost service leaves the outcome unknown, and the command that it names tells it', async () => {
  const { proxied, links, untilPrepared } = await newBank();
  const { url } = await serve(proxied);
  const proxy = await proxyTo(url, () => undefined);
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const { exited, output } = start([...query(), '--url', proxy.url, '--format', 'ndjson']);
  await reached;
  await eventually(() => expect(output.stdout).toContain('"start"'));
  proxy.close();
  const { code, stderr } = await exited;
  expect([code, stderr]).toEqual([
    1,
    expect.stringContaining('The outcome is unknown. Every target commits, or none.'),
  ]);
  expect(stderr).not.toMatch(/Committed|Rolled back|safe to retry/);
  links.west.resume();
  await untilPrepared(0);
  const [, id] = /pgfan transactions show (\S+) --url http/.exec(stderr)!;
  expect((await pgfan(['transactions', 'show', id!, '--url', url])).stdout).toContain(`${id} is committed.`);
});

test('a journal that is lost at the decision leaves it in doubt', async () => {
  const { proxied, direct, links, untilPrepared } = await newBank(QUICK);
  const reached = links.journal.stallAt("coalesce(outcome, 'committed')", 'toServer');
  const { exited } = start([...query(), '--config', fileOf(proxied)]);
  await reached;
  await links.journal.close();
  expect(await exited).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(
      /In doubt[^]*pending.*: east, west\n.*transactions show.*\n.*transactions recover --config/,
    ),
  });
  expect((await pgfan(['transactions', 'recover', '--config', fileOf(direct)])).code).toBe(0);
  await untilPrepared(0);
});

test('a pending target is named, listed with its error and gid, and recovered without a service', async () => {
  const { proxied, direct, links, balances, prepared, untilPrepared } = await newBank();
  const config = ['--config', fileOf(proxied)];
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const { exited } = start([...query(), ...config, '--quiet', '--label', 'rent\x1b[0m']);
  await reached;
  await links.west.close();
  const { code, stderr } = await exited;
  expect([code, stderr]).toEqual([
    0,
    expect.stringMatching(/Committed on all 2 targets\.\nStill pending.*: west\n/),
  ]);
  const [, id] = /transactions show (\S+)/.exec(stderr)!;

  const [listed, json, shown] = await Promise.all([
    pgfan(['transactions', ...config]),
    pgfan(['transactions', ...config, '--format', 'json']),
    pgfan(['transactions', 'show', id!, ...config]),
  ]);
  expect(listed.stdout).toMatch(new RegExp(`${id} .* [\\d.]+ m?s +committed +west +rent.* west: \\w`));
  expect(listed.stdout + shown.stdout).not.toContain('\x1b');
  expect(JSON.parse(json.stdout).transactions).toMatchObject([{ id, pending: ['west'] }]);
  expect(shown.stdout).toContain(`west: ${(await prepared())[0]}\n  Latest error: `);
  expect(await pgfan(['transactions', 'recover', ...config])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining(id!),
  });

  expect(await pgfan(['transactions', 'recover', '--config', fileOf(direct)])).toMatchObject({
    code: 0,
    stderr: 'No atomic transaction is unfinished.\n',
  });
  await untilPrepared(0);
  expect(await balances()).toEqual([90, 110]);
});

test('a target that lost its transaction is not said to have committed, and forget ends the tries', async () => {
  const { proxied, links, west, prepared, untilPrepared } = await newBank();
  const url = ['--url', (await serve(proxied)).url];
  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const { exited } = start([...query(), ...url]);
  await reached;
  await untilPrepared(1);
  const [gid] = await prepared();
  await west.query(`rollback prepared '${gid}'`);
  links.west.resume();
  const { code, stderr } = await exited;
  expect([code, stderr]).toEqual([
    1,
    expect.stringMatching(/40003[^]*may not have been carried out on west/),
  ]);
  expect(stderr).not.toMatch(/Committed on|locks held/);

  const [, id] = /transactions show (\S+)/.exec(stderr)!;
  expect(await pgfan(['transactions', 'forget', id!, ...url])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(gid!),
    stderr: expect.stringContaining('COMMIT PREPARED'),
  });
  expect(await pgfan(['transactions', ...url])).toMatchObject({ code: 0, stdout: '' });
  expect(await pgfan(['transactions', 'show', 'nope', ...url])).toMatchObject({ code: 2 });
});

test.each([
  ['before', 'journal', "coalesce(outcome, 'committed')", 2, [100, 100]],
  ['after', 'west', 'COMMIT PREPARED', 1, [90, 110]],
] as const)(
  'a replica recovers what a command left that was killed %s its decision',
  async (_, link, text, count, after) => {
    const { proxied, direct, links, balances, untilPrepared } = await newBank(QUICK);
    const reached = links[link].stallAt(text, 'toServer');
    const { child, exited } = start([...query(), '--config', fileOf(proxied)]);
    await reached;
    await untilPrepared(count);
    child.kill('SIGKILL');
    await exited;
    for (const each of Object.values(links)) each.cut();
    await serve(direct);
    await untilPrepared(0);
    expect(await balances()).toEqual(after);
  },
);

test("check gives each server's limit and anyone's prepared transactions, and neither is a failure", async () => {
  const [none, some] = await Promise.all(
    ['0', '3'].map((limit) => startPostgres({ settings: { max_prepared_transactions: limit } })),
  );
  for (const server of [none!, some!]) onTestFinished(() => server.destroy());
  await queryOnce(some!.dsn('template1'), "begin; prepare transaction 'theirs'");
  const args = ['check', `a=${none!.dsn()}`, `b=${some!.dsn()}`, `c=${some!.dsn()}`];
  const [table, json] = await Promise.all([pgfan(args), pgfan([...args, '--format', 'json'])]);
  expect([table.code, json.code]).toEqual([0, 0]);
  expect(table.stdout).toMatch(
    /is 0 for a, so atomic.*\n.* is 3 for b, c\.\nThe server of b, c has 1 prepared transaction, the oldest for \d/,
  );
  const [a, b] = JSON.parse(json.stdout).checks;
  expect([a.maxPreparedTransactions, a.preparedTransactions]).toEqual([0, undefined]);
  expect(b).toMatchObject({
    maxPreparedTransactions: 3,
    preparedTransactions: { count: 1, oldestMs: expect.any(Number) },
  });
});
