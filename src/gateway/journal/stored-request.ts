// A job's request as the journal keeps it: the body that its caller sent, and what that selected at the time.
import { createHash } from 'node:crypto';
import type { Access } from '../../config/types.js';
import { newAcquireContext } from '../../pool/acquire-context.js';
import type { Submission } from '../dispatcher.js';
import type { FanOut } from '../fan-out.js';
import { tableRequestOf, type TableRequest } from '../output/csv-table.js';
import type { PackedRequest } from '../plan/long-fields.js';
import { runOnThread } from '../request-thread.js';
import { isAtomic, storesAnswer } from '../request.js';

/** The journal stores this as it is. */
export interface Selection {
  /** A target's place in this list is its place in the job. */
  targets: string[];
  waves?: readonly number[][] | undefined;
  reduceOn?: string | undefined;
  storesAnswer?: true | undefined;
  atomic?: true | undefined;
  /** The token's access when it submitted the job. The job never gains more. */
  access: Access;
  originalTargets?: string[] | undefined;
  table: TableRequest;
}

export function selectionOf({ runs, phases, request }: FanOut, submission: Submission): Selection {
  return {
    targets: runs.map(({ target }) => target.name),
    waves: phases[0]!.waves,
    reduceOn: request.reduce && (request.reduce.on ?? runs[0]!.target.name),
    storesAnswer: storesAnswer(request) || undefined,
    atomic: isAtomic(request) || undefined,
    access: submission.caller.access,
    originalTargets: submission.originalTargets,
    table: tableRequestOf(request),
  };
}

export function touchedBy({ targets, reduceOn }: Selection): string[] {
  return reduceOn === undefined ? targets : [...targets, reduceOn];
}

/** The same for jobs with the same targets, so that a list of jobs reads their names once. */
export function scopeOf({ targets, reduceOn }: Selection): string {
  return createHash('sha256')
    .update(JSON.stringify([targets, reduceOn]))
    .digest('base64');
}

/** Parses and validates the JSON of a query on a request thread. Rejects with a Refusal. */
export async function readRequest(
  json: Uint8Array,
): Promise<{ request: PackedRequest; requestBytes: number }> {
  const bytes = new Uint8Array(json);
  const task = { name: 'readQuery', input: bytes, bytes: bytes.length, transfer: [bytes.buffer] };
  const { body, size } = await runOnThread<{ body: PackedRequest; size: number }>(
    task,
    newAcquireContext(task),
  );
  return { request: body, requestBytes: size };
}
