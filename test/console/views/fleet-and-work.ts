import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Locator, Page } from 'playwright-core';
import { describe, expect, test } from 'vitest';
import { freePort } from '../../../src/local-postgres/free-port.js';
import { callerAt, secretOf, token } from '../../http/tokens.js';
import { browserForFile, CHROMIUM, HTML, soon } from '../../support/browser.js';
import { gatesIn, jobsOf } from '../../support/jobs.js';
import { newJournal, queryJournal } from '../../support/journal.js';
import { createDatabase } from '../../support/postgres.js';
import { tempFolder } from '../../support/process.js';
import { serve, serveForFile } from '../../support/service.js';

const SCHEMAS = ['a', 'b', HTML];
const ODD = `t.${HTML}`;
const db = await createDatabase(SCHEMAS.map((name) => `create schema "${name}";`).join(''));
const schemasOf = (sql: string) => ({ name: 't', dsn: db.dsn, discover: { kind: 'schemas', sql } });
const tenants = schemasOf(`select unnest(array['${SCHEMAS.join("', '")}'])`);
const auth = { tokens: [token('root', 'admin'), token('reader', 'read', ['t.a'])] };
const schedules = [
  { name: 'yearly', cron: '0 0 1 1 *', as: 'reader', request: { targets: 't.a', sql: 'select 1' } },
];

const journal = await newJournal();
const [inMemory, journaled] = await Promise.all(
  [{}, { journal }].map(async (store) => {
    const { url, service } = await serveForFile({ connections: [tenants], auth, schedules, ...store });
    await service.gateway.fleet.whenReady();
    return { url, root: callerAt(url, 'root'), reader: callerAt(url, 'reader') };
  }),
);
const open = browserForFile();
const openAs = (name: string, url: string, path: string) =>
  open(`${url}/console/${path}`, { token: secretOf(name) });

/** Waits until the element's text has all of these. */
const shows = (element: Locator, ...texts: string[]) =>
  soon(async () => {
    const text = (await element.innerText()).replace(/\s+/g, ' ');
    for (const each of texts) expect(text).toContain(each);
  });
const press = (page: Page, name: string | RegExp) => page.getByRole('button', { name, exact: true }).click();
const region = (page: Page, name: string) => page.getByRole('region', { name, exact: true });

/** By keyboard: the focus starts on the harmless button. */
async function confirm(page: Page, ...texts: string[]) {
  await shows(page.getByRole('dialog'), ...texts);
  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  await page.getByRole('dialog').waitFor({ state: 'detached' });
}

describe.skipIf(!CHROMIUM)('the Fleet view, in Chromium', { timeout: 60_000 }, () => {
  test('what is wrong comes first, and the plots follow the work', async () => {
    const nowhere = `postgres://app@127.0.0.1:${await freePort()}/app`;
    const { hostname: host, port } = new URL(db.dsn);
    const { url, call, query, service } = await serve({
      connections: [
        { name: 'one', dsn: db.dsn },
        { name: 'gone', dsn: nowhere },
        { name: 'broken', dsn: db.dsn, discover: { sql: `select '${HTML}'::int` } },
      ],
      servers: [{ host, port: Number(port), maxConnections: 1 }],
      notices: { bufferBytes: '64kB', sinks: [{ type: 'postgres', name: 'archive', dsn: nowhere }] },
    });
    await service.gateway.fleet.whenReady();
    const storm = `do $$ begin for i in 1..500 loop raise notice '%', repeat('x', 1000); end loop; end $$`;
    await query({ targets: ['one', 'gone'], sql: storm });
    const gates = await gatesIn(db);
    await call('POST', '/v1/jobs', { targets: 'one', sql: gates.sql() });
    await gates.reached();

    const page = await open(`${url}/console/fleet`);
    await shows(
      region(page, 'Needs attention'),
      `${new URL(nowhere).host} is down`,
      `${host}:${port} is full`,
      'Discovery of broken is failing',
      HTML,
      'The notice sink archive is failing',
      'Notices were dropped before the sink archive',
    );
    await shows(region(page, 'Servers'), 'full 1 busy, 0 idle of 1');
    await gates.open();
    await soon(async () =>
      expect(await page.getByRole('figure', { name: 'Latency' }).innerText()).toMatch(/mean\s+[\d.]+ m?s/),
    );
    await region(page, 'Needs attention').getByRole('link', { name: '1 target' }).click();
    await shows(page.getByRole('table'), 'gone down');
    expect(await page.getByRole('row').count()).toBe(2);
    // The sink will never take its notices, which a close would wait for.
    await service.pipeline.close(0);
  });

  test('an admin pauses, resumes and sets verbosity, and a prepared transaction shows', async () => {
    const { url, root } = journaled!;
    const stateOf = async (name: string) =>
      (await root.call('GET', `/v1/connections/${encodeURIComponent(name)}`)).body;
    const page = await openAs('root', url, 'fleet/targets');
    await press(page, `Pause ${ODD}`);
    await page.keyboard.press('Escape');
    expect((await stateOf(ODD)).paused).toBeUndefined();
    await press(page, `Pause ${ODD}`);
    await confirm(page, `Pause ${ODD}?`);
    expect((await stateOf(ODD)).paused).toBe(true);

    await press(page, /^Notices of t\.a/);
    await page.getByLabel('Verbosity').selectOption('verbose');
    await press(page, 'Apply');
    await shows(page.getByRole('table'), 'notice, verbose');
    expect((await stateOf('t.a')).notices).toEqual({ log: 'notice', client: 'notice', verbosity: 'verbose' });

    const gates = await gatesIn(db);
    const atomic = root.query({
      targets: ['t.a', 't.b'],
      atomic: true,
      label: HTML,
      sql: gates.sql(),
      // The default of 5 s could end the wait at the gate before the page has shown it.
      settings: { lock_timeout: 0 },
    });
    await gates.reached(2);
    await soon(async () =>
      expect((await root.call('GET', '/v1/transactions')).body.transactions).toHaveLength(1),
    );
    await queryJournal(journal, "update transactions set created_at = now() - interval '5 min'");
    await page.getByRole('tab', { name: 'Overview' }).click();
    await shows(
      region(page, 'Needs attention'),
      `${ODD} is paused`,
      'is undecided',
      `"${HTML}" of root, 5 min`,
    );
    await gates.open();
    await atomic;
    await press(page, 'Resume');
    await confirm(page, `Resume ${ODD}?`);
    await shows(page.getByRole('main'), 'Nothing needs attention among 3 targets on 1 server');
  });

  test('a read token sees its own targets, with no address and no action', async () => {
    const page = await openAs('reader', inMemory!.url, 'fleet');
    await shows(page.getByRole('main'), 'among 1 target', 'the server of t', 't.a');
    expect(await page.getByRole('main').innerText()).not.toMatch(/t\.b|127\.0\.0\.1/);
    expect(await page.getByRole('main').getByRole('button').count()).toBe(0);
  });

  test('migrations are grouped by version, or against a folder, and drift is described', async () => {
    const { url, root } = inMemory!;
    const files = ['create table orders (id int)', `alter table orders add "${HTML}" int`, 'select 3'];
    const migrations = files.map((sql, index) => ({ version: `${index + 1}`, name: 'step', sql }));
    await root.query({ targets: '*', migrations: migrations.slice(0, 1) });
    await root.query({ targets: ['t.a', 't.b'], migrations: migrations.slice(0, 2) });
    const page = await openAs('root', url, 'fleet/migrations');
    await shows(region(page, 'Versions'), '2 newest 2', `1 behind 1 ${ODD}`);
    expect(await region(page, 'Problems').count()).toBe(0);

    const folder = tempFolder();
    files.forEach((sql, index) =>
      writeFileSync(join(folder, `${index + 1}_step.sql`), index === 1 ? `${sql};` : sql),
    );
    await page.locator('input[type=file]').setInputFiles(folder);
    await shows(region(page, 'Versions'), '2 blocked 2 3', `1 behind 1 2, 3 ${ODD}`);
    await shows(region(page, 'Problems'), '2 (step) was edited after it was applied');
    writeFileSync(join(folder, 'seed.sql'), '');
    await page.locator('input[type=file]').setInputFiles(folder);
    await shows(page.getByRole('alert'), 'seed.sql fits no layout');

    await page.getByRole('tab', { name: 'Drift' }).click();
    await press(page, 'Compare');
    await shows(region(page, 'Group 2, 1 target'), ODD, `column orders."${HTML}" is missing`);
    await root.call('POST', `/v1/connections/${encodeURIComponent(ODD)}/pause`);
    await page.reload();
    await press(page, 'Compare');
    await shows(page.getByRole('main'), `Paused targets are left out: ${ODD}`, 'No drift among 2 targets');
    await root.call('POST', `/v1/connections/${encodeURIComponent(ODD)}/resume`);
    await page.getByRole('textbox', { name: 'Targets' }).fill('nothing');
    await page.keyboard.press('Enter');
    await shows(page.getByRole('alert'), '"nothing"');
  });

  test('300 targets take few rows, in the fleet and in a timeline, and each can be found', async () => {
    const many = await createDatabase(`do $$ begin
      for i in 1..300 loop execute format('create schema s%s', i); end loop; end $$`);
    const api = await serve({
      connections: [{ ...schemasOf("select 's' || generate_series(1, 300)"), dsn: many.dsn }],
    });
    await api.service.gateway.fleet.whenReady();
    const id = await jobsOf(api).finish({ sql: "select 1 / (current_schema() <> 's299')::int" });
    const page = await open(`${api.url}/console/fleet/targets`);
    await shows(region(page, 'Map'), '300 in service');
    expect(await page.getByRole('row').count()).toBe(101);
    await page.getByRole('searchbox').fill('s299');
    await soon(async () => expect(await page.getByRole('row').count()).toBe(2));

    await page.goto(`${api.url}/console/work/jobs/${id}`);
    await shows(region(page, 'Summary'), '299 ok, 1 error', 'division by zero t.s299');
    expect(await page.getByRole('list', { name: 'Timeline' }).getByRole('listitem').count()).toBeLessThan(
      100,
    );
  });
});

describe.skipIf(!CHROMIUM)('the Work view, in Chromium', { timeout: 60_000 }, () => {
  test("an admin sees another token's query with its blocker, and cancels it", async () => {
    const { url, reader } = inMemory!;
    const gates = await gatesIn(db);
    const answer = reader.query({ targets: 't.a', label: HTML, sql: `${gates.sql()} -- ${HTML}` });
    await gates.reached();
    const page = await openAs('root', url, 'work?mine=true');
    await shows(page.getByRole('main'), 'Nothing is running');
    await page.evaluate('Date.now = () => new Date().getTime() + 3_600_000');
    await page.getByRole('radio', { name: "Everyone's" }).click();
    const card = page.getByRole('article', { name: HTML });
    await shows(card, 'reader', `-- ${HTML}`, 'blocked on Lock:advisory', 'by pid');
    expect(await card.locator('.work-elapsed').innerText(), "by the service's clock").toMatch(/^[\d.]+ m?s$/);
    await press(page, `Cancel ${HTML}`);
    await confirm(page, `Cancel the query ${HTML} of reader?`);
    expect((await answer).results[0].status).toBe('canceled');
    await shows(page.getByRole('main'), 'Nothing is running');
  });

  test.each([
    ['memory', inMemory!],
    ['a journal', journaled!],
  ])('a job in %s is followed to its end, and its safe targets are retried', async (_, { url, root }) => {
    const gates = await gatesIn(db);
    const select = `select '${HTML}' as text, 9007199254740993 as "2024"`;
    const raise = `do $$ begin raise warning '${HTML}'; end $$`;
    const id = await jobsOf(root).submit({
      label: HTML,
      rowFormat: 'object',
      bigNumbers: 'number',
      perTarget: {
        't.a': { sql: `${raise}; ${select}` },
        't.b': { sql: `${raise}; commit; select 1/0` },
        [ODD]: { sql: gates.sql() },
      },
    });
    await gates.reached();
    const page = await openAs('root', url, 'work/jobs');
    await page.getByRole('link', { name: HTML }).click();
    await page.waitForURL(`${url}/console/work/jobs/${id}`);
    await shows(region(page, 'Summary'), '1 ok, 1 error, 1 running', 'blocked on Lock:advisory', '22012');
    await press(page, 'Cancel');
    await confirm(page, 'Cancel the job');

    await page.getByRole('tab', { name: 'Results' }).click();
    await shows(page.getByRole('grid'), `t.a ${HTML} 9007199254740993`);
    await page.getByRole('tab', { name: 'Notices' }).click();
    await shows(page.getByRole('table'), `t.a warning ${HTML}`, `t.b warning ${HTML}`);
    await page.getByRole('tab', { name: 'Timeline' }).click();
    await page.getByLabel('Failed only').check();
    await page.reload();
    const timeline = page.getByRole('list', { name: 'Timeline' });
    await shows(timeline, 't.b error', `${ODD} canceled`);
    expect(await timeline.getByRole('listitem').count()).toBe(2);
    await press(page, /^t\.b error/);
    await shows(page.getByRole('dialog'), 'division by zero', 'may have committed');
    await page.keyboard.press('Escape');

    await gates.open();
    await press(page, 'Retry 1 safe target');
    await confirm(page, ODD, 'Left out, since the SQL may have committed there: t.b');
    await shows(region(page, 'Summary'), '1 target 1 ok');
    expect(page.url()).not.toContain(id);
  });

  test("a schedule runs on request, its rows download, and another token's job is not found", async () => {
    const { url, root } = journaled!;
    const page = await openAs('reader', url, 'work/schedules');
    expect(await page.getByRole('radio').count()).toBe(0);
    await press(page, 'Run yearly now');
    await confirm(page, 'with the rights of reader');
    await shows(region(page, 'Summary'), 'select 1', '1 ok');
    await page.getByRole('tab', { name: 'Results' }).click();
    const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'CSV')]);
    expect(readFileSync(await download.path(), 'utf8')).toBe('pgfan_target,?column?\r\nt.a,1\r\n');

    await page.goto(`${url}/console/work/jobs/${await jobsOf(root).finish({ sql: 'select 1' })}`);
    await shows(page.getByRole('main'), 'This job was not found');
  });
});
