import { chromium, type Browser } from 'playwright-core';
import { CHROMIUM } from '../../support/programs.js';
import { startServiceProcess, type ServiceProcess } from '../../support/service-process.js';
import { queryUrl, rowCount, runQuery, scrollThrough, sortBy, untilReady } from '../console/query.js';
import { block, LONG_TASK_MS, numbersIn, withTab, type Strain } from '../console/tab.js';
import type { BenchContext } from '../context.js';
import { keepOffFirstCore } from '../cores.js';
import { shards, times } from '../isolation/input.js';
import type { BenchReport } from '../report.js';
import type { Scenario } from '../scenario.js';
import { figure, median, worst } from '../statistics.js';
import { until } from '../until.js';
import { raiseNotices, readRows } from '../workloads.js';

const FLEET = 2000;
const SHARDS = 50;

/** The rows that the console keeps of a result. */
const KEPT_ROWS = 100_000;

interface Trial {
  context: BenchContext;
  report: BenchReport;
  browser: Browser;
  pgfan: ServiceProcess;
}

type Strains = [what: string, strain: Strain][];

export const webConsole: Scenario = {
  name: 'console',
  title: `the console in Chromium with ${figure(FLEET)} targets: first paint, large results and notice storms`,
  async run(context, report) {
    if (!CHROMIUM) return report.note('Skipped, since chromium is not installed');
    const idle = times(FLEET - SHARDS, (index) => ({ name: `tenant${index}`, dsn: context.dsn }));
    const pgfan = await startServiceProcess({ auth: {}, connections: [...shards(context, SHARDS), ...idle] });
    const browser = await chromium.launch({ executablePath: CHROMIUM });
    try {
      report.note(
        `Chromium ${browser.version()}, without a GPU. It reports no task under ${LONG_TASK_MS} ms`,
      );
      // A task's length is by the clock, and fifty busy backends would take most of it from the browser.
      if (keepOffFirstCore([await context.postmasterPid(), pgfan.pid]))
        report.note('Postgres and pgfan are kept off the first core, which leaves it to the browser');
      const trial = { context, report, browser, pgfan };
      await firstPaint(trial);
      await checkInstrument(trial);
      const rows = [...(await wholeResult(trial)), ...(await cutResult(trial))];
      const notices = [...(await noticeStorms(trial)), ...(await stormInQuery(trial))];

      const all = [...rows, ...notices];
      report.table(
        ['work', 'seconds', 'longest task ms', 'peak heap MB', 'kept heap MB'],
        all.map(([what, { seconds, longestTaskMs, peakHeapMb, keptHeapMb }]) => [
          what,
          seconds,
          longestTaskMs || `< ${LONG_TASK_MS}`,
          peakHeapMb,
          keptHeapMb,
        ]),
      );
      const most = (strains: Strains, key: keyof Strain) => worst(strains.map(([, strain]) => strain[key]));
      report.goal({ what: 'The longest task', value: most(all, 'longestTaskMs'), unit: ' ms', atMost: 200 });
      report.goal({
        what: 'The heap kept for a result',
        value: most(rows, 'keptHeapMb'),
        unit: ' MB',
        atMost: 100,
      });
      report.goal({
        what: 'The heap kept after a storm',
        value: most(notices, 'keptHeapMb'),
        unit: ' MB',
        atMost: 40,
      });
      report.goal({ what: 'The peak heap', value: most(all, 'peakHeapMb'), unit: ' MB', atMost: 300 });
    } finally {
      await browser.close();
      await pgfan.stop();
    }
  },
};

/** The first paint is only a placeholder, so the time until a query can be run is given too. */
async function firstPaint({ context, report, browser, pgfan }: Trial) {
  const [paints, readies]: number[][] = [[], []];
  for (let round = 0; round < (context.options.rounds ?? context.size(5, 1)); round++) {
    await withTab(browser, queryUrl(pgfan.url, '*', 'select 1'), async ({ page }) => {
      // The editor is in a shadow root, and takes the focus.
      const ready = () =>
        document.activeElement?.shadowRoot?.querySelector('.cm-content') &&
        document.querySelector('.run:enabled') &&
        performance.now();
      readies.push((await (await page.waitForFunction(ready)).jsonValue()) as number);
      const paint = () => performance.getEntriesByName('first-contentful-paint')[0]?.startTime;
      paints.push((await (await page.waitForFunction(paint)).jsonValue()) as number);
    });
  }
  report.goal({
    what: 'The median first paint, with an empty cache',
    value: median(paints),
    unit: ' ms',
    atMost: 1000,
  });
  report.note(`The median time until a query can be run: ${figure(median(readies))} ms`);
}

function checkInstrument({ report, browser, pgfan }: Trial) {
  return withTab(browser, `${pgfan.url}/console/notices`, async ({ page, measure }) => {
    await page.locator('.notices').waitFor();
    const { longestTaskMs } = await measure(async () => void (await block(page, 250)));
    report.check('A task that blocks the page on purpose is seen', longestTaskMs >= 250);
  });
}

async function wholeResult({ context, report, browser, pgfan }: Trial): Promise<Strains> {
  const each = context.size(KEPT_ROWS / SHARDS, 200);
  const rows = `${figure(each * SHARDS)} rows`;
  const { sql } = await readRows(context, each);
  return withTab(browser, queryUrl(pgfan.url, 'shards', `${sql} order by id`), async ({ page, measure }) => {
    await untilReady(page);
    const arrive = await measure(async () => {
      const isWhole = (await runQuery(page)) === 'ok' && (await rowCount(page)) === each * SHARDS;
      report.check(`All ${rows} are in the grid, and the status is ok`, isWhole);
    });
    const scroll = await measure(async () => {
      const inTargetOrder = (index: number, [target, id]: string[]) =>
        target === `shard${Math.floor(index / each) + 1}` && Number(id) === (index % each) + 1;
      report.check('Scrolling shows the right rows, to the last', await scrollThrough(page, inTargetOrder));
    });
    const sort = await measure(() => sortBy(page, 'account'));
    const inIdOrder = (index: number, [, id]: string[]) => Number(id) === Math.floor(index / SHARDS) + 1;
    report.check('So it does after a sort', await scrollThrough(page, inIdOrder));
    return [
      [`${rows} arrive`, arrive],
      [`${rows} scroll`, scroll],
      [`${rows} are sorted`, sort],
    ];
  });
}

async function cutResult({ context, report, browser, pgfan }: Trial): Promise<Strains> {
  const each = context.size(20_000, 2400);
  const rows = `${figure(each * SHARDS)} rows`;
  const { sql } = await readRows(context, each);
  return withTab(browser, queryUrl(pgfan.url, 'shards', sql), async ({ page, measure }) => {
    await untilReady(page);
    const strain = await measure(async () => {
      const status = await runQuery(page);
      const [said] = numbersIn(await page.locator('.banner', { hasText: 'The result is cut' }).textContent());
      const kept = await rowCount(page);
      report.check(
        `A result of ${rows} is cut, says so with the number that it kept, and is not ok`,
        status !== 'ok' && kept === said && kept > 0 && kept <= KEPT_ROWS,
      );
    });
    return [[`${rows} are cut`, strain]];
  });
}

async function noticeStorms({ context, report, browser, pgfan }: Trial): Promise<Strains> {
  const storms = [
    { each: context.size(4000, 500), bytes: 100 },
    { each: context.size(20_000, 600), bytes: 100, search: 'archive' },
    { each: context.size(40, 3), bytes: 100_000 },
  ];
  const strains: Strains = [];
  for (const { each, bytes, search = '' } of storms) {
    const { sql, notices } = await raiseNotices(context, each, bytes);
    const raised = each * SHARDS;
    const what = `${figure(raised)} notices of ${figure(bytes)} B in Notices${search && ', searched'}`;
    await withTab(browser, `${pgfan.url}/console/notices?text=${search}`, async ({ page, measure }) => {
      await page.locator('[role=status]', { hasText: 'Live' }).waitFor();
      const totals = async () => {
        const parts = await page.locator('.notices footer > *').allTextContents();
        const count = (words: string) => numbersIn(parts.find((part) => part.includes(words)) ?? '0')[0];
        return { shown: numbersIn(parts[0])[0], letGo: count('let go'), dropped: count('dropped') };
      };
      const addsUp = async () => Object.values(await totals()).reduce((sum, count) => sum + count) === raised;
      const strain = await measure(async () => {
        await pgfan.admin.query({ targets: 'shards', sql, notices: { client: 'off' } });
        await until(addsUp, 120_000);
      });
      strains.push([what, strain]);
      const { shown, letGo, dropped } = await totals();
      const messages = await page.locator('.log-row .message').allTextContents();
      report.check(
        `${what}: ${figure(shown)} shown, ${figure(letGo)} let go and ${figure(dropped)} dropped add up`,
        (await addsUp()) && shown > 0 && messages.every((text) => text && notices!.message.startsWith(text)),
      );
    });
  }
  return strains;
}

async function stormInQuery({ context, report, browser, pgfan }: Trial): Promise<Strains> {
  const each = context.size(4000, 200);
  const what = `${figure(each * SHARDS)} notices of 100 B in Query`;
  const { sql } = await raiseNotices(context, each, 100);
  const url = queryUrl(pgfan.url, 'shards', `do $$ begin ${sql.replace('select', 'perform')}; end $$`);
  return withTab(browser, url, async ({ page, measure }) => {
    await untilReady(page);
    const strain = await measure(async () => {
      const status = await runQuery(page);
      const [count] = numbersIn(await page.locator('[role=tab]', { hasText: 'Notices' }).textContent());
      const banners = (await page.locator('.banner').allTextContents()).join();
      const [omitted = 0] = numbersIn(/pgfan left out [\d,]+/.exec(banners)?.[0] ?? '');
      report.check(
        `${what}: ${figure(count)} received and ${figure(omitted)} left out add up, and the status is ok`,
        status === 'ok' && count + omitted === each * SHARDS,
      );
    });
    return [[what, strain]];
  });
}
