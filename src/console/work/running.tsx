// What runs now, through any door.
import type { ReactNode } from 'react';
import { client, type ActivityEntry } from '../api/client.js';
import { Badge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { useConfirm } from '../ui/confirm.js';
import { countOf, formatCount, formatDuration } from '../ui/format.js';
import { Link, useRoute } from '../ui/router.js';
import { SearchBox } from '../ui/search-box.js';
import { Banner, Empty, Polled } from '../ui/states.js';
import { StatusShares } from '../ui/summaries.js';
import { cancelQuestion, jobPath, msSince } from './common.js';
import { isBlocked, useActivity, Waits } from './waits.js';

const MAX_SHOWN = 100;

export function RunningPage({ all }: { all: boolean }): ReactNode {
  const poll = useActivity({ all });
  const { ask, dialog } = useConfirm();
  const cancel = (work: ActivityEntry): void =>
    ask(cancelQuestion(work, () => client.activity.cancel(work.id, { all }).finally(poll.refresh)));
  return (
    <>
      <Polled poll={poll}>
        {({ activity, journalError }) => (
          <>
            {journalError && (
              <Banner tone="warn">The jobs of other replicas are missing: {journalError}</Banner>
            )}
            {activity.length > 0 ? (
              <WorkList activity={activity} onCancel={cancel} />
            ) : (
              <Empty icon="activity" title="Nothing is running">
                Queries, jobs and sessions show here while they run, with whatever blocks them.
              </Empty>
            )}
          </>
        )}
      </Polled>
      {dialog}
    </>
  );
}

interface WorkListProps {
  activity: ActivityEntry[];
  onCancel: (work: ActivityEntry) => void;
}

function WorkList({ activity, onCancel }: WorkListProps): ReactNode {
  const search = useRoute().params.get('q') ?? '';
  const text = search.trim().toLowerCase();
  const matching = activity.filter(({ id, label = '', caller, sql, running }) =>
    [id, label, caller, sql, ...running.map(({ target }) => target)].some((each) =>
      each.toLowerCase().includes(text),
    ),
  );
  const blocked = activity.filter(({ running }) => running.some(isBlocked)).length;
  return (
    <>
      <div className="toolbar">
        <SearchBox label="Find a label, token, target or SQL" className="work-search" />
        <span className="muted">{formatCount(activity.length)} running, the oldest first</span>
        {blocked > 0 && <Badge tone="warn">{formatCount(blocked)} blocked</Badge>}
      </div>
      {matching.length === 0 && <Empty icon="search" title="No work matches" />}
      {matching.slice(0, MAX_SHOWN).map((work) => (
        <WorkCard key={work.id} work={work} onCancel={() => onCancel(work)} />
      ))}
      {matching.length > MAX_SHOWN && (
        <Banner tone="neutral">
          {countOf(matching.length - MAX_SHOWN, 'newer entry is', 'newer entries are')} left out. Search to
          find one.
        </Banner>
      )}
    </>
  );
}

function WorkCard({ work, onCancel }: { work: ActivityEntry; onCancel: () => void }): ReactNode {
  const { id, kind, label, caller, sql, startedAt, counts, running } = work;
  const name = label || id;
  return (
    <article className="panel work-card" aria-label={name}>
      <header className="toolbar">
        <Badge>{kind}</Badge>
        <h2 className="truncate" title={name}>
          {kind === 'job' ? <Link to={jobPath(id)}>{name}</Link> : name}
        </h2>
        <span className="muted truncate">{label ? `${caller} · ${id}` : caller}</span>
        <span className="spacer" />
        <StatusShares counts={counts} />
        <span className="work-elapsed numeric">{formatDuration(msSince(startedAt))}</span>
        <Button small icon="stop" aria-label={`Cancel ${name}`} onClick={onCancel}>
          Cancel
        </Button>
      </header>
      {sql && <pre className="work-sql">{sql}</pre>}
      {running.length > 0 && <Waits running={running} />}
      {running.length === 0 && Boolean(counts.queued) && (
        <p className="panel-body muted">Its targets wait for a turn, a backend or a resume.</p>
      )}
    </article>
  );
}
