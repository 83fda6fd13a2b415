// What the primary and a child may ask of each other, and the descriptors that connect them.
import type { ActivityList } from '../api/activity.js';
import type { DoorCredentials } from '../config/credentials.js';
import type { Config } from '../config/types.js';
import type { ActivityFilter } from '../gateway/activity/activity.js';
import type { Caller } from '../gateway/caller.js';
import type { ProcessUsage } from '../gateway/targets/admin.js';
import type { ConnectionState } from '../gateway/targets/connection.js';
import type { LiveChange } from '../gateway/targets/fleet.js';
import type { Report } from '../listener/admin/service.js';
import type { LimitRefusal } from '../pool/connection-limits.js';
import type { PeerEvent } from '../pool/registry.js';
import type { ServerState } from '../pool/server.js';
import type { MetricValues } from '../telemetry/metrics.js';
import type { BudgetAllowance, BudgetReport } from './budgets.js';
import type { NoticeCounts } from './notice-sender.js';

/** A child's stderr leads to the primary's log, and Node's own channel brings it connections. */
export const CHILD_STDIO = ['ignore', 'ignore', 'pipe', 'ipc', 'pipe', 'pipe'] as const;
export const CALLS_FD = 4;
export const NOTICES_FD = 5;

export interface ChildSettings {
  /** Without the connections, which come apart, and without what only the primary acts on. */
  config: Config;
  credentials: DoorCredentials;
}

export interface ChildSetup {
  /** The child's place among `config.processes`. A replacement has the place of the child that ended. */
  index: number;
  settings: ChildSettings;
  /** Where the primary serves HTTP. */
  socketPath: string;
  /** All children must offer a user the same SCRAM salt. */
  saltSecret: Buffer;
  canReload: boolean;
}

/** A child applies the parts in this order. */
export interface FleetUpdate {
  reload?: { settings: ChildSettings; definitions: Uint8Array[] };
  liveChanges?: LiveChange[];
  states?: ConnectionState[];
}

/** A caller as plain data. `all` says that it is an admin who acts on anyone's work. */
export type CallerData = Omit<Caller, 'oversees'> & { all: boolean };

export interface ChildMetrics {
  values: MetricValues;
  notices: NoticeCounts;
  servers: ServerState[];
}

/** A child acts on `start`, `update`, `pause` and `reconnect` one after another. */
export interface ChildMethods {
  start(setup: ChildSetup, fleet: FleetUpdate): Promise<void>;
  update(update: FleetUpdate): Promise<void>;
  pause(name: string, timeoutMs: number): Promise<string[] | undefined>;
  reconnect(name: string): Promise<void>;
  divideAmong(replicas: number): void;
  allow(allowance: BudgetAllowance): void;
  apply(event: PeerEvent): void;
  makeRoom(refusal: LimitRefusal): Promise<boolean>;
  usage(): ProcessUsage;
  metrics(peek: boolean): Promise<ChildMetrics>;
  report(admin: Caller): Promise<Report>;
  listActivity(caller: CallerData, filter: ActivityFilter): Promise<ActivityList>;
  /** These two throw a Refusal if the child has no such work. */
  cancelWork(caller: CallerData, id: string): Promise<void>;
  cancelQuery(caller: CallerData, id: string): Promise<void>;
  cancelClient(pid: number, secretKey: number): Promise<void>;
  ping(): void;
  /** The child takes no more queries, and cancels its own after `drainMs`. It goes on serving the listener. */
  beginDrain(drainMs: number): void;
  /** Resolves when the child's own work has ended, and its notices are sent. It goes on passing requests to the primary. */
  drain(drainMs: number): Promise<void>;
  cancelAll(): void;
  /** Drains, and closes the connections of HTTP too. The primary then ends the child. */
  close(graceMs: number): Promise<ChildMetrics>;
}

export interface PrimaryMethods {
  reportBudget(report: BudgetReport): void;
  publish(event: PeerEvent): Promise<void>;
  makeRoom(refusal: LimitRefusal): Promise<boolean>;
  /** Takes a place for a client of the listener, unless `limit` are taken. */
  admitClient(limit: number): boolean;
  clientLeft(): void;
  /** `index` is the place of the child that has the client. */
  cancelClient(index: number, pid: number, secretKey: number): Promise<void>;
  // The commands of the admin database.
  reports(admin: Caller): Promise<Report[]>;
  pause(admin: Caller, name: string): Promise<void>;
  resume(admin: Caller, name: string): Promise<void>;
  reconnect(admin: Caller, name: string): Promise<void>;
  reload(): Promise<string[]>;
  /** The child has got a SIGTERM, and asks to be drained. */
  retire(): void;
}
