import { expect, test } from 'vitest';
import { gatesIn } from '../../support/jobs.js';
import { newJournal, serveReplica } from '../../support/journal.js';
import { createDatabase } from '../../support/postgres.js';
import { copies } from '../../support/service.js';

test('a job that is claimed and not yet loaded is in the activity, and can be canceled there', async () => {
  const [db, journal] = await Promise.all([createDatabase(), newJournal()]);
  const gates = await gatesIn(db);
  const start = () => serveReplica(journal, { connections: copies(1, db.dsn) });
  const [a, b] = await Promise.all([start(), start()]);
  const id = await a.submit({ sql: gates.sql() });
  await gates.reached();

  const { database } = b.service.gateway.journal!;
  const { write } = database;
  const load = await new Promise<() => void>((onClaimed) => {
    Object.assign(database, {
      async write(sql: string, params: any[]) {
        if (sql.startsWith('SELECT body, selection, cancel')) await new Promise<void>(onClaimed);
        return write(sql, params);
      },
    });
    void a.service.close(10_000);
  });
  const listed = await b.call('GET', '/v1/activity');
  const canceled = await b.call('POST', `/v1/activity/${id}/cancel`);
  load();
  expect([listed.body.activity, canceled.status]).toMatchObject([[{ id }], 204]);
  expect(await b.results(id)).toMatchObject([{ status: 'canceled' }]);
});
