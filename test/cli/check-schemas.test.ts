import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { DISCOVER, schemasSql } from '../support/schemas.js';
import { pgfan } from './support.js';

test('check tries each discovered schema', async () => {
  const db = await createDatabase(`${schemasSql(['t_1'])} insert into tenants values ('gone')`);
  const file = join(tempFolder(), 'pgfan.json');
  writeFileSync(file, JSON.stringify({ connections: [{ name: 'legacy', dsn: db.dsn, discover: DISCOVER }] }));
  const { code, stdout } = await pgfan(['check', '--config', file]);
  expect(code).toBe(1);
  expect(stdout).toMatch(/legacy +ok, found 2.*\nlegacy.gone +FAILED.*\nlegacy.t_1 +ok/);
  expect(stdout).toMatch(/schema "gone" does not exist\n.*Create the schema/);
});
