import { useEffect, useMemo, useState, type ReactNode } from 'react';
import { isConnected, useRights } from '../api/client.js';
import type { TargetList } from '../query/selection.js';
import { useTargetList } from '../query/use-target-list.js';
import { Badge, type Tone } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { classes, countOf, formatCount } from '../ui/format.js';
import { setParams, useRoute } from '../ui/router.js';
import { Sections } from '../ui/sections.js';
import { Banner, Empty, Failure, Loading } from '../ui/states.js';
import { useStore } from '../ui/store.js';
import { BusiestTargets } from './busiest-targets.js';
import { Details } from './details.js';
import { FilterBar } from './filter-bar.js';
import { Filter, LEVELS, splitTargets } from './filter.js';
import { shownEntries, type Entry, type Snapshot } from './history.js';
import { LogList } from './log-list.js';
import { tail, type TailStatus } from './tail.js';
import './notices.css';

const STATES: Record<TailStatus['state'] | 'paused', [text: string, tone: Tone]> = {
  connecting: ['Connecting', 'neutral'],
  live: ['Live', 'ok'],
  paused: ['Paused', 'warn'],
  disconnected: ['Reconnecting', 'danger'],
  failed: ['Stopped', 'danger'],
};

export default function NoticesView(): ReactNode {
  const { filter, list } = useFilter();
  useEffect(() => tail.follow(filter), [filter]);
  useEffect(() => tail.resume, []);

  const status = useStore(tail.status);
  const latest = useStore(tail.latest);
  const paused = useStore(tail.paused);
  const snapshot = paused ?? latest;
  const entries = useMemo(() => shownEntries(snapshot.entries, filter), [snapshot, filter]);
  const notices = useMemo(() => entries.filter((entry) => entry.kind === 'notice'), [entries]);

  const [selection, setSelection] = useState<{ id: number; within: Snapshot | undefined }>();
  const selected =
    paused && selection?.within === paused ? entries.find(({ id }) => id === selection.id) : undefined;
  const select = (entry: Entry | undefined): void => {
    if (entry) tail.pause();
    setSelection(entry && { id: entry.id, within: tail.paused.get() });
  };

  // The stream of a service that hangs stays open, and only the shell's own calls find that out.
  const whileOpen = !useStore(isConnected) ? 'disconnected' : paused ? 'paused' : 'live';
  const [stateText, stateTone] = STATES[status.state === 'live' ? whileOpen : status.state];
  const actions = (
    <>
      <span role="status" className={`badge status tone-${stateTone}`}>
        {stateText}
      </span>
      <Button
        className="notices-pause"
        icon={paused ? 'play' : 'pause'}
        onClick={paused ? tail.resume : tail.pause}
      >
        {paused ? 'Resume' : 'Pause'}
      </Button>
      <Button disabled={snapshot.entries.length === 0} onClick={tail.clear}>
        Clear
      </Button>
    </>
  );

  return (
    <Sections title="Notices" actions={actions}>
      <div className={classes('notices', selected && 'has-details')}>
        <section className="panel" aria-label="Log">
          <FilterBar filter={filter} list={list} />
          {status.state === 'failed' && notices.length > 0 && (
            <Banner tone="danger" action={<Button onClick={tail.connect}>Try again</Button>}>
              {status.error.message}
            </Banner>
          )}
          {entries.length > 0 && (
            <LogList
              entries={entries}
              pattern={filter.pattern}
              isPaused={paused !== undefined}
              selectedId={selected?.id}
              onSelect={select}
              onPause={tail.pause}
              onResume={tail.resume}
            />
          )}
          {notices.length === 0 && (
            <NoNotices status={status} filter={filter} isPaused={paused !== undefined} />
          )}
          <Totals shown={notices.length} snapshot={snapshot} latest={latest} />
        </section>
        {selected ? (
          <Details entry={selected} onClose={() => select(undefined)} />
        ) : (
          <BusiestTargets notices={notices} />
        )}
      </div>
    </Sections>
  );
}

function useFilter(): { filter: Filter; list: TargetList | undefined } {
  const { params } = useRoute();
  const [targets, text] = [params.get('targets') ?? '', params.get('text') ?? ''];
  const min = LEVELS.find((level) => level === params.get('min')) ?? 'debug';
  const { data: list } = useTargetList(Infinity);
  const filter = useMemo(
    () => new Filter({ targets: splitTargets(targets), min }, text, list),
    [targets, min, text, list],
  );
  return { filter, list };
}

function NoNotices(props: { status: TailStatus; filter: Filter; isPaused: boolean }): ReactNode {
  const { status, filter, isPaused } = props;
  if (status.state === 'failed') return <Failure error={status.error} onRetry={tail.connect} />;
  if (status.state === 'connecting') return <Loading>Connecting…</Loading>;
  if (status.state === 'disconnected') return <Loading>Reconnecting…</Loading>;
  if (filter.isSet) {
    return (
      <Empty icon="search" title="No notice matches so far">
        <Button onClick={() => setParams({ text: undefined, targets: undefined, min: undefined })}>
          Reset the filter
        </Button>
      </Empty>
    );
  }
  if (isPaused) return <Empty icon="pause" title="Paused before the first notice" />;
  return (
    <Empty icon="list" title="Waiting for notices">
      They appear as the databases raise them, and are collected while you use the other views too.
    </Empty>
  );
}

function Totals({
  shown,
  snapshot,
  latest,
}: {
  shown: number;
  snapshot: Snapshot;
  latest: Snapshot;
}): ReactNode {
  const { isAdmin, journal } = useRights();
  const { received, evicted, dropped } = snapshot;
  const newer = latest.received + latest.dropped - received - dropped;
  return (
    <footer className="toolbar small muted">
      <span>{`${shown === received ? '' : `${formatCount(shown)} of `}${countOf(received, 'notice')}`}</span>
      {evicted > 0 && <Badge>{formatCount(evicted)} let go by this page</Badge>}
      {dropped > 0 && <Badge tone="danger">{formatCount(dropped)} dropped by pgfan</Badge>}
      {newer > 0 && (
        <Button variant="primary" small icon="down" onClick={tail.resume}>
          {formatCount(newer)} more since the pause
        </Button>
      )}
      <span className="spacer" />
      <span>
        {isAdmin ? "Every caller's notices" : "Only this token's notices"}
        {journal && ', from one replica'}
      </span>
    </footer>
  );
}
