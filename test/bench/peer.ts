import type { Stage } from './stage.js';

/** One fan-out, the same for every peer. */
export interface Workload {
  connections: number;
  sql: string;
  /** The result's columns as SQL declares them, for peers that must be told. */
  columns: string;
  /** Each connection's rows, as pgfan's JSON has them. */
  expectedRows: unknown[][];
  /** Fields of pgfan's request, beside `targets` and `sql`. */
  request?: Record<string, unknown>;
}

/** One way to fan out, with its connections already open. */
export interface Peer {
  name: string;
  /** Where its notices are logged. */
  logFile: string;
  /** The timed part: one fan-out, until the whole answer has arrived. */
  fanOut(): Promise<void>;
  /** Throws unless the last answer was right, and waits out any work that the fan-out left behind. */
  settle(): Promise<void>;
  close(): Promise<void>;
}

export type OpenPeer<Opened extends Peer = Peer> = (stage: Stage, workload: Workload) => Promise<Opened>;
