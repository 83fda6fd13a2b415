// Takes the README's picture of the console on the demo. After `npm run build`: `npx tsx scripts/screenshot.ts`.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { chromium } from 'playwright-core';
import { CHROMIUM, projectFile } from '../test/support/programs.js';

const SQL = `call audit_orders();

select city, count(*) as orders, sum(total) as sales, round(avg(total), 2) as average,
       count(*) filter (where status = 'returned') as returned
from orders group by city;`;

const demo = spawn(process.execPath, [projectFile('dist/src/cli/main.js'), 'demo', '--port', '0'], {
  stdio: ['ignore', 'pipe', 'inherit'],
});
const exited = once(demo, 'exit');
try {
  writeFileSync(projectFile('docs/console.webp'), await photograph(await demoUrl()));
} finally {
  demo.kill();
  await exited;
}

async function demoUrl(): Promise<string> {
  for await (const line of createInterface({ input: demo.stdout })) {
    const url = /http:\/\/[\d.:]+/.exec(line)?.[0];
    if (url) return url;
  }
  throw new Error('the demo did not start');
}

async function photograph(url: string): Promise<Buffer> {
  const browser = await chromium.launch({ executablePath: CHROMIUM });
  try {
    const viewport = { width: 1120, height: 652 };
    const page = await browser.newPage({ viewport });
    await page.goto(`${url}/console/query?${new URLSearchParams({ sql: SQL })}`);
    await page.getByRole('button', { name: 'Run on 4 targets' }).click();
    await page.getByRole('status', { name: 'Status of the query' }).getByText('ok').waitFor();
    for (const order of ['ascending', 'descending']) {
      await page.getByRole('columnheader').getByText('sales').click();
      await page.locator(`[aria-busy=false] [aria-sort=${order}]`).waitFor();
    }
    await page.getByRole('banner').click();

    // Playwright itself writes only PNG and JPEG, which are several times as large.
    const devTools = await page.context().newCDPSession(page);
    const clip = { x: 0, y: 0, ...viewport, scale: 1.5 };
    const { data } = await devTools.send('Page.captureScreenshot', { format: 'webp', quality: 80, clip });
    return Buffer.from(data, 'base64');
  } finally {
    await browser.close();
  }
}
