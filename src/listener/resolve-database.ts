// Resolves the dbname of an authenticated client to one target, a group or the admin database.
import { SqlError, SqlState } from '../errors.js';
import type { ListenerApi } from '../gateway/api.js';
import { isGlob } from '../api/globs.js';
import type { TargetIndex } from '../gateway/targets/selection.js';
import type { Target } from '../gateway/targets/target.js';
import type { AcquireContext } from '../pool/acquire-context.js';
import type { Server } from '../pool/server.js';
import { refuseGroupSearchPath, schemaPathFor } from './client-schema.js';
import { NO_SETTINGS, type ClientSettings } from './client-settings.js';
import { refuseUnreadableEncoding } from './group/group-sql.js';
import type { ClientIdentity, LoggedInClient } from './client-context.js';
import { asWritten, parametersFor, type ServerParameters } from './server-parameters.js';
import { AUTHORIZATION_CLASS, UNKNOWN_DATABASE } from './sql-states.js';

/** How many of a group's servers are tried for the settings to report. */
const SERVERS_TO_TRY = 3;

const ADMIN_DATABASES = ['pgfan', 'pgbouncer'];

/** How many of the databases with one name an error lists. */
const MAX_NAMED = 5;

export interface ResolvedDatabase {
  kind: LoggedInClient['kind'];
  /** The name of the target or the group. */
  database: string;
  /** The ParameterStatus values to send. */
  parameters: ServerParameters;
}

/** A connection or a group of the same name wins over the admin database. */
export function namesAdminDatabase(index: TargetIndex, dbname: string): boolean {
  return ADMIN_DATABASES.includes(dbname) && !index.has(dbname);
}

/**
 * A name that selects nothing stands for the one discovered database that has it. Any other name is returned as it is.
 * Throws a SqlError if several have it, or if a list that has not loaded might.
 */
export function fullNameOf(index: TargetIndex, name: string): string {
  if (index.has(name)) return name;
  const { connections, unloaded } = databaseListsOf(index);
  if (connections.length === 0 || index.matching(name).length > 0) return name;
  const found = connections.flatMap((connection) => {
    const target = index.find(`${connection}.${name}`);
    return target?.config.name === connection ? [target.name] : [];
  });
  if (found.length > 1) {
    const more = found.length > MAX_NAMED ? ` and ${found.length - MAX_NAMED} more` : '';
    throw new SqlError(
      UNKNOWN_DATABASE,
      `several databases are named "${name}": ${found.slice(0, MAX_NAMED).join(', ')}${more}`,
      { hint: 'Use one of those names.' },
    );
  }
  if (found.length === 0 && unloaded && !isGlob(name)) throw unloaded.unavailable!;
  return found[0] ?? name;
}

/** The connections that discover an index's databases, and the first of them whose list has not loaded. */
interface DatabaseLists {
  connections: string[];
  unloaded: Target | undefined;
}

const databaseLists = new WeakMap<TargetIndex, DatabaseLists>();

function databaseListsOf(index: TargetIndex): DatabaseLists {
  let lists = databaseLists.get(index);
  if (lists) return lists;
  const discovered = index.all.filter(({ config }) => config.discover && config.discover.kind !== 'schemas');
  lists = {
    connections: [...new Set(discovered.map(({ config }) => config.name))],
    unloaded: discovered.find(({ unavailable }) => unavailable),
  };
  databaseLists.set(index, lists);
  return lists;
}

/** Resolves any name but the admin database's. Rejects with the error that the client is to get. */
export async function resolveDatabase(
  gateway: ListenerApi,
  identity: ClientIdentity,
  dbname: string,
  settings: ClientSettings,
  acquireContext: AcquireContext,
): Promise<ResolvedDatabase> {
  const index = gateway.targetsOf(identity.caller);
  const database = fullNameOf(index, dbname);
  const parametersOf = (target: Target, wanted: ClientSettings): Promise<ServerParameters> => {
    const ask = (): Promise<ServerParameters> =>
      parametersFor(identity.targetFor(target), wanted, acquireContext);
    return identity.authorize([target], acquireContext)?.then(ask) ?? ask();
  };

  const target = index.find(database);
  if (target?.behindPooler) {
    await identity.authorize([target], acquireContext);
    throw new SqlError(
      SqlState.notSupported,
      `${database} is behind a transaction pooler, where pgfan cannot keep a backend; connect to that pooler`,
    );
  }
  if (target && !target.unavailable) {
    let parameters = await parametersOf(target, settings);
    const path = schemaPathFor(target, settings);
    if (path && parameters.has('search_path'))
      parameters = new Map(parameters).set('search_path', path.searchPath);
    return { kind: 'target', database, parameters };
  }

  const members = index.matching(database);
  if (members.length === 0) {
    const hint = namesAdminDatabase(index, database)
      ? 'The admin database is for those of wire.users that have "admin: true".'
      : undefined;
    throw new SqlError(UNKNOWN_DATABASE, `database "${database}" does not exist`, { hint });
  }
  // Until a `discover` list has loaded, the name may be either a target's or a group's.
  if (members.every(({ unavailable }) => unavailable)) throw members[0]!.unavailable!;
  refuseUnreadableEncoding(settings.values.get('client_encoding') ?? 'UTF8');
  const ofMember = await fromAnyServer(members, async (member) =>
    // Behind a pooler, settings tried on a backend would stay there.
    member.behindPooler
      ? asWritten(await parametersOf(member, NO_SETTINGS), settings)
      : parametersOf(member, settings),
  );
  if (settings.values.has('search_path')) refuseGroupSearchPath(members);
  return { kind: 'group', database, parameters: ofGroup(ofMember, settings) };
}

/** The first answer of a group's servers. A refused login is not tried again elsewhere. */
async function fromAnyServer<Answer>(
  members: Target[],
  ask: (member: Target) => Promise<Answer>,
): Promise<Answer> {
  const tried = new Set<Server>();
  let failure: unknown;
  for (const member of members) {
    if (member.unavailable || tried.has(member.pool.server)) continue;
    tried.add(member.pool.server);
    try {
      return await ask(member);
    } catch (error) {
      if (!(error instanceof SqlError) || error.code.startsWith(AUTHORIZATION_CLASS)) throw error;
      failure ??= error;
    }
    if (tried.size === SERVERS_TO_TRY) break;
  }
  throw failure;
}

function ofGroup(ofMember: ServerParameters, { values }: ClientSettings): Map<string, string> {
  const parameters = new Map(ofMember);
  const order = /DMY|YMD/.exec(ofMember.get('DateStyle') ?? '')?.[0] ?? 'MDY';
  if (!values.has('datestyle')) parameters.set('DateStyle', `ISO, ${order}`);
  if (!values.has('standard_conforming_strings')) parameters.set('standard_conforming_strings', 'on');
  // With these two, libpq settles target_session_attrs without a query. Postgres 13 reports neither.
  parameters.set('default_transaction_read_only', 'on');
  parameters.set('in_hot_standby', ofMember.get('in_hot_standby') ?? 'off');
  return parameters.set('client_encoding', 'UTF8');
}
