// The ParameterStatus values that a client is told at its login. Asking a backend each time would make logins queue.
import type { Target } from '../gateway/targets/target.js';
import type { AcquireContext } from '../pool/acquire-context.js';
import { ClientSettings, NO_SETTINGS } from './client-settings.js';
import { learnDateStyle, planFor, settingsToSet } from './relay/login-settings.js';
import { dress } from './relay/residue.js';

type Parameters = ReadonlyMap<string, string>;

const MAX_SIGNATURES = 256;

/** What a server made of a client's settings, by what the server said at its own login. */
const answers = new WeakMap<Parameters, Map<string, Parameters>>();

/**
 * Rejects with the server's error if a setting is invalid, or if it cannot be reached.
 * While no backend is free, the client's values are given as it wrote them, unless `waits` is set.
 */
export async function parametersFor(
  target: Target,
  settings: ClientSettings,
  claim: AcquireContext,
  { waits = false }: { waits?: boolean } = {},
): Promise<Map<string, string>> {
  // Every client has a name, and any name is valid.
  const named = settings.values.get('application_name');
  const unnamed = new Map(settings.values);
  unnamed.delete('application_name');
  const parameters = new Map(await answerFor(target, new ClientSettings(unnamed), claim, waits));
  if (named !== undefined) parameters.set('application_name', named);
  return parameters;
}

async function answerFor(
  target: Target,
  settings: ClientSettings,
  claim: AcquireContext,
  waits: boolean,
): Promise<Parameters> {
  const { pool } = target;
  const atLogin = pool.loginParameters;
  if (atLogin) {
    const known = settings.values.size === 0 ? atLogin : answers.get(atLogin)?.get(settings.signature);
    if (known) return known;
    // Such a client may be the one to free a backend, once its login returns. It is corrected at its first query.
    if (!pool.hasRoom && !waits) return asWritten(atLogin, settings);
  }

  if (target.unavailable) throw target.unavailable;
  // Only a login without a client's settings tells the pool what the server reports by itself.
  // A partial DateStyle means something else in a SET than at a login, so it needs a login of its own after that one.
  if (!atLogin && settings.values.has('datestyle')) {
    await answerFor(target, NO_SETTINGS, claim, waits);
    return answerFor(target, settings, claim, waits);
  }
  const plan = atLogin && planFor(settings, pool);
  const lease = await pool.acquire(claim, { sharesSession: true, loginSettings: plan?.atLogin });
  try {
    await dress(
      lease.pooled,
      plan ? settingsToSet(lease.pooled, plan) : settings,
      undefined,
      target.config.pool.connectTimeoutMs,
    );
    const parameters = new Map(lease.pooled.backend.parameters);
    if (plan) learnDateStyle(plan, parameters);
    const latest = pool.loginParameters;
    // The server's defaults have changed meanwhile.
    if (!latest || lease.pooled.retired) return parameters;
    const known = answers.get(latest) ?? new Map<string, Parameters>();
    if (known.size >= MAX_SIGNATURES) known.clear();
    answers.set(latest, known.set(settings.signature, parameters));
    return parameters;
  } finally {
    lease.release({ reset: 'skip' });
  }
}

export function asWritten(atLogin: Parameters, { values }: ClientSettings): Map<string, string> {
  return new Map([...atLogin].map(([name, value]) => [name, values.get(name.toLowerCase()) ?? value]));
}
