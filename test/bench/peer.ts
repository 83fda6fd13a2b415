import type { BenchContext } from './context.js';
import type { Workload } from './workloads.js';

export const FAN_OUT_NAMES = ['pgfan', 'dblink', 'plproxy', 'pg', 'postgres', 'floor'] as const;
export type FanOutName = (typeof FAN_OUT_NAMES)[number];

export const PEER_NAMES = [...FAN_OUT_NAMES, 'pgbouncer', 'direct'] as const;
export type PeerName = (typeof PEER_NAMES)[number];

/** One way to fan out, with its connections already open. */
export interface BenchPeer {
  name: string;
  /** The process that does its work. */
  pid: number;
  /** Where its notices are logged, if anywhere. */
  logFile?: string;
  /** The timed part: one fan-out, until the whole answer has arrived. Pass `more` if another precedes the check. */
  fanOut(more?: boolean): Promise<void>;
  /** Throws unless every answer since the last check was right. */
  check(): void;
  close(): Promise<void>;
}

export type OpenPeer = (context: BenchContext, workload: Workload) => Promise<BenchPeer>;

/** Thrown for a peer that is not installed. The message says how to install it. */
export class PeerMissing extends Error {}

export function targetNames({ connections }: Workload): string[] {
  return Array.from({ length: connections }, (_, index) => `shard${index + 1}`);
}
