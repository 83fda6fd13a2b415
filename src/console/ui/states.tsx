// What a view shows in place of its data, or above it.
import type { ReactNode } from 'react';
import type { Poll } from '../api/use-poll.js';
import type { Tone } from './badge.js';
import { Button } from './button.js';
import { Icon, type IconName } from './icon.js';
import { Link } from './router.js';

export function Empty({
  icon,
  title,
  children,
}: {
  icon?: IconName;
  title: string;
  children?: ReactNode;
}): ReactNode {
  return (
    <div className="state">
      {icon && <Icon name={icon} />}
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

export function NoSuchPage({ home, title }: { home: string; title: string }): ReactNode {
  return (
    <Empty icon="search" title="There is no such page">
      <Link to={home}>Go to {title}</Link>
    </Empty>
  );
}

export function Loading({ children = 'Loading…' }: { children?: ReactNode }): ReactNode {
  return (
    <div className="state loading" role="status">
      <span className="spinner" />
      {children}
    </div>
  );
}

export function Failure({ error, onRetry }: { error: Error; onRetry?: () => void }): ReactNode {
  return (
    <div className="state failure" role="alert">
      <Icon name="alert" />
      <strong>This could not be loaded</strong>
      <div>{error.message}</div>
      {onRetry && <Button onClick={onRetry}>Try again</Button>}
    </div>
  );
}

export function Banner({
  tone,
  action,
  children,
}: {
  tone: Tone;
  action?: ReactNode;
  children: ReactNode;
}): ReactNode {
  const isAlert = tone === 'warn' || tone === 'danger' || tone === 'unknown';
  return (
    <div className={`banner tone-${tone}`} role={isAlert ? 'alert' : 'status'}>
      <Icon name={isAlert ? 'alert' : tone === 'ok' ? 'check' : 'info'} />
      <div>{children}</div>
      {action}
    </div>
  );
}

/** Shows a poll's data, or that it is loading or has failed. Data that a failure has left stale says so. */
export function Polled<Data>({
  poll,
  children,
}: {
  poll: Poll<Data>;
  children: (data: Data) => ReactNode;
}): ReactNode {
  if (poll.data === undefined)
    return poll.error ? <Failure error={poll.error} onRetry={poll.refresh} /> : <Loading />;
  return (
    <>
      {poll.error && <Banner tone="warn">This is out of date: {poll.error.message}</Banner>}
      {children(poll.data)}
    </>
  );
}
