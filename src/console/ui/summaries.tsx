// Small ways to sum up many targets.
import { useState, type ReactNode } from 'react';
import { groupBy } from '../../analysis/group-by.js';
import type { TargetOutcome } from '../api/client.js';
import { byStatus, STATUS_TONES, type Status, type Tone } from './badge.js';
import { formatCount } from './format.js';
import './summaries.css';

export interface Share {
  tone: Tone;
  count: number;
}

/** A bar divided among shares, and empty for the rest of `total`. The text beside it must give the same figures. */
export function ShareBar({ shares, total = 0 }: { shares: Share[]; total?: number }): ReactNode {
  const rest = total - shares.reduce((sum, { count }) => sum + count, 0);
  return (
    <span className="share-bar" aria-hidden="true">
      {shares.map(
        ({ tone, count }, index) =>
          count > 0 && <span key={index} className={`tone-${tone}`} style={{ flexGrow: count }} />,
      )}
      {rest > 0 && <i style={{ flexGrow: rest }} />}
    </span>
  );
}

/** Targets by status, as a bar and in words. */
export function StatusShares({ counts }: { counts: Record<string, number> }): ReactNode {
  const shares = Object.entries(counts)
    .filter(([, count]) => count > 0)
    .sort(byStatus)
    .map(([status, count]) => ({ status, count, tone: STATUS_TONES[status as Status] ?? 'neutral' }));
  return (
    <span className="status-shares">
      <ShareBar
        shares={shares.filter(({ status }) => status !== 'queued')}
        total={shares.reduce((sum, { count }) => sum + count, 0)}
      />
      <span>{shares.map(({ status, count }) => `${formatCount(count)}\u00a0${status}`).join(', ')}</span>
    </span>
  );
}

/** The first few names, and all of them on request. */
export function NameList({ names, most = 8 }: { names: readonly string[]; most?: number }): ReactNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <span className="name-list">
      <span>{(isOpen ? names : names.slice(0, most)).join(', ')}</span>{' '}
      {names.length > most && (
        <button type="button" className="link" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          {isOpen ? 'Show fewer' : `and ${formatCount(names.length - most)} more`}
        </button>
      )}
    </span>
  );
}

export interface TargetMessage {
  tone: Tone;
  code?: string;
  text: string;
  target: string;
}

/** Each distinct text once, with its targets, the most common first. */
export function TargetMessages({ messages, most }: { messages: TargetMessage[]; most?: number }): ReactNode {
  const groups = [...groupBy(messages, ({ code, text }) => `${code} ${text}`)].sort(
    ([, one], [, other]) => other.length - one.length,
  );
  return (
    <ShortList
      most={most}
      items={groups.map(([key, group]) => {
        const { tone, code, text } = group[0]!;
        return (
          <li key={key} className={`target-message tone-${tone}`}>
            <span className="count">{formatCount(group.length)}</span>
            <div>
              <p>
                {code && <code>{code}</code>} {text}
              </p>
              <NameList names={group.map(({ target }) => target)} />
            </div>
          </li>
        );
      })}
    />
  );
}

export function errorsOf(outcomes: Iterable<TargetOutcome>): TargetMessage[] {
  return [...outcomes].flatMap(({ target, status, error }) =>
    error ? { tone: STATUS_TONES[status], code: error.code, text: error.message, target } : [],
  );
}

const MORE_ITEMS = 100;

/** A list of `li` elements that shows `most` at first. */
export function ShortList({ items, most = 5 }: { items: ReactNode[]; most?: number }): ReactNode {
  const [shown, setShown] = useState(most);
  return (
    <ul className="short-list">
      {items.slice(0, shown)}
      {items.length > shown && (
        <li className="more">
          <button type="button" className="link" onClick={() => setShown(shown + MORE_ITEMS)}>
            Show more ({formatCount(items.length - shown)} left)
          </button>
        </li>
      )}
    </ul>
  );
}
