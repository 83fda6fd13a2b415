// The Query view under large answers. It is read through CSS selectors, since a search by role is a long task itself.
import { createHash } from 'node:crypto';
import type { Page } from 'playwright-core';
import { until } from '../until.js';
import { nextFrame } from './tab.js';

const GRID = '[role=grid]';
const SCROLL_STOPS = 40;
const WHEEL_TURNS = 60;

export const queryUrl = (url: string, targets: string, sql: string) =>
  `${url}/console/query?${new URLSearchParams({ targets, sql })}`;

export const untilReady = (page: Page) =>
  page
    .locator('.cm-content')
    .waitFor()
    .then(() => page.locator('.run:enabled').waitFor());

/** Runs the SQL in the editor, and resolves to the run's status. */
export async function runQuery(page: Page) {
  await page.locator('.run:enabled').click();
  const status = page.locator('[aria-label="Status of the query"]', { hasNotText: 'running' });
  return status.textContent();
}

export const rowCount = async (page: Page) =>
  Number(await page.locator(GRID).getAttribute('aria-rowcount')) - 1;

/** Each row in sight, as its place in the table and its cells. */
function rowsInSight(page: Page) {
  return page.locator('.grid-row').evaluateAll((rows) =>
    rows.map((row) => ({
      index: Number(row.ariaRowIndex) - 2,
      cells: [...row.querySelectorAll('[role=gridcell]')].map((cell) => cell.textContent),
    })),
  );
}

/** Whether the cells after the target are those of one row of `readRows`. */
function isPayment([, id, account, note]: string[]) {
  return (
    Number(account) === Number(id) * 1000003 &&
    note === `payment ${createHash('md5').update(id).digest('hex')}`
  );
}

/**
 * Turns the wheel, and then jumps through the whole table. Resolves to whether each stop showed whole payments,
 * in the places that `isInPlace` wants, and the last stop the last row.
 */
export async function scrollThrough(page: Page, isInPlace: (index: number, cells: string[]) => boolean) {
  await page.locator(GRID).hover();
  for (let turn = 0; turn < WHEEL_TURNS; turn++) await page.mouse.wheel(0, 400);
  const last = (await rowCount(page)) - 1;
  for (let stop = 0; stop <= SCROLL_STOPS; stop++) {
    const part = stop / SCROLL_STOPS;
    const isRight = await until(async () => {
      await page
        .locator(GRID)
        .evaluate((grid, part) => (grid.scrollTop = part * (grid.scrollHeight - grid.clientHeight)), part);
      await nextFrame(page);
      return (await rowsInSight(page)).some(({ index }) => index === Math.round(part * last));
    }, 5000);
    const rows = await rowsInSight(page);
    if (!isRight || !rows.every(({ index, cells }) => isPayment(cells) && isInPlace(index, cells)))
      return false;
  }
  return true;
}

export async function sortBy(page: Page, column: string) {
  await page.locator('[role=columnheader] .title', { hasText: column }).click();
  await page.locator(`${GRID}[aria-busy=false] [aria-sort]`).waitFor();
}
