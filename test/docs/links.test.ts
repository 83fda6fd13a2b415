import { existsSync } from 'node:fs';
import { posix } from 'node:path';
import { expect, test } from 'vitest';
import { readPage } from '../support/doc-examples.js';
import { PAGES, ROOT } from './manual.js';

const proseOf = (page: string) => readPage(page).replace(/^( *)(`{3,}).*\n[^]*?^\1\2$/gm, '');

function relativeLinksIn(prose: string): string[] {
  return [...prose.replace(/`[^`\n]*`/g, '').matchAll(/\]\(([^)\s]+)[^)]*\)/g)]
    .map((match) => match[1]!)
    .filter((link) => !/^[a-z]+:/.test(link));
}

/** As GitHub makes them. */
function anchorsOf(page: string): string[] {
  return [...proseOf(page).matchAll(/^#+ (.+)/gm)].map((heading) =>
    heading[1]!
      .toLowerCase()
      .replace(/[^\p{L}\d _-]/gu, '')
      .replaceAll(' ', '-'),
  );
}

function resolves(page: string, link: string): boolean {
  const [path, anchor] = link.split('#');
  const file = path ? posix.join(posix.dirname(page), path) : page;
  return existsSync(new URL(file, ROOT)) && (anchor === undefined || anchorsOf(file).includes(anchor));
}

test('every relative link and anchor resolves', () => {
  const broken = PAGES.flatMap((page) =>
    relativeLinksIn(proseOf(page))
      .filter((link) => !resolves(page, link))
      .map((link) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test('a missing page or heading does not resolve', () => {
  const links = relativeLinksIn('[a](api.md#a-targets-status) [`b`](api.md#none) [c](none.md) [d](#routes)');
  expect(links.map((link) => resolves('docs/jobs.md', link))).toEqual([true, false, false, true]);
});

test("the README's table has every page", () => {
  const listed = [...readPage('README.md').matchAll(/^\| \[.+?\]\((.+?)\)/gm)].map((row) => row[1]);
  expect(listed.sort()).toEqual(PAGES.filter((page) => page !== 'README.md').sort());
});
