import { useState, type ReactNode } from 'react';
import type { NoticeLine } from '../api/client.js';
import { SeverityBadge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { formatCount, listOf } from '../ui/format.js';
import { Panel } from '../ui/layout.js';
import { setParams } from '../ui/router.js';
import { gapText } from './entry-text.js';
import { selectorFor } from './filter.js';
import type { Entry } from './history.js';

const FIELD_NAMES: Partial<Record<keyof NoticeLine, string>> = {
  target: 'Target',
  label: 'Label',
  queryId: 'Query',
  code: 'SQLSTATE',
  detail: 'Detail',
  hint: 'Hint',
  context: 'Context',
  schema: 'Schema',
  table: 'Table',
  column: 'Column',
  dataType: 'Type',
  constraint: 'Constraint',
  file: 'File',
  line: 'Line',
  routine: 'Routine',
};

/** Longer text is shown this much at a time, since a megabyte takes long to lay out. */
const PART_CHARACTERS = 20_000;

export function Details({ entry, onClose }: { entry: Entry; onClose: () => void }): ReactNode {
  return (
    <Panel
      title={entry.kind === 'notice' ? 'Notice' : 'Gap'}
      actions={<Button variant="ghost" small icon="close" title="Close" onClick={onClose} />}
    >
      <div key={entry.id} className="panel-body stack notice-details">
        {entry.kind === 'notice' ? (
          <NoticeFields notice={entry.notice} />
        ) : (
          <>
            <p>{gapText(entry)}.</p>
            {entry.kind === 'dropped' && <pre>{listOf([...new Set(entry.targets)], 100)}</pre>}
            <p className="muted">
              Only this page has this gap. The log's sinks get their notices another way.
            </p>
          </>
        )}
      </div>
    </Panel>
  );
}

function NoticeFields({ notice }: { notice: NoticeLine }): ReactNode {
  return (
    <>
      <div className="toolbar">
        <SeverityBadge severity={notice.severity} />
        <time className="muted small">{new Date(notice.time).toISOString()}</time>
      </div>
      <LongText text={notice.msg} />
      <dl>
        {Object.entries(FIELD_NAMES).map(([field, name]) => {
          const value = notice[field as keyof NoticeLine];
          if (value === undefined) return undefined;
          return (
            <div key={field}>
              <dt>{name}</dt>
              <dd>
                <LongText text={String(value)} />
              </dd>
            </div>
          );
        })}
      </dl>
      <div className="toolbar">
        <Button small onClick={() => setParams({ targets: selectorFor(notice.target) })}>
          Only this target
        </Button>
        <Button small onClick={() => setParams({ text: notice.queryId })}>
          Only this query
        </Button>
      </div>
    </>
  );
}

function LongText({ text }: { text: string }): ReactNode {
  const [shown, setShown] = useState(PART_CHARACTERS);
  return (
    <div>
      <pre>{text.slice(0, shown)}</pre>
      {text.length > shown && (
        <Button small onClick={() => setShown(shown * 4)}>
          Show more ({formatCount(text.length - shown)} characters left)
        </Button>
      )}
    </div>
  );
}
