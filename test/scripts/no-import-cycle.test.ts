import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Linter } from 'eslint';
import typescript from 'typescript-eslint';
import { expect, test } from 'vitest';
import { noImportCycle } from '../../scripts/no-import-cycle.js';
import { tempFolder } from '../support/process.js';

function lint(lastFile: string) {
  const cwd = tempFolder();
  const first = `import { b } from './b.js';`;
  const files = { 'a.ts': first, 'b.ts': `export * from './c.js';`, 'c.ts': lastFile };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  const config = {
    files: ['*.ts'],
    languageOptions: { parser: typescript.parser },
    plugins: { pgfan: { rules: { cycle: noImportCycle } } },
    rules: { 'pgfan/cycle': 'error' },
  };
  return new Linter({ cwd }).verify(first, config as any, join(cwd, 'a.ts')).map(({ message }) => message);
}

test('a cycle that only a type closes is reported with its path', () => {
  expect(lint(`import type { A } from './a.js';`)).toEqual(['This import is circular: b.ts -> c.ts -> a.ts']);
});

test('a chain is no cycle', () => {
  expect(lint(`// import './a.js';`)).toEqual([]);
});
