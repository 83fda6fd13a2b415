import type { Logger } from 'pino';
import type { Caller } from './caller.js';
import type { FanOut } from './fan-out.js';
import type { TargetStatus } from './outcome.js';
import { migrateActionOf } from './request.js';

/** Keeps one line within what log shippers take. `counts` is always complete. */
const MAX_NAMES_PER_STATUS = 2000;

/** One line for a finished fan-out. It holds no SQL, parameter or setting: any of them may carry a secret. */
export function audit(log: Logger, fanOut: FanOut): void {
  const { id, caller, request, status, durationMs } = fanOut;
  const targets: Partial<Record<TargetStatus, string[]>> = {};
  const counts: Partial<Record<TargetStatus, number>> = {};
  for (const { target, outcome } of fanOut.runs) {
    const { status } = outcome!.verdict;
    counts[status] = (counts[status] ?? 0) + 1;
    if (counts[status] <= MAX_NAMES_PER_STATUS) (targets[status] ??= []).push(target.name);
  }
  const { label, session, once, readOnly, dryRun } = request;
  const kind = fanOut.background ? 'job' : 'query';
  log.info(
    {
      audit: kind,
      queryId: id,
      caller: caller.name,
      label,
      session,
      once,
      readOnly,
      dryRun,
      migrate: migrateActionOf(request),
      load: request.load,
      ...fanOut.phases.reduce((fields, phase) => ({ ...fields, ...phase.audit }), {}),
      status,
      durationMs,
      counts,
      targets,
    },
    'fan-out finished',
  );
}

/** A job leaves this line even if the process dies before it ends. It has no `audit` key, since programs count those lines. */
export function logJobStart(
  log: Logger,
  { id, caller, request, runs }: FanOut,
  message = 'job started',
): void {
  const { label, once } = request;
  log.info({ queryId: id, caller: caller.name, label, once, targetCount: runs.length }, message);
}

/** One line for what an admin did to running or finished work. */
export function auditAction(
  log: Logger,
  caller: Caller,
  action: string,
  work: { id: string; kind: string; owner: string },
): void {
  log.info({ audit: 'admin', caller: caller.name, action, ...work }, `${work.kind} ${action}`);
}

/** The line for what an admin did to a job while acting on anyone's work. */
export function auditOversight(
  log: Logger,
  caller: Caller,
  action: string,
  job: { id: string; caller: string },
): void {
  if (caller.oversees) auditAction(log, caller, action, { id: job.id, kind: 'job', owner: job.caller });
}
