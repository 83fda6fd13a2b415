import { useState, type ReactNode } from 'react';
import { Badge, StatusBadge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { countOf } from '../ui/format.js';
import { Empty } from '../ui/states.js';
import { NameList } from '../ui/summaries.js';
import { excerptOf, rangeOf, type ErrorGroup } from './errors.js';
import type { Draft } from './request.js';
import { edit } from './workspace.js';

const PAGE_SIZE = 50;
const FIELDS = ['detail', 'hint', 'context'] as const;

export function ErrorsTab({ groups, draft }: { groups: readonly ErrorGroup[]; draft: Draft }): ReactNode {
  const [shown, setShown] = useState(PAGE_SIZE);
  if (groups.length === 0) return <Empty icon="check" title="No errors" />;
  return (
    <div className="error-groups">
      {groups.slice(0, shown).map((group, index) => (
        <ErrorCard
          key={index}
          group={group}
          sql={group.isOfReduce && draft.form === 'totals' ? draft.totalsSql : draft.sql}
        />
      ))}
      {groups.length > shown && (
        <Button onClick={() => setShown(shown + PAGE_SIZE)}>
          Show more of {countOf(groups.length, 'different error')}
        </Button>
      )}
    </div>
  );
}

function ErrorCard({
  group: { status, error, targets, mayHaveCommitted, isOfReduce },
  sql,
}: {
  group: ErrorGroup;
  sql: string;
}): ReactNode {
  const range = rangeOf(sql, error);
  const excerpt = range && excerptOf(sql, range);
  return (
    <article>
      <header>
        <StatusBadge status={status} />
        <h3>{error.message}</h3>
        {mayHaveCommitted && <Badge tone="unknown">may have committed</Badge>}
        <code className="muted">{error.code}</code>
      </header>
      {excerpt && (
        <pre className="code-block">
          <span className="muted">Line {excerpt.line}: </span>
          {excerpt.parts[0]}
          <mark>{excerpt.parts[1]}</mark>
          {excerpt.parts[2]}
        </pre>
      )}
      <dl>
        {FIELDS.map(
          (field) =>
            error[field] && (
              <div key={field}>
                <dt>{field}</dt>
                <dd>
                  {error[field]}
                  {targets.length > 1 && field !== 'hint' && (
                    <span className="muted"> (on {targets[0]})</span>
                  )}
                </dd>
              </div>
            ),
        )}
        <div>
          <dt>{isOfReduce ? 'totals on' : countOf(targets.length, 'target')}</dt>
          <dd>
            <NameList names={targets} most={12} />
          </dd>
          {!isOfReduce && (
            <Button small variant="ghost" onClick={() => edit({ selection: { targets, exclude: [] } })}>
              Select these
            </Button>
          )}
        </div>
      </dl>
    </article>
  );
}
