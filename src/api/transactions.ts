// What the routes of atomic transactions answer.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { named, names, oneOf, strict } from './common.js';
import { array, integer, optional, string, type Infer } from './json-schema.js';
import { durationMs } from './query-answer.js';

export const transaction = named('Transaction', {
  /** The id of its query, job or load. */
  id: string({ description: 'The id of its query, job or load.' }),
  caller: string(),
  label: optional(string()),
  outcome: oneOf(['undecided', 'committed', 'rolledBack']),
  createdAt: string({ description: 'In ISO 8601.' }),
  ageMs: durationMs,
  /** The targets where the outcome is not yet carried out. */
  pending: names,
  /** What is prepared on those targets, or may be. */
  prepared: array(
    strict({
      target: string(),
      gid: string({ description: 'Its name in pg_prepared_xacts.' }),
      error: optional(string({ description: 'Why the latest try to finish it failed.' })),
    }),
  ),
});
export interface Transaction extends Infer<typeof transaction> {}

export const transactionList = named('TransactionList', {
  transactions: array(transaction),
  /** Newer ones that were too many to list. */
  omitted: integer({ description: 'Newer ones that were too many to list.' }),
});
export interface TransactionList extends Infer<typeof transactionList> {}
