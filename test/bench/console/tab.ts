// One tab of the console, and what its main thread and heap go through.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import type { Browser, Page } from 'playwright-core';
import { MB } from '../usage.js';

/** The browser reports only tasks from this length. */
export const LONG_TASK_MS = 50;

const SAMPLE_MS = 100;

export interface Strain {
  seconds: number;
  /** 0 if there was no long task. */
  longestTaskMs: number;
  peakHeapMb: number;
  /** After a full collection. */
  keptHeapMb: number;
}

export interface Tab {
  page: Page;
  measure(work: () => Promise<void>): Promise<Strain>;
}

const WATCH_TASKS = `
  window.longestTask = 0;
  new PerformanceObserver((list) => {
    for (const { duration } of list.getEntries()) longestTask = Math.max(longestTask, duration);
  }).observe({ type: 'longtask' });`;

/** The tab starts with an empty cache. A page error fails the run. */
export async function withTab<Result>(browser: Browser, url: string, use: (tab: Tab) => Promise<Result>) {
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 } });
  try {
    context.setDefaultTimeout(120_000);
    await context.addInitScript(WATCH_TASKS);
    const page = await context.newPage();
    const errors: Error[] = [];
    page.on('pageerror', (error) => errors.push(error));
    const devTools = await context.newCDPSession(page);
    const heapMb = async () => (await devTools.send('Runtime.getHeapUsage')).usedSize / MB;
    const takeLongestTask = async () => {
      await nextFrame(page);
      return page.evaluate<number>('[longestTask, (longestTask = 0)][0]');
    };

    async function measure(work: () => Promise<void>): Promise<Strain> {
      await takeLongestTask();
      const start = performance.now();
      let [peakHeapMb, isDone] = [0, false];
      const sample = async () => {
        for (; !isDone; await delay(SAMPLE_MS)) peakHeapMb = Math.max(peakHeapMb, await heapMb());
      };
      await Promise.all([work().finally(() => (isDone = true)), sample()]);
      const seconds = (performance.now() - start) / 1000;
      const longestTaskMs = await takeLongestTask();
      await devTools.send('HeapProfiler.collectGarbage');
      const keptHeapMb = await heapMb();
      return { seconds, longestTaskMs, peakHeapMb: Math.max(peakHeapMb, keptHeapMb), keptHeapMb };
    }

    await page.goto(url, { waitUntil: 'commit' });
    const result = await use({ page, measure });
    assert.deepEqual(errors, []);
    return result;
  } finally {
    await context.close();
  }
}

/** Resolves once what has changed has been drawn. */
export const nextFrame = (page: Page) =>
  page.evaluate('new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))');

/** Keeps the main thread busy, to show that a long task would be seen. */
export const block = (page: Page, ms: number) =>
  page.evaluate<void>(`new Promise((done) => setTimeout(() => {
    for (const end = performance.now() + ${ms}; performance.now() < end; );
    done();
  }))`);

export const numbersIn = (text: string | null) => (text?.replaceAll(',', '').match(/\d+/g) ?? []).map(Number);
