// The ParameterStatus values that a client is told at its login. Asking a backend each time would make logins queue.
import type { Target } from '../gateway/targets/target.js';
import type { AcquireContext } from '../pool/acquire-context.js';
import { inheritedNothing } from '../pool/pool.js';
import { replies } from '../wire/backend-messages.js';
import { ClientSettings, NO_SETTINGS } from './client-settings.js';
import { learnDateStyle, splitSettings, settingsToSet } from './relay/login-settings.js';
import { applySettings, sessionStateOf } from './relay/backend-session-state.js';

export type ServerParameters = ReadonlyMap<string, string>;

const MAX_SIGNATURES = 256;

/** The values reported for each signature of client settings, kept for as long as the pool's login parameters hold. */
const cache = new WeakMap<ServerParameters, Map<string, ServerParameters>>();

/** The same values with the latest client's application_name, which the next client is likely to have too. */
const lastNamed = new WeakMap<ServerParameters, ServerParameters>();

const statuses = new WeakMap<ServerParameters, Buffer>();

/**
 * Rejects with the server's error if a setting is invalid, or if it cannot be reached.
 * While no backend is free, the client's values are given as it wrote them, unless `waits` is set.
 */
export async function parametersFor(
  target: Target,
  settings: ClientSettings,
  acquireContext: AcquireContext,
  { waits = false }: { waits?: boolean } = {},
): Promise<ServerParameters> {
  const name = settings.values.get('application_name');
  if (name === undefined) return await cachedParameters(target, settings, acquireContext, waits);
  // Any application_name is valid, so clients that differ only in it share a cache entry.
  const others = new Map(settings.values);
  others.delete('application_name');
  const unnamed = await cachedParameters(target, new ClientSettings(others), acquireContext, waits);
  let named = lastNamed.get(unnamed);
  if (named?.get('application_name') !== name)
    lastNamed.set(unnamed, (named = new Map(unnamed).set('application_name', name)));
  return named;
}

/** Builds the messages once for all the clients that get the same values. */
export function parameterStatusesOf(parameters: ServerParameters): Buffer {
  let bytes = statuses.get(parameters);
  if (!bytes) statuses.set(parameters, (bytes = replies.parameterStatuses(parameters)));
  return bytes;
}

async function cachedParameters(
  target: Target,
  settings: ClientSettings,
  acquireContext: AcquireContext,
  waits: boolean,
): Promise<ServerParameters> {
  const { pool } = target;
  const atLogin = pool.loginParameters;
  if (atLogin) {
    const known = settings.values.size === 0 ? atLogin : cache.get(atLogin)?.get(settings.signature);
    if (known) return known;
    // The login must not wait, since the same program may hold the backends. The first query corrects the values.
    if (!pool.hasRoom && !waits) return asWritten(atLogin, settings);
  }

  if (target.unavailable) throw target.unavailable;
  // A partial DateStyle means one thing in a SET and another at a login, so only a login may try it.
  if (!atLogin && settings.values.has('datestyle')) {
    await cachedParameters(target, NO_SETTINGS, acquireContext, waits);
    return cachedParameters(target, settings, acquireContext, waits);
  }
  // Only a login without a client's settings tells the pool what the server reports by itself.
  const split = atLogin && splitSettings(settings, pool);
  const lease = await target.poolOwner.acquire(acquireContext, {
    sharesSession: true,
    loginSettings: split?.atLogin,
    // Undoing what a client has set may fail, which must not fail a login.
    accepts: (pooled) => inheritedNothing(pooled) && sessionStateOf(pooled).followed.values.size === 0,
  });
  try {
    await applySettings(
      lease.pooled,
      split ? settingsToSet(lease.pooled, split) : settings,
      undefined,
      target.config.pool.connectTimeoutMs,
    );
    const parameters = new Map(lease.pooled.backend.parameters);
    if (split) learnDateStyle(split, parameters);
    const latest = pool.loginParameters;
    // Values are not cached if the server's defaults have changed meanwhile.
    if (!latest || lease.pooled.retired) return parameters;
    const known = cache.get(latest) ?? new Map<string, ServerParameters>();
    if (known.size >= MAX_SIGNATURES) known.clear();
    cache.set(latest, known.set(settings.signature, parameters));
    return parameters;
  } finally {
    lease.release({ reset: 'skip' });
  }
}

export function asWritten(atLogin: ServerParameters, { values }: ClientSettings): Map<string, string> {
  return new Map([...atLogin].map(([name, value]) => [name, values.get(name.toLowerCase()) ?? value]));
}
