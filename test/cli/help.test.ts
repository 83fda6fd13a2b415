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
