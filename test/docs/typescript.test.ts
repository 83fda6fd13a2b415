import { execFile } from 'node:child_process';
import { copyFileSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { readPage } from '../support/doc-examples.js';
import { tempFolder } from '../support/process.js';
import { PAGES } from './manual.js';

test("every page's JavaScript and TypeScript compiles under --strict against the built package", async () => {
  const cwd = tempFolder();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(process.cwd(), join(cwd, 'node_modules/pgfan'));
  symlinkSync(resolve('node_modules/@types'), join(cwd, 'node_modules/@types'));
  copyFileSync('test/package/consumer.ts', join(cwd, 'consumer.mts'));
  const files = PAGES.flatMap((page) => {
    const blocks = [...readPage(page).matchAll(/^```(?:js|ts|javascript|typescript)\n(.*?)^```/gms)];
    if (blocks.length === 0) return [];
    const file = `${page.replaceAll('/', '-')}.mts`;
    writeFileSync(join(cwd, file), blocks.map(([, code]) => code).join('\n'));
    return file;
  });
  expect(files).toContain('docs-client.md.mts');

  const flags =
    '--strict --noUncheckedIndexedAccess --noEmit --skipLibCheck --module nodenext --target es2022';
  const args = [resolve('node_modules/typescript/bin/tsc'), ...flags.split(' '), 'consumer.mts', ...files];
  const outcome = await new Promise((done) =>
    execFile(process.execPath, args, { cwd }, (error, stdout) => done({ stdout, failed: !!error })),
  );
  expect(outcome).toEqual({ stdout: '', failed: false });
}, 90_000);
