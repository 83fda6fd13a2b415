// One job: its state and actions, over a tab for its timeline, its results or its notices.
import { useMemo, useState, type ReactNode } from 'react';
import { client, PgfanError, useRights, type AtomicReport, type Job } from '../api/client.js';
import { usePoll } from '../api/use-poll.js';
import { StatusBadge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { useConfirm, type Question } from '../ui/confirm.js';
import { countOf, formatDuration, formatTime, listOf } from '../ui/format.js';
import { Icon } from '../ui/icon.js';
import { Tabs } from '../ui/layout.js';
import { Link, navigate, setParams, useRoute } from '../ui/router.js';
import { SearchBox } from '../ui/search-box.js';
import { Banner, Empty, Polled } from '../ui/states.js';
import { MAX_NAMED, StatusMap } from '../ui/status-map.js';
import { TargetMessages, errorsOf, NameList, StatusShares } from '../ui/summaries.js';
import { cancelQuestion, commandOf, hasEnded, jobPath } from './common.js';
import { useJobNotices, useJobResults } from './job-feed.js';
import { NoticesTab } from './job-notices.js';
import { ResultsTab } from './job-results.js';
import { hasFailed, joinTargets, retriableOf } from './job-targets.js';
import { Timeline } from './timeline.js';
import { isBlocked, useActivity, Waits } from './waits.js';

const POLL_MS = 1000;
const TABS = ['timeline', 'results', 'notices'] as const;

interface JobPageProps {
  id: string;
  tab: string | undefined;
  all: boolean;
}

export function JobPage(props: JobPageProps): ReactNode {
  const { id, all } = props;
  const [isOver, setOver] = useState(false);
  const poll = usePoll(
    async (signal) => {
      const job = await client.jobs.get(id, { sql: true, all, signal }).catch((error: unknown) => {
        if (error instanceof PgfanError && error.status === 404) return error;
        throw error;
      });
      setOver(job instanceof Error || hasEnded(job.status));
      return job;
    },
    isOver ? Infinity : POLL_MS,
  );
  return (
    <Polled poll={poll}>
      {(job) =>
        job instanceof Error ? (
          <Empty icon="search" title="This job was not found">
            <p>{job.message}</p>
            <Link to="work/jobs">All jobs</Link>
          </Empty>
        ) : (
          <JobDetails {...props} job={job} onChange={poll.refresh} />
        )
      }
    </Polled>
  );
}

function JobDetails({
  id,
  tab,
  all,
  job,
  onChange,
}: JobPageProps & { job: Job; onChange: () => void }): ReactNode {
  const { params } = useRoute();
  const { name, hasToken } = useRights();
  const { ask, dialog } = useConfirm();
  const isRunning = !hasEnded(job.status);
  const results = useJobResults(job, all);
  const notices = useJobNotices(id, all);
  const running = useActivity({ id, all }, isRunning).data?.activity[0]?.running ?? [];
  const finished = results.data?.results;
  const { targets, spanMs } = joinTargets(job, finished ?? [], running);
  const reduced = results.data?.reduced;
  const errors = useMemo(
    () => errorsOf([...(finished ?? []), ...(reduced ? [reduced] : [])]),
    [finished, reduced],
  );

  const search = params.get('q') ?? '';
  const isFailedOnly = params.has('failed');
  const text = search.trim().toLowerCase();
  const shown = targets.filter(
    (each) => (!isFailedOnly || hasFailed(each)) && each.target.toLowerCase().includes(text),
  );
  const shownNames = isFailedOnly || text ? new Set(shown.map(({ target }) => target)) : undefined;
  const counts: Record<string, number> = {};
  for (const { status } of targets) counts[status] = (counts[status] ?? 0) + 1;
  const failed = targets.filter(hasFailed).length;
  const retriable = retriableOf(job);
  const blocked = running.filter(isBlocked);
  const currentTab = TABS.find((each) => each === tab) ?? 'timeline';
  const command = commandOf(job);
  const evicted = (
    <Empty icon="clock" title="The service no longer has this">
      It was dropped to stay within <code>jobs.keepBytes</code>.
    </Empty>
  );

  const cancel = (): void =>
    ask(
      cancelQuestion({ ...job, kind: 'job', sql: command }, () =>
        client.jobs.cancel(id, { all }).finally(onChange),
      ),
    );
  return (
    <>
      <header className="toolbar work-head">
        <Link to="work/jobs" className="button ghost square small" title="All jobs">
          <Icon name="left" />
        </Link>
        <h1 className="truncate" title={job.label}>
          {job.label || id}
        </h1>
        <StatusBadge status={job.status} />
        <span className="spacer" />
        {isRunning && (
          <Button icon="stop" onClick={cancel}>
            Cancel
          </Button>
        )}
        {!isRunning && retriable.length > 0 && (
          <Button icon="refresh" variant="primary" onClick={() => ask(retryQuestion(job, all))}>
            Retry {countOf(retriable.length, 'safe target')}
          </Button>
        )}
      </header>

      <section className="panel work-summary" aria-label="Summary">
        <dl className="work-facts">
          <Fact name="Id">
            <code>{id}</code>
          </Fact>
          {hasToken && <Fact name="Token">{job.caller ?? name}</Fact>}
          <Fact name="Started">{formatTime(job.createdAt)}</Fact>
          <Fact name="Duration">{formatDuration(job.durationMs ?? spanMs)}</Fact>
          <Fact name={countOf(targets.length, 'target')}>
            <StatusShares counts={counts} />
          </Fact>
        </dl>
        {command && <pre className="work-sql">{command}</pre>}
        {targets.length > MAX_NAMED && (
          <div className="panel-body">
            <StatusMap
              targets={targets.map(({ target, status }) => ({ name: target, status }))}
              selected={search}
              onSelect={(chosen) => setParams({ q: chosen, failed: undefined })}
            />
          </div>
        )}
        {results.data?.atomic && <AtomicBanner {...results.data.atomic} />}
        {!isRunning && failed > 0 && retriable.length === 0 && (
          <Banner tone="warn">
            No failed target is safe to retry, since the SQL may have committed there.
          </Banner>
        )}
        {blocked.length > 0 && <Waits running={blocked} />}
        {errors.length > 0 && <TargetMessages messages={errors} most={2} />}
      </section>

      <section className="panel work-tabs" aria-label="Details">
        <header className="toolbar">
          <Tabs
            label="Details"
            value={currentTab}
            choices={[
              { id: 'timeline', label: 'Timeline' },
              {
                id: 'results',
                label: 'Results',
                count: results.data?.tables.reduce((sum, { rows }) => sum + rows.length, 0),
              },
              {
                id: 'notices',
                label: 'Notices',
                count: notices.data && notices.data.notices.length + notices.data.omitted,
              },
            ]}
            onChange={(next) =>
              navigate(`${jobPath(id)}${next === 'timeline' ? '' : `/${next}`}${location.search}`)
            }
          />
          <span className="spacer" />
          <label>
            <input
              type="checkbox"
              checked={isFailedOnly}
              onChange={({ target }) => setParams({ failed: target.checked ? 'true' : undefined })}
            />
            Failed only
          </label>
          <SearchBox label="Find a target" />
        </header>
        {currentTab === 'timeline' && (
          <>
            {results.error && (
              <Banner tone="warn">Times and errors are missing: {results.error.message}</Banner>
            )}
            {shown.length > 0 ? (
              <Timeline targets={shown} spanMs={spanMs} />
            ) : (
              <Empty icon="search" title={text ? 'No target matches' : 'No target has failed'} />
            )}
          </>
        )}
        {currentTab !== 'timeline' && job.resultsEvicted && evicted}
        {currentTab === 'results' && !job.resultsEvicted && (
          <Polled poll={results}>
            {(data) => <ResultsTab job={job} all={all} data={data} names={shownNames} />}
          </Polled>
        )}
        {currentTab === 'notices' && !job.resultsEvicted && (
          <Polled poll={notices}>{(data) => <NoticesTab {...data} names={shownNames} />}</Polled>
        )}
      </section>
      {dialog}
    </>
  );
}

function Fact({ name, children }: { name: string; children: ReactNode }): ReactNode {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </div>
  );
}

function AtomicBanner({ outcome, pending }: AtomicReport): ReactNode {
  if (outcome === 'inDoubt')
    return (
      <Banner tone="unknown">
        The atomic commit was in doubt when the job ended: the journal was lost at the moment of decision.
      </Banner>
    );
  return (
    <Banner tone={outcome === 'committed' && pending.length === 0 ? 'ok' : 'warn'}>
      The job was atomic, and {outcome === 'committed' ? 'committed' : 'was rolled back'} on every target.
      {pending.length > 0 && ` When it ended, that was still to be carried out on ${listOf(pending)}.`}
    </Banner>
  );
}

function retryQuestion(job: Job, all: boolean): Question {
  const retriable = retriableOf(job);
  const safe = new Set(retriable);
  const unsafe = job.targets
    .filter((each) => hasFailed(each) && !safe.has(each.target))
    .map(({ target }) => target);
  const body = (
    <>
      <p>
        A new job runs the same request{job.caller && `, as ${job.caller},`} on{' '}
        {job.migrate
          ? 'the targets that are not ok. No file is applied twice.'
          : 'the targets where nothing can have committed.'}
      </p>
      <NameList names={retriable} most={12} />
      {unsafe.length > 0 && (
        <Banner tone="warn">Left out, since the SQL may have committed there: {listOf(unsafe)}.</Banner>
      )}
    </>
  );
  return {
    title: `Retry ${countOf(retriable.length, 'target')}?`,
    verb: 'Retry',
    body,
    act: async () => navigate(jobPath((await client.jobs.retry(job.id, { all })).id)),
  };
}
