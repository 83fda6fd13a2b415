// The fields that a target's result has in every JSON form, written without their braces.
import type { Outcome } from '../outcome.js';
import type { Completion, Coverage } from './output.js';

export function completionFields({ command, rowCount, truncated }: Completion): string {
  return `"command":${JSON.stringify(command)},"rowCount":${rowCount}${truncated ? ',"truncated":true' : ''}`;
}

export function statusFields(target: string, { verdict, pid, transaction }: Outcome): string {
  const head = `"target":${JSON.stringify(target)},"status":"${verdict.status}","sent":${verdict.sent}`;
  const applied = verdict.status === 'ok' && verdict.alreadyApplied ? ',"alreadyApplied":true' : '';
  const retry = verdict.status === 'ok' ? '' : `,"safeToRetry":${verdict.safeToRetry}`;
  const backend = pid === undefined ? '' : `,"pid":${pid}`;
  return head + applied + retry + backend + (transaction ? `,"transaction":"${transaction}"` : '');
}

/** With a trailing comma, and empty for a reduce that has every row. */
export function coverageFields(coverage: Coverage): string {
  if (coverage.missingTargets.length + coverage.truncatedTargets.length === 0) return '';
  return `"partial":true,${JSON.stringify(coverage).slice(1, -1)},`;
}

export function closingFields({ verdict, timing }: Outcome, noticesOmitted: number): string {
  const error = verdict.status === 'ok' ? '' : `,"error":${JSON.stringify(verdict.error)}`;
  const times = `"queueMs":${timing.queueMs},"connectMs":${timing.connectMs},"runMs":${timing.runMs}`;
  return `"noticesOmitted":${noticesOmitted}${error},"timing":{${times}}`;
}

/** What a result shows at its top: its last statement, and `truncated` if any rows at all are missing. */
export function lastCompletion(completions: readonly Completion[], rowsDropped: boolean): Completion {
  const { command = null, rowCount = null } = completions.at(-1) ?? {};
  return { command, rowCount, truncated: rowsDropped || completions.some(({ truncated }) => truncated) };
}
