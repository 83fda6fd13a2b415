// What the admin database knows of the service, and may do to it. Everything here can cross between processes.
import type { Caller } from '../../gateway/caller.js';
import type { BackendState } from '../../pool/pool.js';
import type { StateKind } from '../../sql/session-state.js';
import type { Counters } from '../client-meter.js';

export interface AdminService {
  /** One report from each process, limited to the admin's targets. */
  reports(admin: Caller): Promise<Report[]>;
  /** These three act as in `ConnectionAdmin`, and are awaited. `signal` ends the wait, and not the pause. */
  pause(admin: Caller, name: string, signal: AbortSignal): Promise<unknown>;
  resume(admin: Caller, name: string): unknown;
  reconnect(admin: Caller, name: string): unknown;
  reload: Reload | undefined;
}

/** Reads the settings again, and gives the changed keys that need a restart. Rejects with the cause if nothing was taken on. */
export type Reload = () => Promise<string[]>;

/** One process's state, as plain JSON data. Times are in milliseconds since 1970. */
export interface Report {
  databases: DatabaseReport[];
  pools: PoolReport[];
  clients: ClientReport[];
  servers: ServerReport[];
  stats: StatsReport[];
  clientsLoggingIn: number;
}

export interface DatabaseReport {
  name: string;
  host: string;
  port: number;
  database: string;
  /** Null where each client's SQL runs as its own user. */
  role: string | null;
  poolSize: number;
  /** The budget that the database shares with the others of its server. */
  serverBudget: number;
  paused: boolean;
}

/** A pool is named by its target, and by the role that its backends log in as. */
export interface PoolKey {
  database: string;
  role: string;
}

export interface PoolReport extends PoolKey {
  loggingIn: number;
  /** All who wait for a backend, through any door. */
  waiting: number;
}

export interface SocketReport extends PoolKey {
  id: string;
  /** The id of a client's backend, or of a backend's client. */
  link: string | null;
  address: string | null;
  port: number | null;
  localAddress: string | null;
  localPort: number | null;
  tls: string;
  connectedAt: number;
  requestedAt: number | null;
  applicationName: string;
  /** A backend's process, or the number that a client was given in place of one. */
  pid: number;
  /** The cancels that are on their way to the server. */
  cancels: number;
}

export interface ClientReport extends SocketReport {
  user: string;
  /** Null unless the client waits for a backend. */
  waitMs: number | null;
  pinReason: StateKind | null;
}

export interface ServerReport extends SocketReport {
  state: BackendState;
  /** The backend is closed once it is free. */
  retired: boolean;
}

export interface StatsReport {
  database: string;
  total: Counters;
  /** The part of `total` that was counted in the last `recentMs`. */
  recent: Counters;
  recentMs: number;
}
