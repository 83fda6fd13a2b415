import type { ReactNode } from 'react';
import { SeverityBadge } from '../ui/badge.js';
import { countOf } from '../ui/format.js';
import { Banner, Empty } from '../ui/states.js';
import { Table, type TableColumn } from '../ui/table.js';
import type { JobNotices } from './job-feed.js';

const COLUMNS: TableColumn<JobNotices['notices'][number]>[] = [
  { header: 'Target', width: '1%', cell: ({ target }) => <span className="nowrap">{target}</span> },
  {
    header: 'Severity',
    width: '1%',
    cell: ({ severity }) => <SeverityBadge severity={severity} />,
  },
  {
    header: 'Message, the newest first',
    cell: ({ message, detail, hint, context }) => (
      <pre className="work-notice">
        {message}
        {Object.entries({ DETAIL: detail, HINT: hint, CONTEXT: context }).map(
          ([name, text]) => text && <span key={name} className="muted">{`\n${name}: ${text}`}</span>,
        )}
      </pre>
    ),
  },
];

/** `names` are the targets to show, or undefined for all. */
export function NoticesTab({
  notices,
  omitted,
  names,
}: JobNotices & { names: Set<string> | undefined }): ReactNode {
  const rows = notices.filter(({ target }) => names?.has(target) ?? true).reverse();
  return (
    <>
      {omitted > 0 && (
        <Banner tone="neutral">
          {countOf(omitted, 'earlier notice is', 'earlier notices are')} left out.
        </Banner>
      )}
      {rows.length === 0 ? (
        <Empty
          icon="list"
          title={notices.length > 0 ? 'These targets have no notices' : 'The job has no notices'}
        />
      ) : (
        <Table label="Notices" columns={COLUMNS} rows={rows} keyOf={({ place }) => String(place)} />
      )}
    </>
  );
}
