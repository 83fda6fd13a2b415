import type { Verbosity } from '../config/types.js';

/** Where notices come from: one query on one target. */
export interface Source {
  readonly target: string;
  readonly verbosity: Verbosity;
  /** What each of its lines says of it, as JSON members. */
  readonly members: Buffer;
}

const LONGEST_NAME = 400;
const LONGEST_LABEL = 1000;

/** These repeat on every line, so their length is bounded: under 11 kB together, however they are escaped. */
export function membersOf(target: string, queryId?: string, label?: string): Buffer {
  const json = JSON.stringify({
    target: target.slice(0, LONGEST_NAME),
    queryId: queryId?.slice(0, LONGEST_NAME),
    label: label?.slice(0, LONGEST_LABEL),
  });
  return Buffer.from(json.slice(1, -1));
}

export function targetOf(members: Buffer): string {
  return (JSON.parse(`{${members.toString()}}`) as { target: string }).target;
}
