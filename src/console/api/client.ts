// The console's one client, and what it knows of the caller and of the connection to the service.
import { clientOver } from '../../client/methods.js';
import { PgfanError } from '../../client/error.js';
import { isReplicaLost } from '../../client/outages.js';
import type { Identity } from '../../client/types.js';
import { Store, useStore } from '../ui/store.js';
import { FetchSender } from './fetch-sender.js';
import { readStored, writeStored } from './storage.js';
import { SERVICE_URL } from './urls.js';

export { PgfanError };
export type * from '../../client/types.js';

/** A service that has hung, or a network that drops packets, shows as disconnected after this long. */
const CHECK_TIMEOUT_MS = 10_000;

export type Login =
  | { state: 'checking' }
  | { state: 'failed'; error: Error }
  | { state: 'needsToken'; wasRefused: boolean }
  | { state: 'signedIn'; identity: Identity; hasToken: boolean };

export const login = new Store<Login>({ state: 'checking' });

/** False from a call that found no service, until one is answered. */
export const isConnected = new Store(true);

const storedToken = readStored('sessionStorage', 'token');
let token = typeof storedToken === 'string' ? storedToken : undefined;

const sender = new FetchSender({
  url: SERVICE_URL,
  token: () => token,
  onOutcome(error) {
    isConnected.set(!error || !isReplicaLost(error));
    if (error?.code !== 'unauthorized') return;
    login.set({ state: 'needsToken', wasRefused: token !== undefined });
    keepToken(undefined);
  },
});

export const client = clientOver(sender);

/** The text of /metrics, read so that Prometheus sees no less. */
export async function readMetrics(signal?: AbortSignal): Promise<string> {
  return sender.text({ method: 'GET', path: '/metrics', query: { peek: true } }, 'text/plain', signal);
}

/** The token lasts as long as the tab, and is never put in a cookie or a URL. */
function keepToken(next: string | undefined): void {
  token = next;
  writeStored('sessionStorage', 'token', next);
}

export async function checkLogin(): Promise<void> {
  const asked = token;
  try {
    const identity = await client.whoami({ signal: AbortSignal.timeout(CHECK_TIMEOUT_MS) });
    const next: Login = { state: 'signedIn', identity, hasToken: token !== undefined };
    if (asked === token && JSON.stringify(next) !== JSON.stringify(login.get())) login.set(next);
  } catch (error) {
    if ((error as Error).name === 'TimeoutError') isConnected.set(false);
    const isRefusal = error instanceof PgfanError && error.code === 'unauthorized';
    if (!isRefusal && login.get().state !== 'signedIn') login.set({ state: 'failed', error: error as Error });
  }
}

export async function signIn(newToken: string): Promise<void> {
  // Fetch throws on a header with other characters, and no token has any.
  if (!/^[\x21-\x7e]+$/.test(newToken)) return login.set({ state: 'needsToken', wasRefused: true });
  keepToken(newToken);
  await checkLogin();
}

/** Loading the page again drops every result that the token has read. */
export function signOut(): void {
  keepToken(undefined);
  location.reload();
}

export interface Rights extends Identity {
  mayWrite: boolean;
  isAdmin: boolean;
  /** False on a service without tokens, where all work has one owner. */
  hasToken: boolean;
}

/** For the views, which the shell shows only to a caller who is signed in. */
export function useRights(): Rights {
  const current = useStore(login);
  const identity: Identity =
    current.state === 'signedIn'
      ? current.identity
      : { name: '', access: 'read', targets: [], journal: false };
  return {
    ...identity,
    mayWrite: identity.access !== 'read',
    isAdmin: identity.access === 'admin',
    hasToken: current.state === 'signedIn' && current.hasToken,
  };
}
