// From kill -9 of a job's replica until another replica sends its SQL, by the database's clock.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { median, worst } from '../statistics.js';
import { until } from '../until.js';
import { journalIn, servePgfan, type JournalTrial } from './setup.js';

/** From this value up, heartbeats are as far apart as they ever get. */
const TAKEOVER_MS = 5000;
const HEARTBEAT_MS = 1000;

/** The first attempt sleeps, so the new replica must end its backend before it runs the SQL again. */
const SQL = `select extract(epoch from statement_timestamp())::float8 * 1000
  from pg_sleep(case nextval('attempts') when 1 then 600 else 0 end)`;

export const resume: JournalTrial = async (context, report, server) => {
  const takeoverMs = context.size(TAKEOVER_MS, 500);
  const rounds = context.size(4, 1);
  const settings = { journal: { ...journalIn(server, 'resume'), takeoverMs } };
  const survivor = await servePgfan(context, settings);
  const times = [];
  for (let round = 0; round < rounds; round++) {
    await context.query('drop sequence if exists attempts; create sequence attempts');
    const victim = await servePgfan(context, settings);
    const { id } = await victim.client.json('POST', '/v1/jobs', { targets: '*', sql: SQL });
    assert(await until(async () => (await context.query('select is_called from attempts'))[0][0]));
    // The kills fall at different points between two heartbeats.
    await delay((round / rounds) * HEARTBEAT_MS);
    const killedAt = Date.now();
    process.kill(victim.pid, 'SIGKILL');
    const { results } = await survivor.client.json('GET', `/v1/jobs/${id}/results`);
    times.push(results[0].rows[0][0] - killedAt);
    await victim.stop();
  }
  await survivor.stop();

  report.table(
    ['after kill -9', 'kills', 'takeoverMs', 'median ms', 'worst ms'],
    [['until the SQL runs again', rounds, takeoverMs, median(times), worst(times)]],
  );
  report.goal({
    what: 'The slowest resumption',
    value: worst(times),
    unit: ' ms',
    atMost: takeoverMs + 2000,
  });
};
