import type { ReactNode } from 'react';
import { client, type Schedule } from '../api/client.js';
import { serviceNow } from '../api/service-clock.js';
import { usePoll } from '../api/use-poll.js';
import { Badge, StatusBadge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { useConfirm } from '../ui/confirm.js';
import { formatDuration, formatTime } from '../ui/format.js';
import { Link, navigate } from '../ui/router.js';
import { Empty, Polled } from '../ui/states.js';
import { Table, type TableColumn } from '../ui/table.js';
import { Ago, hasEnded, jobPath } from './common.js';

const POLL_MS = 2000;

export function SchedulesPage({ all }: { all: boolean }): ReactNode {
  const poll = usePoll((signal) => client.schedules.list({ all, signal }), POLL_MS, String(all));
  const { ask, dialog } = useConfirm();
  const run = ({ name, as }: Schedule): void =>
    ask({
      title: `Run ${name} now?`,
      verb: 'Run now',
      body: (
        <p>
          Its job starts at once{as && `, with the rights of ${as}`}, and makes any changes that its SQL
          makes.
        </p>
      ),
      act: async () => navigate(jobPath((await client.schedules.run(name, { all })).id)),
    });

  const columns: TableColumn<Schedule>[] = [
    {
      header: 'Schedule',
      cell: ({ name, as }) => (
        <>
          <Link to={`work/jobs?${new URLSearchParams({ label: name })}`}>{name}</Link>{' '}
          {as && <span className="muted small">as {as}</span>}
        </>
      ),
    },
    {
      header: 'Times',
      cell: ({ cron, timezone }) => (
        <>
          <code className="nowrap">{cron}</code> <span className="muted small">{timezone}</span>
        </>
      ),
    },
    { header: 'Next', cell: nextCell },
    { header: 'Last job', cell: lastJobCell },
    {
      header: 'Actions',
      width: '1%',
      numeric: true,
      cell: (schedule) => (
        <Button
          small
          icon="play"
          aria-label={`Run ${schedule.name} now`}
          disabled={schedule.lastJob && !hasEnded(schedule.lastJob.status)}
          onClick={() => run(schedule)}
        >
          Run now
        </Button>
      ),
    },
  ];
  return (
    <>
      <Polled poll={poll}>
        {({ schedules }) =>
          schedules.length === 0 ? (
            <Empty icon="clock" title="There are no schedules">
              The <code>schedules</code> of the settings show here, if they run as this token.
            </Empty>
          ) : (
            <section className="panel">
              <Table label="Schedules" columns={columns} rows={schedules} keyOf={({ name }) => name} />
            </section>
          )
        }
      </Polled>
      {dialog}
    </>
  );
}

function nextCell({ nextAt }: Schedule): ReactNode {
  if (!nextAt) return <span className="muted">never</span>;
  return (
    <>
      <span className="nowrap">{formatTime(nextAt)}</span>{' '}
      <span className="muted small nowrap">
        in {formatDuration(Math.max(0, Date.parse(nextAt) - serviceNow()))}
      </span>
    </>
  );
}

function lastJobCell({ lastJob, lastMiss }: Schedule): ReactNode {
  return (
    <div className="work-last">
      {lastJob ? (
        <Link to={jobPath(lastJob.id)}>
          <StatusBadge status={lastJob.status} /> <Ago time={lastJob.createdAt} />
        </Link>
      ) : (
        <span className="muted">none yet</span>
      )}
      {lastMiss && (
        <span className="muted small">
          <Badge tone="warn">{lastMiss.reason}</Badge> <Ago time={lastMiss.time} />: {lastMiss.detail}
        </span>
      )}
    </div>
  );
}
