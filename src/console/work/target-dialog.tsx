// All that a job knows of one target.
import type { ReactNode } from 'react';
import { labelOf } from '../../sql/migration-versions.js';
import { StatusBadge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { Dialog } from '../ui/dialog.js';
import { formatCount, formatDuration } from '../ui/format.js';
import type { JobTarget } from './job-targets.js';
import { Waits } from './waits.js';

export function TargetDialog(props: JobTarget & { onClose: () => void }): ReactNode {
  const { target, status, safeToRetry, result, running, timing, onClose } = props;
  const { error, migration, command, rowCount } = result ?? {};
  const facts: [string, ReactNode][] = [
    ['Status', <StatusBadge status={status} />],
    ['Error', error && `${error.code} ${error.message}`],
    ['Detail', error?.detail],
    ['Hint', error?.hint],
    ['Context', error?.context],
    [
      'Safe to retry',
      safeToRetry !== undefined &&
        (safeToRetry ? 'Yes: nothing can have committed' : 'No: some of it may have committed'),
    ],
    [
      'Result',
      result?.alreadyApplied
        ? 'Already applied'
        : command && `${command} ${typeof rowCount === 'number' ? formatCount(rowCount) : ''}`,
    ],
    ['Version', migration && (migration.version ?? 'none')],
    ['Files done', migration?.applied.map(labelOf).join(', ')],
    ['Failed file', migration?.failed && labelOf(migration.failed)],
    ['Pending', migration?.pending.join(', ')],
    ['Problems', migration?.problems.join('\n')],
    ['Queued for', timing && formatDuration(timing.queueMs)],
    ['Connected in', result && timing && formatDuration(timing.connectMs)],
    ['Ran for', timing && formatDuration(timing.runMs)],
    ['Server process', result?.pid ?? running?.pid],
  ];
  const close = (
    <Button data-autofocus onClick={onClose}>
      Close
    </Button>
  );
  return (
    <Dialog title={target} wide onClose={onClose} actions={close}>
      <dl className="work-fields">
        {facts.map(
          ([name, value]) =>
            Boolean(value) && (
              <div key={name}>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </div>
            ),
        )}
      </dl>
      {running && <Waits running={[running]} />}
    </Dialog>
  );
}
