// The servers, connections and targets, joined as the pages show them.
import { groupBy } from '../../analysis/group-by.js';
import { client, type Connection, type Server } from '../api/client.js';
import { listOf } from '../ui/format.js';

export interface PoolUse {
  max: number;
  open: number;
  idle: number;
  waiting: number;
}

export interface FleetServer extends Server {
  /** Its address, or for a token that gets none, its connections. */
  name: string;
  targets: number;
  waiting: number;
}

/** A target, or a `discover` connection that stands for all that it has found. */
export interface Member extends Connection {
  server: FleetServer | undefined;
  use: PoolUse;
  /** It is paused because its whole connection is. */
  pausedWithConnection: boolean;
}

export interface Fleet {
  servers: FleetServer[];
  targets: Member[];
  /** The `discover` connections, and each target that is not within one of them. */
  connections: Member[];
}

export const connectionNameOf = ({ name, discoveredBy }: Connection): string => discoveredBy ?? name;

export async function loadFleet(signal: AbortSignal): Promise<Fleet> {
  const [list, { servers: listed }] = await Promise.all([
    client.connections.list({ signal }),
    client.connections.servers({ signal }),
  ]);
  const found = groupBy(list.connections, connectionNameOf);
  const servers = listed.map((server): FleetServer => {
    const targets = server.connections.map((name) => found.get(name) ?? []);
    return {
      ...server,
      name: server.address ?? `the server of ${listOf(server.connections, 2)}`,
      targets: targets.flat().length,
      waiting: targets.reduce((sum, each) => sum + totalUse(each).waiting, 0),
    };
  });
  const serverOf = new Map(servers.flatMap((server) => server.connections.map((name) => [name, server])));
  const discovering = new Map(list.discovery.map((each) => [each.name, each]));
  const memberOf = (connection: Connection, use: PoolUse): Member => ({
    ...connection,
    use,
    server: serverOf.get(connectionNameOf(connection)),
    pausedWithConnection: Boolean(
      connection.paused && discovering.get(connection.discoveredBy ?? '')?.paused,
    ),
  });

  const targets = list.connections.map((each) => memberOf(each, each.pool));
  const connections = [
    ...list.discovery.map((each) => memberOf(each, totalUse(found.get(each.name) ?? []))),
    ...targets.filter((target) => !discovering.has(connectionNameOf(target))),
  ];
  return { servers, targets, connections };
}

/** Adds up the pools of one connection's targets. Schemas share one pool, and only a paused one has waiters of its own. */
function totalUse(targets: Connection[]): PoolUse {
  const sum = (read: (target: Connection) => number): number =>
    targets.reduce((total, target) => total + read(target), 0);
  if (targets[0]?.schema === undefined) {
    const of = (field: keyof PoolUse): number => sum(({ pool }) => pool[field]);
    return { max: of('max'), open: of('open'), idle: of('idle'), waiting: of('waiting') };
  }
  const { pool: shared } = targets.find(({ paused }) => !paused) ?? targets[0];
  const atPauses = sum(({ paused, pool }) => (paused ? Math.max(0, pool.waiting - shared.waiting) : 0));
  return { ...shared, waiting: shared.waiting + atPauses };
}

export type MemberState = 'down' | 'failing' | 'paused' | 'waiting' | 'busy' | 'idle';

export function stateOf({ server, discover, paused, use }: Member): MemberState {
  if (paused) return 'paused';
  if (server?.down) return 'down';
  if (discover?.error) return 'failing';
  if (use.waiting > 0) return 'waiting';
  return use.open > use.idle ? 'busy' : 'idle';
}

/** The path of the Targets page with these filters. */
export function targetsPath(filters: { connection?: string; server?: string }): string {
  return `fleet/targets?${new URLSearchParams(filters)}`;
}
