import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Page } from 'playwright-core';
import { describe, expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../../src/config/load.js';
import { quoteLiteral } from '../../../src/sql/quote.js';
import { HAPROXY, startHaproxy } from '../../deploy/balancer.js';
import { callerAt, secretOf, token } from '../../http/tokens.js';
import { browserForFile, CHROMIUM, HTML, soon } from '../../support/browser.js';
import { readPage } from '../../support/doc-examples.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { createDatabase } from '../../support/postgres.js';
import { tempFolder } from '../../support/process.js';
import { DISCOVER, schemasSql } from '../../support/schemas.js';
import { serveForFile } from '../../support/service.js';

const db = await createDatabase(schemasSql([HTML]));
const settings = {
  log: { level: 'silent' },
  auth: { tokens: [token('ops', 'admin'), token('reports', 'read', ['eu']), token('leaver', 'admin')] },
  connections: [
    ...['eu1', 'eu2', 'us1'].map((name) => ({ name, dsn: db.dsn, groups: [name.slice(0, 2)] })),
    { name: 'tenant', dsn: db.dsn, discover: DISCOVER },
  ],
};
const { url, service } = await serveForFile({
  ...settings,
  notices: { sinks: [{ type: 'file', path: '/dev/null' }] },
});
await callerAt(url, 'ops').call('POST', '/v1/connections/tenant/refresh');
const open = browserForFile();

const run = (targets: string, body: string, more: object = {}, caller = 'ops') =>
  callerAt(url, caller).query({
    targets,
    sql: `do $$ begin ${body}; end $$`,
    notices: { client: 'off' },
    ...more,
  });

const status = (page: Page, text: string) =>
  page.getByRole('status').getByText(text, { exact: true }).waitFor();

async function openNotices({ search = '', caller = 'ops', at = url } = {}) {
  const page = await open(`${at}/console/notices${search}`, { token: secretOf(caller) });
  await status(page, 'Live');
  return page;
}

/** The rows in sight, without their times. */
const rowsOf = (page: Page) =>
  page.locator('.log-row').evaluateAll((rows) =>
    rows.map((row) =>
      [...row.children]
        .slice(1)
        .map((cell) => cell.textContent)
        .join(' '),
    ),
  );

const expectRows = (page: Page, rows: unknown[]) =>
  soon(async () => expect(await rowsOf(page)).toEqual(rows));

async function proxied() {
  const proxy = await startFaultProxy({ host: '127.0.0.1', port: Number(new URL(url).port) });
  onTestFinished(() => proxy.close());
  return { proxy, page: await openNotices({ at: `http://127.0.0.1:${proxy.port}` }) };
}

describe.skipIf(!CHROMIUM)('the Notices view, in Chromium', () => {
  test('HTML in a name, a label, a notice and the filter stays text', async () => {
    const page = await openNotices({ search: `?text=${encodeURIComponent(HTML)}` });
    await page.getByText('No notice matches so far').waitFor();
    const html = quoteLiteral(HTML);
    await run('tenant', `raise warning '%', ${html} using detail = ${html}, hint = ${html}`, { label: HTML });
    await expectRows(page, [`WARNING tenant.${HTML} ${HTML} · ${HTML}${HTML}`]);
    expect(await page.locator('mark').allTextContents()).toEqual(Array(4).fill(HTML));
    await page.getByRole('region', { name: 'Busiest targets' }).getByText(`tenant.${HTML}`).waitFor();
    await page.locator('.log-row').click();
    const details = page.getByRole('region', { name: 'Notice', exact: true });
    expect(await details.getByText(HTML).count()).toBe(5);
    expect(await page.locator('main img').count()).toBe(0);
  });

  test('the filter is in the URL, applies to earlier lines, and marks where the stream changed', async () => {
    const page = await openNotices();
    await page.getByText('Waiting for notices').waitFor();
    for (const target of ['eu1', 'us1']) await run(target, `raise notice 'Apple (1)'; raise warning 'pear'`);
    const all = ['NOTICE eu1 Apple (1)', 'WARNING eu1 pear', 'NOTICE us1 Apple (1)', 'WARNING us1 pear'];
    await expectRows(page, all);

    await page.keyboard.press('/');
    await page.keyboard.type('apple (');
    await expectRows(page, [all[0], all[2]]);
    await page.getByLabel('Text').fill('');
    await page.getByRole('combobox').fill('eu');
    await page.keyboard.press('Enter');
    const marks = ['all severities', 'warnings'].map((what) =>
      expect.stringContaining(`gets ${what} from eu`),
    );
    await expectRows(page, [all[0], all[1], marks[0]]);
    await page.getByRole('radio', { name: 'Warning' }).click();
    await expectRows(page, [all[1], ...marks]);
    expect(page.url()).toBe(`${url}/console/notices?targets=eu&min=warning`);

    await page.getByRole('link', { name: 'Work' }).click();
    await page.getByRole('link', { name: 'Notices' }).click();
    await expectRows(page, [all[1], ...marks]);

    await page.reload();
    await status(page, 'Live');
    for (const target of ['us1', 'eu2']) await run(target, `raise notice 'plum'; raise warning 'fig'`);
    await expectRows(page, ['WARNING eu2 fig']);
    await page.getByText('1 notice', { exact: true }).waitFor();
  });

  test('a pause holds the view and loses nothing, by keyboard too, and so does a visit to another view', async () => {
    const page = await openNotices();
    await run('eu1', `for i in 1..100 loop raise notice 'n%', i; end loop`);
    await page.getByText('n100').waitFor();
    await page.getByRole('listbox').focus();
    for (const key of ['ArrowUp', 'Home', 'ArrowDown']) await page.keyboard.press(key);
    await status(page, 'Paused');
    await page
      .getByRole('region', { name: 'Notice', exact: true })
      .getByText('n2', { exact: true })
      .waitFor();
    await run('eu1', `raise notice 'meanwhile'`);
    await page.getByText('1 more since the pause').waitFor();
    expect((await rowsOf(page))[0]).toBe('NOTICE eu1 n1');
    await page.keyboard.press('Space');
    await page.getByText('meanwhile').waitFor();

    await page.getByRole('listbox').hover();
    await page.mouse.wheel(0, -300);
    await status(page, 'Paused');
    await page.getByRole('link', { name: 'Work' }).click();
    await run('eu1', `raise notice 'while away'`);
    await page.getByRole('link', { name: 'Notices' }).click();
    await page.getByText('while away').waitFor();
    await page.getByText('102 notices').waitFor();
    await page.getByRole('button', { name: 'Clear' }).click();
    await page.getByText('Waiting for notices').waitFor();
  });

  test('a token sees only its own notices, and none that the token before it read', async () => {
    const page = await openNotices({ caller: 'leaver' });
    await run('eu1', `raise notice 'for admins'`);
    await expectRows(page, ['NOTICE eu1 for admins']);
    const auth = { tokens: settings.auth.tokens.slice(0, 2) };
    service.reload(loadConfig({ document: { ...settings, auth }, env: {} }));
    await page.getByLabel('Token').fill(secretOf('reports'));
    await page.keyboard.press('Enter');
    await status(page, 'Live');
    await page.getByText("Only this token's notices").waitFor();
    await run('eu1', `raise notice 'of another'`);
    await run('eu1', `raise notice 'its own'`, {}, 'reports');
    await expectRows(page, ['NOTICE eu1 its own']);

    await page.getByRole('combobox').fill('us1');
    await page.keyboard.press('Enter');
    await page.getByRole('alert').getByText('"us1" matches no target or group').waitFor();
    await status(page, 'Stopped');
  });

  test('a lost connection shows, and leaves a gap once it is back', async () => {
    const { proxy, page } = await proxied();
    await run('eu1', `raise notice 'before'`);
    await expectRows(page, ['NOTICE eu1 before']);
    await proxy.close();
    await status(page, 'Reconnecting');
    await expectRows(page, ['NOTICE eu1 before', expect.stringContaining('from now on are missed')]);
    await run('eu1', `raise notice 'missed'`);
    await proxy.listen();
    await status(page, 'Live');
    await run('eu1', `raise notice 'after'`);
    await expectRows(page, [
      'NOTICE eu1 before',
      expect.stringMatching(/^Disconnected for/),
      'NOTICE eu1 after',
    ]);

    // A hidden tab gives its connection to three newer ones, and takes one again when it is looked at.
    const setHidden = (value: boolean) =>
      page.evaluate(`Object.defineProperty(document, 'hidden', { value: ${value}, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'))`);
    await setHidden(true);
    await page.evaluate(
      `for (const tab of [1, 2, 3]) new BroadcastChannel('pgfan:notices').postMessage(tab)`,
    );
    await page.getByText('from now on are missed').waitFor();
    await setHidden(false);
    await status(page, 'Live');
    expect((await rowsOf(page)).at(-1)).toMatch(/^Disconnected for/);
  });

  test('after a storm, the notices shown, let go and dropped add up to those raised', async () => {
    const { proxy, page } = await proxied();
    await page.getByLabel('Text').fill('nothing');
    proxy.stall('toClient');
    await run('eu1', `for i in 1..600 loop raise notice '% %', i, repeat('x', 100000); end loop`);
    proxy.resume();
    const totals = async () =>
      (await page.locator('.notices footer').textContent())!.match(/\d+/g)!.map(Number);
    const [, received, letGo, dropped] = await soon(async () => {
      const counts = await totals();
      expect(counts[1]! + counts[3]!).toBe(600);
      return counts;
    });
    await expectRows(page, [`pgfan dropped ${dropped} notices that this page was too slow for, from eu1`]);

    await page.getByLabel('Text').fill('x');
    await soon(async () => expect((await totals())[0]).toBe(received! - letGo!));
    await page.getByRole('listbox').press('Home');
    await page.getByRole('listbox').getByText(`The page let go of ${letGo} notices`).waitFor();
  });

  test.skipIf(!HAPROXY)("it works behind the manual's path prefix", async () => {
    const config = join(tempFolder(), 'haproxy.cfg');
    writeFileSync(config, /```haproxy\n([^]*?)```/.exec(readPage('docs/console.md'))![1]!);
    const proxy = await startHaproxy(['-f', config], { PGFAN_REPLICA_A: new URL(url).host }, '/pgfan');
    const root = proxy.url;

    const page = await open(`${root}/`, { token: secretOf('ops') });
    expect(page.url()).toBe(`${root}/console`);
    const failed: string[] = [];
    page.on('response', (response) => response.status() >= 400 && failed.push(response.url()));

    await page.getByRole('link', { name: 'Notices' }).click();
    await page.waitForURL(`${root}/console/notices`);
    await page.getByText('Waiting for notices').waitFor();
    await callerAt(root, 'ops').run(`do $$ begin raise notice 'under a prefix'; end $$`, { targets: 'eu1' });
    await page.getByText('under a prefix').waitFor();

    await page.goto(`${root}/console/no/such/page`);
    await page.getByRole('link', { name: 'Go to Query' }).click();
    await page.waitForURL(`${root}/console/query`);
    expect(failed).toEqual([]);
  });
});
