import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { readPage } from '../support/doc-examples.js';
import { findProgram, projectFile } from '../support/programs.js';

const UNIT = 'deploy/pgfan.service';

test('systemd finds nothing wrong with the unit', ({ skip }) => {
  const analyze = findProgram('systemd-analyze');
  skip(!analyze, 'systemd-analyze is not installed');
  const { status, stderr } = spawnSync(analyze!, ['verify', projectFile(UNIT)], { encoding: 'utf8' });
  // An unknown key is only a warning, and other units of the machine may have warnings of their own.
  expect(stderr).not.toContain('pgfan.service');
  expect(status, stderr).toBe(0);
});

test('the docs link the unit that is shipped', () => {
  expect(readPage('docs/deployment.md')).toContain(`](../${UNIT})`);
});
