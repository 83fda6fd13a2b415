// The Query view's state. It lives outside the view, so that a query runs on while the user looks at another.
import type { QueryRequest } from '../../client/types.js';
import { client, login } from '../api/client.js';
import { readStored, writeStored } from '../api/storage.js';
import { Store } from '../ui/store.js';
import { ANSWER_FORMS, commits, type Draft } from './request.js';
import { QueryRun } from './run.js';
import { ALL } from './selection.js';

const MAX_RECENT = 50;
const MAX_RECENT_CHARACTERS = 50_000;

const EMPTY_DRAFT: Draft = {
  sql: '',
  selection: ALL,
  form: 'rows',
  totalsSql: '',
  totalsOn: '',
  allowPartial: false,
};

export interface RecentQuery {
  draft: Draft;
  at: number;
  wrote: boolean;
}

/** What the user has asked to run. */
export interface Submission {
  /** Its `sql` is the part that runs. */
  draft: Draft;
  /** The editor's whole text, and where that part starts in it. */
  source: { text: string; offset: number };
}

export const draft = new Store(EMPTY_DRAFT);
export const recent = new Store<RecentQuery[]>([]);
export const latest = new Store<(Submission & { run: QueryRun; key: number }) | undefined>(undefined);

let owner: string | undefined;

/** Each token has its own draft and recent queries, and never sees another's results. */
function followLogin(): void {
  const current = login.get();
  if (current.state !== 'signedIn' || current.identity.name === owner) return;
  owner = current.identity.name;
  latest.get()?.run.abandon();
  latest.set(undefined);
  const stored = readStored('sessionStorage', `draft:${owner}`);
  draft.set(isDraft(stored) ? stored : EMPTY_DRAFT);
  recent.set(readRecent());
}

followLogin();
login.subscribe(followLogin);

addEventListener('pagehide', () => writeStored('sessionStorage', `draft:${owner}`, draft.get()));

export function edit(changes: Partial<Draft>): void {
  draft.set({ ...draft.get(), ...changes });
}

export function start(submission: Submission, request: QueryRequest): void {
  const last = latest.get();
  if (last && last.run.state.get().phase !== 'done') return;
  latest.set({ ...submission, run: new QueryRun(client, request), key: (last?.key ?? 0) + 1 });
  remember({ draft: submission.draft, at: Date.now(), wrote: commits(request) });
}

/** SQL that may hold a password stays off the disk. */
function remember(query: RecentQuery): void {
  const text = JSON.stringify(query.draft);
  if (text.length > MAX_RECENT_CHARACTERS || /password/i.test(text)) return;
  const others = readRecent().filter(
    ({ draft: { sql, form } }) => sql !== query.draft.sql || form !== query.draft.form,
  );
  setRecent([query, ...others].slice(0, MAX_RECENT));
}

export function setRecent(queries: RecentQuery[]): void {
  recent.set(queries);
  writeStored('localStorage', `recent:${owner}`, queries);
}

/** Reads the storage each time, since other tabs add to it. */
function readRecent(): RecentQuery[] {
  const stored = readStored('localStorage', `recent:${owner}`);
  return Array.isArray(stored)
    ? (stored as (RecentQuery | null)[]).filter((each): each is RecentQuery => isDraft(each?.draft))
    : [];
}

function isDraft(value: unknown): value is Draft {
  const { sql, selection, form, totalsSql } = (value ?? {}) as Partial<Draft>;
  return (
    typeof sql === 'string' &&
    typeof totalsSql === 'string' &&
    ANSWER_FORMS.includes(form!) &&
    Array.isArray(selection?.targets) &&
    Array.isArray(selection.exclude)
  );
}
