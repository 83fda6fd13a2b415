// `pgfan schedules`, the history in `pgfan jobs`, and schedules in the service's own process.
import { expect, onTestFinished, test } from 'vitest';
import { pastTime } from '../../src/cli/flags.js';
import { createClient } from '../../src/index.js';
import { writeSettings } from '../config/files.js';
import { newJournal, queryJournal } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { startServiceProcess, tokenOf } from '../support/service-process.js';
import { copies, eventually, serve } from '../support/service.js';
import { pgfan } from './support.js';

const db = await createDatabase();
const connections = copies(1, db.dsn);
const leap = {
  name: 'leap',
  cron: '0 6 29 2 *',
  timezone: 'Europe/Berlin',
  as: 'writer',
  request: { targets: '*', sql: 'select 1' },
};

test('SIGHUP brings schedules, a bad reload changes nothing, and the command lists and runs them', async () => {
  const service = await startServiceProcess({ connections, schedules: [leap] });
  onTestFinished(() => service.stop());
  const env = { PGFAN_URL: service.url, PGFAN_TOKEN: tokenOf('writer') };
  const lineOf = (msg: string) =>
    eventually(() => service.log().find((line) => line.msg.startsWith(msg)) ?? expect.unreachable());

  const wrong = { ...leap, name: 'wrong', cron: '* * * * * *', request: { targets: 'nope', sql: '' } };
  service.reload({ schedules: [leap, wrong] });
  expect(await lineOf('schedule refused')).toMatchObject({ schedule: 'wrong', code: 'unknown_target' });
  service.reload({ schedules: [{ ...leap, request: { targets: '*', sqll: '' } }] });
  expect((await lineOf('the settings were not reloaded')).cause).toContain('schedules[0].request: sqll');

  const run = await pgfan(['schedules', 'run', 'leap'], env);
  const id = run.stdout.trim();
  await service.writer.call('POST', '/v1/jobs/wait', { ids: [id] });
  const [table, json, unknown] = await Promise.all([
    pgfan(['schedules'], env),
    pgfan(['schedules', '--all', '--format', 'json'], { ...env, PGFAN_TOKEN: tokenOf('admin') }),
    pgfan(['schedules', 'run', 'nope'], env),
  ]);
  expect(table.stdout).toMatch(new RegExp(`leap\\W+0 6 29 2 \\*\\W+\\d+-02-29 06:00:00 CET\\W+${id}\\W+ok`));
  expect(table.stdout).toMatch(/\nwrong was refused at .*nope/);
  expect(JSON.parse(json.stdout).schedules).toMatchObject([
    { as: 'writer', lastJob: { id } },
    { name: 'wrong' },
  ]);
  expect(unknown).toMatchObject({ code: 2, stderr: expect.stringContaining('there is no schedule "nope"') });
});

test('check and serve name the mistakes in a schedule', async () => {
  const bad = { name: 'a', cron: '0 6 31 4 *', timezone: 'Mars', request: { targets: '*' } };
  const file = writeSettings(JSON.stringify({ connections, http: { port: 0 }, schedules: [bad] }));
  for (const { code, stderr } of await Promise.all(
    ['check', 'serve'].map((name) => pgfan([name, '-c', file])),
  )) {
    expect(code).toBe(2);
    expect(stderr).toMatch(/cron: never fires.*timezone: must be.*request: sql: is required/s);
  }
});

test('jobs filters the history, and with --config reads the journal with no service', async () => {
  const journal = await newJournal();
  const settings = { connections, journal, auth: { tokens: [{ name: 'writer', token: 'secret' }] } };
  const { url, service } = await serve(settings);
  const { jobs } = createClient({ url, token: 'secret' });
  const ids: string[] = [];
  for (const [label, sql] of [
    ['a', 'select 41 + 1'],
    ['a', 'select 1 / 0'],
    ['b', 'select 1'],
  ])
    ids.push((await jobs.submit({ targets: '*', sql, label })).id);
  await jobs.wait(ids, { mode: 'all' });
  await queryJournal(
    journal,
    `update jobs set created_at = now() - interval '40 days' where id = '${ids[0]}'`,
  );

  const listed = async (...args: string[]) => {
    const { stdout } = await pgfan(['jobs', ...args, '--format', 'json'], {
      PGFAN_URL: url,
      PGFAN_TOKEN: 'secret',
    });
    return JSON.parse(stdout).jobs.map(({ id }) => ids.indexOf(id));
  };
  expect(await listed('--label', 'a', '--since', '30d')).toEqual([1]);
  expect(await listed('--until', '2h', '--since', '2020-01-01')).toEqual([0]);
  await service.close(0);

  const schedules = [{ ...leap, cron: '* * * * * *' }];
  const file = writeSettings(JSON.stringify({ ...settings, schedules }));
  const [table, shown, cancel, noJournal] = await Promise.all([
    pgfan(['jobs', '--config', file, '--status', 'ok']),
    pgfan(['jobs', 'show', ids[0], '-c', file, '--format', 'csv']),
    pgfan(['jobs', 'cancel', ids[0], '-c', file]),
    pgfan(['jobs', '-c', writeSettings(JSON.stringify({ connections }))]),
  ]);
  expect(table.stdout).toMatch(new RegExp(`${ids[2]}\\W+writer.*\n.*${ids[0]}.*40 d 0 h`));
  expect(shown).toMatchObject({ code: 0, stdout: expect.stringContaining('t1,42') });
  expect(cancel).toMatchObject({ code: 2, stderr: expect.stringContaining('needs a running service') });
  expect(noJournal).toMatchObject({ code: 2, stderr: expect.stringContaining('have no journal') });
  expect(await queryJournal(journal, 'select from schedules')).toEqual([]);
});

test('--since and --until take only real times', () => {
  expect(['2026-03-01', '2026-03-01 00:00', '2026-03-01T01:00:00.0+01:00'].map(pastTime)).toEqual(
    Array(3).fill(new Date('2026-03-01T00:00Z')),
  );
  for (const text of ['', '30', '2x', '-2h', 'yesterday', '2026-02-30', '2026-13-01', '2026-03-01T25:00'])
    expect(() => pastTime(text), text).toThrow('It must be an age');
});
