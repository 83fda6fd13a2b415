// Two replicas of one journal, over targets that share a database with the table `t`.
import pg from 'pg';
import { expect } from 'vitest';
import { gatesIn } from '../../support/jobs.js';
import { newJournal, queryJournal, serveReplica } from '../../support/journal.js';
import { createDatabase } from '../../support/postgres.js';
import { copies, eventually } from '../../support/service.js';

/** `second` holds the settings in which the second replica differs. */
export async function twoReplicas(targets = 1, { journal: settings = {}, second = {}, ...both }: any = {}) {
  const db = await createDatabase('create table t (n int)');
  const journal = await newJournal({ takeoverMs: 1000, ...settings });
  const document = { connections: copies(targets, db.dsn), ...both };
  const [a, b] = await Promise.all([
    serveReplica(journal, document),
    serveReplica(journal, { ...document, ...second }),
  ]);
  const gates = await gatesIn(db);
  return {
    db,
    journal,
    a,
    b,
    gates,
    stored: async () => (await db.query('select n from t order by n')).map(({ n }) => n),
    /** Waits until the journal has this many results of all its jobs. */
    recorded: (count: number) =>
      eventually(async () =>
        expect(await queryJournal(journal, 'select sum(result_count)::int from jobs')).toEqual([
          { sum: count },
        ]),
      ),
    /** Stalls the first replica's link and opens a gate. No job is taken over until the transactions there have ended. */
    async commitUnrecorded(gate = 1) {
      const pids = await gates.pidsAt(gate);
      const holder = new pg.Client(journal.dsn);
      await holder.connect();
      try {
        // A takeover skips a job whose row is locked.
        await holder.query(`begin; select from ${journal.schema}.jobs for key share`);
        a.link.stall();
        await gates.open(gate);
        const locks = `select from pg_locks where locktype = 'advisory' and pid in (${pids})`;
        await eventually(async () => expect(await db.query(locks)).toEqual([]));
      } finally {
        await holder.end();
      }
    },
    takenOver: () =>
      eventually(async () => expect(await b.metric('pgfan_job_takeovers_total')).toBeGreaterThan(0)),
  };
}

/** Gives t1, t2 and so on each its own SQL. */
export const each = (...texts: unknown[]) => ({
  perTarget: Object.fromEntries(texts.map((sql, index) => [`t${index + 1}`, { sql }])),
});
