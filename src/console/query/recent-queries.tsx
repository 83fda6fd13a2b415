import type { ReactNode } from 'react';
import { Button } from '../ui/button.js';
import { formatAgo } from '../ui/format.js';
import { Panel } from '../ui/layout.js';
import { useStore } from '../ui/store.js';
import type { Draft } from './request.js';
import { describeSelection } from './selection.js';
import { recent, setRecent } from './workspace.js';

export function RecentQueries({ onChoose }: { onChoose: (draft: Draft) => void }): ReactNode {
  const queries = useStore(recent);
  const clear = queries.length > 0 && (
    <Button small variant="ghost" onClick={() => setRecent([])}>
      Clear
    </Button>
  );
  return (
    <Panel title="Recent" actions={clear}>
      <div className="recent">
        {queries.length === 0 && (
          <p className="muted">The queries that you run are kept here, in this browser.</p>
        )}
        {queries.map(({ draft, at, wrote }) => (
          <button
            key={draft.form + draft.sql}
            type="button"
            title={draft.sql.slice(0, 1000)}
            onClick={() => onChoose(draft)}
          >
            <code className="truncate">{draft.sql.slice(0, 200)}</code>
            <span className="truncate">
              {wrote && <span className="wrote">write · </span>}
              {draft.form !== 'rows' && `${draft.form} · `}
              {describeSelection(draft.selection)} · {formatAgo(at)}
            </span>
          </button>
        ))}
      </div>
    </Panel>
  );
}
