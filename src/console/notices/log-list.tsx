import { useVirtualizer } from '@tanstack/react-virtual';
import {
  memo,
  useLayoutEffect,
  useMemo,
  useRef,
  type CSSProperties,
  type KeyboardEvent,
  type ReactNode,
  type UIEvent,
} from 'react';
import type { NoticeLine } from '../api/client.js';
import { severityTone } from '../ui/badge.js';
import { classes, formatClock } from '../ui/format.js';
import { GAP_TONES, gapText } from './entry-text.js';
import { timeOf, type Entry } from './history.js';

const ROW_HEIGHT = 26;

/** A notice may have a megabyte, and the browser would lay out even what the row hides. */
const ROW_CHARACTERS = 300;

interface LogListProps {
  entries: Entry[];
  pattern: RegExp | undefined;
  isPaused: boolean;
  selectedId: number | undefined;
  onSelect: (entry: Entry | undefined) => void;
  onPause: () => void;
  onResume: () => void;
}

/** The newest line is last, and stays in sight until the reader pauses or scrolls up. */
export function LogList(props: LogListProps): ReactNode {
  const { entries, pattern, isPaused, selectedId, onSelect, onPause, onResume } = props;
  const scroller = useRef<HTMLDivElement>(null);
  const endTop = useRef(0);
  const virtualizer = useVirtualizer({
    count: entries.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 6,
  });

  const height = virtualizer.scrollRect?.height;
  useLayoutEffect(() => {
    if (isPaused) return;
    const element = scroller.current!;
    element.scrollTop = element.scrollHeight;
    endTop.current = element.scrollTop;
  }, [entries, isPaused, height]);

  // On a narrow screen, the details take part of the list's height.
  const selectedAt = selectedId === undefined ? -1 : entries.findIndex(({ id }) => id === selectedId);
  useLayoutEffect(() => {
    if (selectedAt >= 0) virtualizer.scrollToIndex(selectedAt);
  }, [virtualizer, selectedAt, height]);

  const targetWidth = useMemo(
    () =>
      entries.reduce(
        (most, entry) => Math.max(most, entry.kind === 'notice' ? entry.notice.target.length : 0),
        0,
      ),
    [entries],
  );

  const onScroll = ({ currentTarget: { scrollTop, scrollHeight, clientHeight } }: UIEvent): void => {
    if (scrollTop < Math.min(endTop.current, scrollHeight - clientHeight) - 2) onPause();
  };

  const onKeyDown = (event: KeyboardEvent): void => {
    const last = entries.length - 1;
    const page = Math.floor(event.currentTarget.clientHeight / ROW_HEIGHT) - 1;
    const by = (step: number): number =>
      selectedAt < 0 ? last : Math.max(0, Math.min(last, selectedAt + step));
    const moves = {
      ArrowUp: by(-1),
      ArrowDown: by(1),
      PageUp: by(-page),
      PageDown: by(page),
      Home: 0,
      End: last,
    };
    const next = moves[event.key as keyof typeof moves] as number | undefined;
    if (next !== undefined) onSelect(entries[next]);
    else if (event.key === ' ') (isPaused ? onResume : onPause)();
    else if (event.key === 'Escape') onSelect(undefined);
    else return;
    event.preventDefault();
  };

  return (
    <div
      ref={scroller}
      className="log-list"
      role="listbox"
      aria-label="Notices"
      aria-activedescendant={selectedId === undefined ? undefined : `notice-${selectedId}`}
      tabIndex={0}
      onScroll={onScroll}
      onKeyDown={onKeyDown}
    >
      <div
        style={
          { height: virtualizer.getTotalSize(), '--target-width': `${targetWidth + 1}ch` } as CSSProperties
        }
      >
        {virtualizer.getVirtualItems().map(({ index, start }) => {
          const entry = entries[index]!;
          const isNotice = entry.kind === 'notice';
          const tone = isNotice ? severityTone(entry.notice.severity) : GAP_TONES[entry.kind];
          return (
            <div
              key={entry.id}
              id={`notice-${entry.id}`}
              className={classes('log-row', `tone-${tone}`, !isNotice && 'gap')}
              role="option"
              aria-selected={entry.id === selectedId}
              aria-posinset={index + 1}
              aria-setsize={entries.length}
              style={{ top: start, height: ROW_HEIGHT }}
              // In a storm the row may be gone before a click ends.
              onMouseDown={() => onSelect(entry)}
            >
              <time>{formatClock(timeOf(entry), { withMs: true })}</time>
              {isNotice ? (
                <NoticeCells notice={entry.notice} pattern={pattern} />
              ) : (
                <span className="truncate">{gapText(entry)}</span>
              )}
            </div>
          );
        })}
      </div>
    </div>
  );
}

const NoticeCells = memo(function NoticeCells(props: { notice: NoticeLine; pattern: RegExp | undefined }) {
  const { notice, pattern } = props;
  const marked = (text: string): ReactNode => {
    const start = text.slice(0, ROW_CHARACTERS);
    if (!pattern) return start;
    return start
      .split(pattern)
      .map((part, index) => (index % 2 === 1 ? <mark key={index}>{part}</mark> : part));
  };
  return (
    <>
      <span className="severity">{notice.severity}</span>
      <span className="target truncate">{marked(notice.target)}</span>
      <span className="message">
        <span className="truncate">
          <bdi>{marked(notice.msg)}</bdi>
          {notice.detail && <bdi className="muted"> · {marked(notice.detail)}</bdi>}
        </span>
        {notice.label && <span className="count truncate">{marked(notice.label)}</span>}
      </span>
    </>
  );
});
