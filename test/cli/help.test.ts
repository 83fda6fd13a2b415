import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { pgfan } from './support.js';

test.each(['pgfan', 'pgfan check', 'pgfan serve', 'pgfan demo'])(
  '%s --help has examples',
  async (command) => {
    const { code, stdout, stderr } = await pgfan([...command.split(' ').slice(1), '--help']);
    expect([code, stderr]).toEqual([0, '']);
    expect(stdout).toContain(`Usage: ${command} [options]`);
    expect(stdout).toContain(`\nExamples:\n  ${command}`);
  },
);

test('the built command starts with a shebang, since an install links to it', () => {
  expect(readFileSync('dist/src/cli/main.js', 'utf8')).toMatch(/^#!\/usr\/bin\/env node\n/);
});
