import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { queryOnce, startPostgres } from '../../support/postgres.js';
import { DISCOVER, schemasSql } from '../../support/schemas.js';
import { serve } from '../../support/service.js';
import { migratorOf } from './support.js';

test('status works on a standby, and does not call a started file half-applied', async () => {
  const cluster = await startPostgres();
  onTestFinished(() => cluster.destroy());
  const dsn = cluster.dsn('postgres');
  await queryOnce(dsn, schemasSql(['t_1']));
  const open = async () => {
    const connections = [
      { name: 'db', dsn, pool: { reset: 'none' } },
      { name: 'legacy', dsn, discover: DISCOVER },
    ];
    const api = await serve({ connections });
    await api.call('POST', '/v1/connections/legacy/refresh');
    return migratorOf(api);
  };
  const files = ['create table a ()', 'vacuum a; select 1/0'];
  const onPrimary = await open();
  await onPrimary(files, { to: '1' }, { targets: 'db' });
  await onPrimary(files, {}, { targets: 'legacy' });
  await cluster.stop();
  writeFileSync(join(cluster.dataDir, 'standby.signal'), '');
  await cluster.restart();

  const migrate = await open();
  const standing = { status: 'ok', version: '1', pending: ['2'] };
  expect(await migrate(files, { action: 'status' }, { targets: 'db' })).toMatchObject({
    ...standing,
    problems: [],
  });
  expect(await migrate(files, { action: 'status' }, { targets: 'legacy' })).toMatchObject({
    ...standing,
    problems: [expect.stringContaining('a standby cannot tell')],
  });
  expect((await migrate(files, {}, { targets: 'db' })).error.code).toBe('25006');
});
