import { describe, expect, test } from 'vitest';
import { browserForFile, CHROMIUM } from '../support/browser.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serveForFile } from '../support/service.js';

const db = await createDatabase();
const { url } = await serveForFile({ connections: copies(2, db.dsn) });
const open = browserForFile();

describe.skipIf(!CHROMIUM)('the shell, in Chromium', () => {
  test('a browser is sent from / to the console, where each view has its own URL', async () => {
    const page = await open(url);
    await page.getByRole('link', { name: 'Fleet' }).click();
    expect(page.url()).toBe(`${url}/console/fleet`);
    await page.reload();
    await expect.poll(() => page.title()).toBe('Fleet · pgfan');
  });
});
