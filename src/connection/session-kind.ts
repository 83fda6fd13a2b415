import type { SessionKind } from '../conninfo/conninfo.js';
import type { Backend } from './backend.js';
import { command } from './command.js';

export type RequiredKind = Exclude<SessionKind, 'prefer-standby'>;

/** Says why this backend does not suit `target_session_attrs`, if it does not. */
export async function findMismatch(backend: Backend, wanted: RequiredKind): Promise<string | undefined> {
  switch (wanted) {
    case 'any':
      return undefined;
    case 'read-write':
      return (await isReadOnly(backend)) ? 'the session is read-only' : undefined;
    case 'read-only':
      return (await isReadOnly(backend)) ? undefined : 'the session is not read-only';
    case 'primary':
      return (await isStandby(backend)) ? 'the server is a standby' : undefined;
    case 'standby':
      return (await isStandby(backend)) ? undefined : 'the server is not a standby';
  }
}

// Postgres 14 and later report both settings at login. Older servers and poolers have to be asked.

async function isReadOnly(backend: Backend): Promise<boolean> {
  const reported = ['default_transaction_read_only', 'in_hot_standby'].map((name) =>
    backend.parameters.get(name),
  );
  if (!reported.includes(undefined)) return reported.includes('on');
  return (await command(backend, 'show transaction_read_only'))[0]?.[0] === 'on';
}

async function isStandby(backend: Backend): Promise<boolean> {
  const reported = backend.parameters.get('in_hot_standby');
  if (reported !== undefined) return reported === 'on';
  return (await command(backend, 'select pg_catalog.pg_is_in_recovery()'))[0]?.[0] === 't';
}
