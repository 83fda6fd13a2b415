import assert from 'node:assert/strict';
import type { ServiceProcess } from '../service-process.js';
import type { SoakFleet } from './fleet.js';
import type { Write } from './ledger.js';
import type { Random } from './random.js';

export interface ActionContext {
  pgfan: ServiceProcess;
  fleet: SoakFleet;
  random: Random;
  /** Enters a write in the ledger, by default for some of the targets. */
  newWrite(targets?: string[]): Write;
}

/** One use of pgfan, or one fault. It throws if it meets something that no fault excuses. */
export type Action = (context: ActionContext) => Promise<void>;

export function expectStatus(answer: { status: number; text: string }, ...allowed: number[]) {
  assert(allowed.includes(answer.status), `HTTP ${answer.status}: ${answer.text.slice(0, 500)}`);
}
