// Values are read as UTF8 with ISO dates. A database's own settings or a caller's SQL can say otherwise.
import type { Backend } from '../../connection/backend.js';

const isIso = (dateStyle: string): boolean => dateStyle.startsWith('ISO');
const isUtf8 = (encoding: string): boolean => encoding === 'UTF8' || encoding === 'UNICODE';

export function hasIsoDates(backend: Backend): boolean {
  return isIso(backend.parameters.get('DateStyle') ?? 'ISO');
}

/** DateStyle is set here and not at login, where it would also override the database's order of day and month. */
export function formatCorrections(backend: Backend): string[] {
  const corrections = hasIsoDates(backend) ? [] : ['SET DateStyle = ISO'];
  if (!isUtf8(backend.parameters.get('client_encoding') ?? 'UTF8'))
    corrections.push('SET client_encoding = UTF8');
  return corrections;
}

export function formatWarning(parameter: string, value: string): string | undefined {
  if (parameter === 'DateStyle' && !isIso(value)) {
    return `pgfan: DateStyle was changed to "${value}", so dates and times are returned as text in that style`;
  }
  if (parameter === 'client_encoding' && !isUtf8(value)) {
    return `pgfan: client_encoding was changed to "${value}", so bytes that are not UTF-8 are returned as U+FFFD`;
  }
  return undefined;
}
