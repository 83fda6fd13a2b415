// The tabs that list a run's notices and its targets' outcomes.
import { useMemo, type ReactNode } from 'react';
import { SeverityBadge, StatusBadge, type Status } from '../ui/badge.js';
import { countOf, formatCount } from '../ui/format.js';
import { ResultGrid } from '../ui/grid/result-grid.js';
import { TARGET_COLUMN, type GridColumn } from '../ui/grid/table.js';
import { Banner, Empty } from '../ui/states.js';
import type { RunState, TargetState } from './run.js';

const column = (name: string, type: string, render?: GridColumn['render']): GridColumn => ({
  name,
  type,
  render,
  hidesType: true,
});

const NOTICE_COLUMNS = [
  TARGET_COLUMN,
  column('severity', 'text', (severity) => <SeverityBadge severity={severity} />),
  column('message', 'text'),
  column('detail', 'text'),
  column('hint', 'text'),
];

const TARGET_COLUMNS = [
  TARGET_COLUMN,
  column('status', 'text', (status) => <StatusBadge status={status as Status} />),
  column('command', 'text'),
  column('rows', 'int8'),
  column('queued ms', 'numeric'),
  column('connect ms', 'numeric'),
  column('run ms', 'numeric'),
  column('error', 'text'),
];

export function NoticesTab({
  state: { notices, noticeCount, targets, phase },
  only,
}: {
  state: RunState;
  only: string | undefined;
}): ReactNode {
  const rows = useMemo(
    () =>
      notices
        .filter(({ target }) => only === undefined || target === only)
        .map(({ target, severity, message, detail, hint }) => [
          target,
          severity,
          message,
          detail ?? null,
          hint ?? null,
        ]),
    [notices, only],
  );
  const omitted = targets.reduce((sum, { outcome }) => sum + (outcome?.noticesOmitted ?? 0), 0);
  return (
    <>
      {(noticeCount > notices.length || omitted > 0) && (
        <Banner tone="neutral">
          {noticeCount > notices.length &&
            `The console keeps the latest ${formatCount(notices.length)} of ${countOf(noticeCount, 'notice')}. `}
          {omitted > 0 && `pgfan left out ${formatCount(omitted)} that came faster than the browser read.`}
        </Banner>
      )}
      {rows.length > 0 ? (
        <ResultGrid label="Notices" table={{ columns: NOTICE_COLUMNS, rows }} followsEnd />
      ) : (
        <Empty title={phase === 'done' ? 'No notices' : 'No notices yet'}>
          What the SQL raises shows here as it happens.
        </Empty>
      )}
    </>
  );
}

export function TargetsTab({ targets }: { targets: readonly TargetState[] }): ReactNode {
  const rows = useMemo(
    () =>
      targets.map(({ name, status, outcome }) => {
        const { queueMs, connectMs, runMs } = outcome?.timing ?? {};
        const times = [queueMs, connectMs, runMs].map((ms) => ms?.toFixed(1) ?? null);
        return [
          name,
          status,
          outcome?.command ?? null,
          outcome?.rowCount ?? null,
          ...times,
          outcome?.error?.message ?? null,
        ];
      }),
    [targets],
  );
  return <ResultGrid label="Outcomes" table={{ columns: TARGET_COLUMNS, rows }} />;
}
