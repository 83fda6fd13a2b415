import type { ReactNode } from 'react';
import type { Job } from '../api/client.js';
import { serviceNow } from '../api/service-clock.js';
import type { Question } from '../ui/confirm.js';
import { formatAgo, formatTime } from '../ui/format.js';

export const jobPath = (id: string): string => `work/jobs/${encodeURIComponent(id)}`;

export { hasEnded } from '../../client/jobs.js';

export const msSince = (time: string): number => Math.max(0, serviceNow() - Date.parse(time));

export function Ago({ time }: { time: string }): ReactNode {
  return (
    <time className="nowrap" dateTime={time} title={formatTime(time)}>
      {formatAgo(time, serviceNow())}
    </time>
  );
}

/** The start of a job's SQL, or for migrations the command that it amounts to. */
export function commandOf({ sql, migrate, dryRun }: Pick<Job, 'sql' | 'migrate' | 'dryRun'>): string {
  return migrate ? `migrate ${migrate}${dryRun ? ' --dry-run' : ''}` : (sql ?? '');
}

const EFFECTS = {
  query: 'Its running statements are canceled, and no more targets start. What has committed stays.',
  job: 'Its running statements are canceled, and no more targets start. What has committed stays.',
  session: 'Its transactions are rolled back, and the session is closed.',
  client: 'Its statement is interrupted. If it is idle in a transaction or pinned, it is disconnected.',
};

interface CanceledWork {
  kind: keyof typeof EFFECTS;
  id: string;
  label?: string;
  caller?: string;
  sql: string;
}

export function cancelQuestion(
  { kind, id, label, caller, sql }: CanceledWork,
  act: Question['act'],
): Question {
  const body = (
    <>
      <p>{EFFECTS[kind]}</p>
      {sql && <pre className="code-block">{sql}</pre>}
    </>
  );
  const title = `Cancel the ${kind} ${label || id}${caller === undefined ? '' : ` of ${caller}`}?`;
  return { title, verb: `Cancel the ${kind}`, danger: true, body, act };
}
