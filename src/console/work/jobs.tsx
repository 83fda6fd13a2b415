// The history of jobs.
import type { ReactNode } from 'react';
import { JOB_STATUSES } from '../../api/statuses.js';
import { client, useRights, type JobSummary } from '../api/client.js';
import { usePoll } from '../api/use-poll.js';
import { StatusBadge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { countOf, formatCount, formatDuration, formatTime } from '../ui/format.js';
import { Segmented } from '../ui/layout.js';
import { Link, setParams, useRoute } from '../ui/router.js';
import { SearchInput } from '../ui/search-box.js';
import { Empty, Polled } from '../ui/states.js';
import { StatusShares } from '../ui/summaries.js';
import { Table, type TableColumn } from '../ui/table.js';
import { Ago, commandOf, jobPath, msSince } from './common.js';

const POLL_MS = 2000;
const PAGE_SIZE = 100;
const STATUS_CHOICES = [
  { id: '', label: 'All' },
  ...JOB_STATUSES.map((id) => ({ id, label: id[0]!.toUpperCase() + id.slice(1) })),
];

function columnsOf(namesTokens: boolean): TableColumn<JobSummary>[] {
  return [
    { header: 'Status', width: '1%', cell: ({ status }) => <StatusBadge status={status} /> },
    {
      header: 'Job',
      cell: (job) => (
        <span className="work-job">
          <Link className="truncate" to={jobPath(job.id)} title={job.label}>
            {job.label || job.id}
          </Link>
          <code className="truncate muted">{commandOf(job)}</code>
        </span>
      ),
    },
    { header: 'Targets', width: '28%', cell: ({ counts }) => <StatusShares counts={counts} /> },
    ...(namesTokens ? [{ header: 'Token', width: '9%', cell: ({ caller }: JobSummary) => caller }] : []),
    { header: 'Started', width: '9%', cell: ({ createdAt }) => <Ago time={createdAt} /> },
    {
      header: 'Duration',
      width: '8%',
      numeric: true,
      cell: ({ durationMs, createdAt }) => formatDuration(durationMs ?? msSince(createdAt)),
    },
  ];
}

export function JobsPage({ all }: { all: boolean }): ReactNode {
  const { params } = useRoute();
  const { journal, hasToken } = useRights();
  const status = JOB_STATUSES.find((each) => each === params.get('status'));
  const [label, until] = [params.get('label') ?? undefined, params.get('until') ?? undefined];
  const filter = { status, label, until, all };
  const poll = usePoll(
    (signal) => client.jobs.list({ ...filter, summary: true, sql: true, limit: PAGE_SIZE }, { signal }),
    POLL_MS,
    JSON.stringify(filter),
  );
  const keeping = journal
    ? 'The journal keeps the jobs of every replica.'
    : 'Without a journal, jobs are kept in memory, and a restart forgets them.';
  return (
    <>
      <div className="toolbar">
        <SearchInput
          className="work-search"
          label="Label"
          placeholder="Filter by an exact label"
          list="job-labels"
          value={label ?? ''}
          onChange={({ target }) => setParams({ label: target.value, until: undefined })}
        />
        <datalist id="job-labels">
          {[...new Set(poll.data?.jobs.flatMap((job) => job.label ?? []))].map((each) => (
            <option key={each} value={each} />
          ))}
        </datalist>
        <Segmented
          label="Status"
          choices={STATUS_CHOICES}
          value={status ?? ''}
          onChange={(id) => setParams({ status: id, until: undefined })}
        />
        {until && (
          <Button icon="close" title="Go back to the newest" onClick={() => setParams({ until: undefined })}>
            Before {formatTime(until)}
          </Button>
        )}
      </div>
      <Polled poll={poll}>
        {({ jobs, total }) =>
          jobs.length === 0 ? (
            <Empty
              icon="clock"
              title={(status ?? label ?? until) ? 'No job matches' : 'There are no jobs yet'}
            >
              {keeping}
            </Empty>
          ) : (
            <>
              <section className="panel">
                <Table
                  label="Jobs"
                  columns={columnsOf(all && hasToken)}
                  rows={jobs}
                  keyOf={({ id }) => id}
                  pageSize={PAGE_SIZE}
                />
              </section>
              <div className="toolbar muted">
                {total > jobs.length && `${formatCount(jobs.length)} of `}
                {countOf(total, 'job')}. {keeping}
                <span className="spacer" />
                {total > jobs.length && (
                  <Button onClick={() => setParams({ until: olderThan(jobs) })}>Older jobs</Button>
                )}
              </div>
            </>
          )
        }
      </Polled>
    </>
  );
}

/** Several jobs may share a millisecond, so the next page starts within that of this page's last job. */
function olderThan(jobs: JobSummary[]): string {
  const last = jobs.at(-1)!.createdAt;
  return last === jobs[0]!.createdAt ? last : new Date(Date.parse(last) + 1).toISOString();
}
