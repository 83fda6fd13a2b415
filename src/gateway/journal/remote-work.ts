// The jobs that other replicas run, for the activity.
import type { Work } from '../activity/activity.js';
import { ANYONE } from '../caller.js';
import { countsOf } from '../jobs/job-targets.js';
import { roundMs } from '../outcome.js';
import type { Fleet } from '../targets/fleet.js';
import type { JournalDatabase } from './database.js';
import type { History } from './history.js';
import { codesOf, JOB_COLUMNS, STATES, type JobRow } from './stored-job.js';
import { touchedBy } from './stored-request.js';
import { msSince } from './time-sql.js';

const UNFINISHED = `SELECT ${JOB_COLUMNS}, ${STATES} AS states, ${msSince('created_at')} AS "ageMs",
  (SELECT coalesce(json_agg(json_build_array(place, attempt -> 'pid', ${msSince('changed_at')}) ORDER BY place), '[]')
    FROM job_targets WHERE job = j.id AND state = 1) AS running
FROM jobs j WHERE finished_at IS NULL AND id NOT IN (SELECT json_array_elements_text($1::json))`;

interface WorkRow extends JobRow {
  ageMs: number;
  running: [place: number, pid: number, runMs: number][];
}

export interface RemoteWorkParts {
  database: JournalDatabase;
  history: History;
  fleet: Fleet;
  cancel(id: string, why: string): Promise<unknown>;
}

/** The unfinished jobs but `runningHere`. One that this replica has claimed and not yet loaded is among them. */
export async function remoteWork(runningHere: string[], parts: RemoteWorkParts): Promise<Work[]> {
  const rows = await parts.database.read<WorkRow>(UNFINISHED, [JSON.stringify(runningHere)]);
  const readAt = performance.now();
  const selections = await parts.history.selections(rows);
  const index = parts.fleet.visibleTo(ANYONE);
  return rows.flatMap((row): Work[] => {
    const selection = selections.get(row.scope);
    if (!selection) return [];
    const work: Work = {
      id: row.id,
      kind: 'job',
      caller: row.caller,
      label: row.label ?? undefined,
      sql: row.sql,
      startedAt: readAt - row.ageMs,
      targets: () => touchedBy(selection),
      counts: () => countsOf(codesOf(row)),
      running: () =>
        row.running.flatMap(([place, pid, runMs]) => {
          const target = index.find(selection.targets[place]!);
          return target ? [{ target, pid, runMs: roundMs(runMs) }] : [];
        }),
      cancel: (why) => parts.cancel(row.id, why),
    };
    return [work];
  });
}
