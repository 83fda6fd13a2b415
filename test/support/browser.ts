// The console in a real Chromium. It needs the built console in dist.
import { chromium, type BrowserContext, type Page } from 'playwright-core';
import { afterAll, expect, onTestFinished, vi } from 'vitest';
import { CHROMIUM } from './programs.js';

export { CHROMIUM };

/** Text that becomes an element, and a fault, wherever the console takes it for HTML. */
export const HTML = '<img src=x onerror=alert(1)>';

export interface PageOptions {
  /** Signs in with it. */
  token?: string;
}

/** Repeats a check of a page until it passes. A look at a page is costly, so it looks less often than `eventually`. */
export const soon = <Result>(check: () => Promise<Result>) =>
  vi.waitFor(check, { timeout: 15_000, interval: 60 });

let shared: Promise<BrowserContext> | undefined;

async function launch(): Promise<BrowserContext> {
  const browser = await chromium.launch({ executablePath: CHROMIUM });
  const context = await browser.newContext({
    viewport: { width: 1200, height: 760 },
    reducedMotion: 'reduce',
  });
  context.setDefaultTimeout(15_000);
  // This tab keeps the window open, which takes longer to make than most tests take to run.
  await context.newPage();
  return context;
}

/**
 * Call it at the top level. The file's tests share one browser, and the function that it returns gives each a fresh tab.
 * A test fails if its page throws, violates the Content-Security-Policy, opens an alert or asks another host.
 */
export function browserForFile(): (url: string, options?: PageOptions) => Promise<Page> {
  afterAll(async () => {
    const context = await shared;
    shared = undefined;
    await context?.browser()!.close();
  });

  return async (url, { token } = {}) => {
    const context = await (shared ??= launch());
    const page = await context.newPage();
    const faults = watchForFaults(page, new URL(url).origin);
    onTestFinished(async () => {
      await page.evaluate('localStorage.clear()').finally(() => page.close());
      await context.setOffline(false);
      expect(faults).toEqual([]);
    });
    await page.goto(url);
    if (token !== undefined) {
      await page.getByLabel('Token').fill(token);
      await page.keyboard.press('Enter');
      await page.getByRole('button', { name: 'Sign out' }).waitFor();
    }
    return page;
  };
}

function watchForFaults(page: Page, origin: string): string[] {
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(`page error: ${error.stack}`));
  page.on('console', (message) => {
    if (/Content.Security.Policy|Trusted ?(Type|HTML|Script)/i.test(message.text()))
      faults.push(message.text());
  });
  page.on('dialog', (dialog) => {
    if (dialog.type() !== 'beforeunload') faults.push(`${dialog.type()}: ${dialog.message()}`);
    void dialog.accept();
  });
  page.on('request', (request) => {
    const url = new URL(request.url());
    if (url.origin !== origin || url.pathname.endsWith('/console/x')) faults.push(`request for ${url.href}`);
  });
  return faults;
}
