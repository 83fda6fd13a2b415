// From a proven name to a conversation with a database or a group.
import { Refusal, SqlError, SqlState } from '../errors.js';
import type { Gateway } from '../gateway/gateway.js';
import type { Target } from '../gateway/targets/target.js';
import type { Claim } from '../pool/claim.js';
import { ClientSettings } from './client-settings.js';
import { refuseUnreadableEncoding } from './group/group-sql.js';
import type { Identity } from './identity.js';
import { parametersFor } from './server-parameters.js';

/** How many of a group's servers are tried for the settings to report. */
const SERVERS_TO_TRY = 3;

const NO_SETTINGS = new ClientSettings(new Map());

export interface Destination {
  isGroup: boolean;
  /** The ParameterStatus values to send. */
  parameters: Map<string, string>;
}

/** Rejects with the error that the client is to get. */
export async function reach(
  gateway: Gateway,
  identity: Identity,
  database: string,
  settings: ClientSettings,
  claim: Claim,
): Promise<Destination> {
  const index = gateway.fleet.visibleTo(identity.caller);
  const parametersOf = async (target: Target, wanted: ClientSettings): Promise<Map<string, string>> => {
    await identity.admit([target], claim);
    return parametersFor(identity.own(target), wanted, claim);
  };

  const target = index.find(database);
  if (target?.behindPooler) {
    throw new SqlError(
      SqlState.notSupported,
      `${database} is behind a transaction pooler, where pgfan cannot keep a backend; connect to that pooler`,
    );
  }
  if (target) return { isGroup: false, parameters: await parametersOf(target, settings) };

  let members: Target[];
  try {
    members = index.select(database, 'dbname');
  } catch (error) {
    throw error instanceof Refusal ? new SqlError('3D000', `database "${database}" does not exist`) : error;
  }
  refuseUnreadableEncoding(settings.values.get('client_encoding') ?? 'UTF8');
  let failure: unknown;
  const onePerServer = new Map(members.toReversed().map((member) => [member.pool.server, member]));
  for (const member of [...onePerServer.values()].reverse().slice(0, SERVERS_TO_TRY)) {
    try {
      return { isGroup: true, parameters: ofGroup(await parametersOf(member, NO_SETTINGS), settings) };
    } catch (error) {
      failure ??= error;
      if (error instanceof SqlError && error.code.startsWith('28')) break;
    }
  }
  throw failure;
}

function ofGroup(ofMember: Map<string, string>, { values }: ClientSettings): Map<string, string> {
  const parameters = new Map(
    [...ofMember].map(([name, value]) => [name, values.get(name.toLowerCase()) ?? value]),
  );
  const order = /DMY|YMD/.exec(ofMember.get('DateStyle') ?? '')?.[0] ?? 'MDY';
  if (/^(?:iso)?$/i.test(values.get('datestyle') ?? '')) parameters.set('DateStyle', `ISO, ${order}`);
  return parameters.set('client_encoding', 'UTF8').set('standard_conforming_strings', 'on');
}
