import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { HAPROXY, startHaproxy } from '../deploy/balancer.js';
import { callerAt, secretOf, token } from '../http/tokens.js';
import { browserForFile, CHROMIUM } from '../support/browser.js';
import { readPage } from '../support/doc-examples.js';
import { createDatabase } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { copies, serve } from '../support/service.js';

const open = browserForFile();

test.skipIf(!CHROMIUM || !HAPROXY)("the console works behind the manual's path prefix", async () => {
  const { dsn } = await createDatabase();
  const { url } = await serve({ connections: copies(2, dsn), auth: { tokens: [token('ops', 'admin')] } });
  const config = join(tempFolder(), 'haproxy.cfg');
  writeFileSync(config, /```haproxy\n([^]*?)```/.exec(readPage('docs/console.md'))![1]!);
  const proxy = await startHaproxy(['-f', config], { PGFAN_REPLICA_A: new URL(url).host }, '/pgfan');
  const root = proxy.url;

  const page = await open(`${root}/`, { token: secretOf('ops') });
  expect(page.url()).toBe(`${root}/console`);
  const failed: string[] = [];
  page.on('response', (response) => response.status() >= 400 && failed.push(response.url()));

  await page.getByRole('link', { name: 'Notices' }).click();
  expect(page.url()).toBe(`${root}/console/notices`);
  await page.getByText('Waiting for notices').waitFor();
  await callerAt(root, 'ops').run(`do $$ begin raise notice 'under a prefix'; end $$`, { targets: 't1' });
  await page.getByText('under a prefix').waitFor();

  await page.goto(`${root}/console/no/such/page`);
  await page.getByRole('link', { name: 'Go to Query' }).click();
  expect(page.url()).toBe(`${root}/console/query`);
  expect(failed).toEqual([]);
});
