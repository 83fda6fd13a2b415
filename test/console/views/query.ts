// The shell and the Query view, in Chromium.
import { readFile } from 'node:fs/promises';
import type { Page } from 'playwright-core';
import { describe, expect, onTestFinished, test } from 'vitest';
import { browserForFile, CHROMIUM, HTML, soon } from '../../support/browser.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { newJournal } from '../../support/journal.js';
import { createDatabase } from '../../support/postgres.js';
import { DISCOVER, schemasSql } from '../../support/schemas.js';
import { serveForFile } from '../../support/service.js';

const SCHEMA = `c${HTML}`;
const db = await createDatabase(`${schemasSql(['a', 'b', SCHEMA])}
  create table a.extra (n int); create table b.extra (n int); create table ledger (who text, check (who <> 'b'))`);
const [WRITER, READER] = ['the-token-of-a-writer', 'the-token-of-a-reader'];
const { url, service } = await serveForFile({
  connections: [{ name: 's', dsn: db.dsn, discover: DISCOVER }],
  journal: await newJournal(),
  auth: {
    tokens: [
      { name: 'writer', token: WRITER, access: 'write' },
      { name: 'reader', token: READER, targets: ['s.a'] },
    ],
  },
});
await service.gateway.fleet.whenReady();
const open = browserForFile();
const ODD = `s.${SCHEMA}`;

function controlsOf(page: Page) {
  const editor = page.getByLabel('SQL', { exact: true });
  const button = (name: string | RegExp) => page.getByRole('button', { name });
  return {
    editor,
    button,
    tab: (name: string) => page.getByRole('tab', { name }).click(),
    choose: (name: string) => page.getByRole('radio', { name }).click(),
    shows: (text: string | RegExp) => page.getByRole('main').getByText(text).first().waitFor(),
    async run(sql: string) {
      await editor.fill(sql);
      await button(/^(Run on|Write to) [1-9]/).click();
    },
    hasCells: (cells: string[]) =>
      soon(async () => expect(await page.getByRole('gridcell').allTextContents()).toEqual(cells)),
    async download(name: string | RegExp) {
      const [file] = await Promise.all([page.waitForEvent('download'), button(name).click()]);
      return { name: file.suggestedFilename(), text: await readFile(await file.path(), 'utf8') };
    },
  };
}

describe.skipIf(!CHROMIUM)('the Query view, in Chromium', { timeout: 90_000 }, () => {
  test('a reader signs in, sees only its own, and is told when the service is gone', async () => {
    const proxy = await startFaultProxy({ host: '127.0.0.1', port: Number(new URL(url).port) });
    onTestFinished(() => proxy.close());
    const page = await open(`http://127.0.0.1:${proxy.port}`);
    const { run, shows, button } = controlsOf(page);
    await page.getByLabel('Token').fill('not-a-token');
    await page.keyboard.press('Enter');
    await shows('The token is not valid.');
    await page.getByLabel('Token').fill(READER);
    await page.keyboard.press('Enter');

    await run('delete from t');
    await shows('This SQL writes.');
    await shows('1 of 1 selected');
    expect(await page.getByRole('radio', { name: 'Write' }).or(button('as a write')).count()).toBe(0);
    expect(await page.context().cookies()).toEqual([]);

    await run('select pg_sleep(60)');
    await button('s.a: running').waitFor();
    await page.context().setOffline(true);
    proxy.cut();
    await shows('The answer is incomplete');
    await page.getByText('Disconnected.').waitFor();
    await page.context().setOffline(false);
    await page.getByText('Disconnected.').waitFor({ state: 'hidden' });

    await button('Keyboard shortcuts').press('2');
    await page.reload();
    await soon(async () => expect(await page.title()).toBe('Fleet · pgfan'));
    await button('Sign out').click();
    await page.getByLabel('Token').waitFor();
  });

  test('reads: rows, errors, totals, groups, notices and cancel', async () => {
    const page = await open(url, { token: WRITER });
    const { editor, run, tab, choose, shows, button, hasCells, download } = controlsOf(page);

    await editor.fill('select * from ');
    await page.keyboard.type('ledg');
    await page.getByRole('option', { name: 'ledger' }).click();
    expect(await editor.textContent()).toBe('select * from ledger');

    // These three numbers are one double.
    await run(`select who as "${HTML}", 90071992547409930100 - ascii(who) as n from t`);
    const rows = [
      ['s.a', 'a', '90071992547409930003'],
      ['s.b', 'b', '90071992547409930002'],
      [ODD, SCHEMA, '90071992547409930001'],
    ];
    await hasCells(rows.flat());
    for (const key of ['ArrowRight', 'ArrowRight', 'Enter']) await page.getByRole('grid').press(key);
    await hasCells(rows.toReversed().flat());
    for (const key of ['ArrowDown', 'ArrowLeft', 'Enter']) await page.getByRole('grid').press(key);
    expect(await page.getByRole('dialog').locator('pre').textContent()).toBe(SCHEMA);
    await page.keyboard.press('Escape');
    expect((await download('CSV')).text).toBe(
      [['pgfan_target', HTML, 'n'], ...rows].map((row) => `${row}\r\n`).join(''),
    );
    await tab('Chart');
    await page.getByRole('list', { name: 'Bar chart' }).getByText(SCHEMA, { exact: true }).waitFor();

    await choose('Totals');
    await page.getByLabel('SQL of the totals').fill('select sum(n) from results');
    await page.keyboard.press('Control+Enter');
    await hasCells(['270215977642229790006']);

    // An answer of over a megabyte is decoded in slices.
    await page
      .getByLabel('SQL of the totals')
      .fill("select repeat('x', 500), g from generate_series(1, 3000) g");
    await page.keyboard.press('Control+Enter');
    await page.getByRole('tab', { name: 'Totals 3,000' }).waitFor();

    await choose('Compare');
    await run('select length(who) from t');
    await hasCells(['extra', String(SCHEMA.length), 'missing', '1']);

    await choose('Rows');
    await run('select count(*)\nfrom extra');
    await shows(`The rows of 1 of 3 targets are missing: ${ODD}.`);
    expect(await page.locator('.cm-lintRange-error').textContent()).toBe('extra');
    await button('CSV').click();
    expect((await download('Download 2 rows')).name).toMatch(/-incomplete\.csv$/);
    await tab('Errors');
    await shows('relation "extra" does not exist');

    await page.getByLabel('Search targets').fill('*.b');
    await page.keyboard.press('Enter');
    await shows('1 of 3 selected');
    await run(`do $$ begin raise warning '${HTML}'; perform pg_sleep(60); end $$`);
    await hasCells(['s.b', 'warning', HTML, '', '']);
    await button('Cancel').click();
    await button('s.b: canceled').waitFor();

    await page.reload();
    await button('select length(who)').click();
    await shows('3 of 3 selected');
    expect(await editor.textContent()).toBe('select length(who) from t');
    expect(await page.locator('main img').count()).toBe(0);
  });

  test('a write asks first, and runs once', async () => {
    const page = await open(url, { token: WRITER });
    const { run, choose, shows, button, download } = controlsOf(page);
    const ledger = async () => (await db.query('select who from ledger')).map(({ who }) => who);
    const confirm = (count: string) =>
      page
        .getByRole('dialog', { name: `Write to ${count}?` })
        .getByRole('button', { name: 'Write' })
        .click();

    await run('insert into ledger select who from t returning who');
    await button('Run it as a write').click();
    await button('Dry run').click();
    await shows('It did not pass on 1 of 3 targets: s.b.');

    await choose('Write');
    await button('Write to 3 targets').click();
    await choose('Atomic commit');
    await confirm('3 targets');
    await shows('No target has committed.');
    expect(await ledger()).toEqual([]);

    await button('Write to 3 targets').click();
    await choose('In waves');
    await page.getByLabel('Waves', { exact: true }).fill('0');
    await confirm('3 targets');
    await shows('Each wave must be');
    await page.getByLabel('Waves', { exact: true }).fill('1, 1');
    await confirm('3 targets');
    await shows('Committed on 1 of 3 targets.');
    await button(`${ODD}: skipped`).waitFor();
    await button('CSV').click();
    expect(await button('Fetch all').count()).toBe(0);
    expect((await download('Download 1 row')).text).toBe('pgfan_target,who\r\ns.a,a\r\n');
    expect(await ledger()).toEqual(['a']);

    await button('Select the 2 safe to retry').click();
    await button('Write to 2 targets').waitFor();
  });

  test('a write that the browser sends twice runs once', async () => {
    const page = await open(`${url}/console/query?targets=s.a`, { token: WRITER });
    const { run, choose, shows } = controlsOf(page);
    await page.route('**/v1/jobs', async (route) => {
      await route.fetch();
      await route.continue();
    });
    await choose('Write');
    await run('insert into extra values (1)');
    await page.getByRole('dialog').getByRole('button', { name: 'Write to 1 target' }).click();
    await shows('Committed on 1 target, with 1 row affected.');
    expect(await db.query('table a.extra')).toHaveLength(1);
  });

  test('a result that is too large is cut, and all of it can be downloaded', async () => {
    const page = await open(`${url}/console/query?sql=select+generate_series(1,+100001)`, { token: READER });
    const { shows, button, download } = controlsOf(page);
    await button('Run on 1 target').click();
    await shows('The result is cut.');
    await page.getByRole('grid').press('Control+End');
    await page.getByRole('gridcell', { name: '100000' }).waitFor();
    expect(await page.getByRole('row').count()).toBeLessThan(50);
    await button('CSV').click();
    expect((await download('Fetch all rows')).text.endsWith('s.a,100001\r\n')).toBe(true);
  });
});
