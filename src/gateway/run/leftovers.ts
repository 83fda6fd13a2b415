/** What an execution has left on its backend. */
export interface Leftovers {
  /** Set if a cancel was sent. Resolves to whether it is known to have reached the server. */
  cancelLanded?: Promise<boolean>;
  /** SQL that leaves a transaction of pgfan's own, while one may be open. */
  undo?: string;
  /** SQL that frees an advisory lock of pgfan's own. */
  unlock?: string;
  /** The request's `settings` are in force, and outlast it unless they are put back. */
  appliedSettings?: boolean;
  /** The SQL showed nothing that stays in the session. */
  noState?: boolean;
}
