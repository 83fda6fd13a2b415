// A server process's defaults are those of its login, so only a login makes a reset right inside a function too.
import type { Pool } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { ClientSettings, LABELS } from '../client-settings.js';

/** A client's startup parameters, divided into those that its backends log in with and those that are SET. */
export interface SettingsPlan {
  atLogin: ClientSettings | undefined;
  afterLogin: ClientSettings;
  all: ClientSettings;
  /** What the server reported to a login without any. */
  basis: ReadonlyMap<string, string> | undefined;
}

const plans = new WeakMap<ClientSettings, SettingsPlan>();

export function planFor(settings: ClientSettings, pool: Pool): SettingsPlan {
  const basis = pool.loginParameters;
  const known = plans.get(settings);
  if (known && known.basis === basis) return known;
  const reported = new Map([...(basis ?? [])].map(([name, value]) => [name.toLowerCase(), value]));
  const part = (atLogin: boolean): ClientSettings =>
    new ClientSettings(
      new Map(
        [...settings.values].filter(
          ([name, value]) => needsLogin(name, value, reported.get(name)) === atLogin,
        ),
      ),
    );
  const atLogin = part(true);
  const plan = {
    atLogin: atLogin.values.size > 0 ? atLogin : undefined,
    afterLogin: part(false),
    all: settings,
    basis,
  };
  plans.set(settings, plan);
  return plan;
}

/** What must be SET on this backend. Behind a proxy that drops startup options, that is everything. */
export function settingsToSet({ login }: PooledBackend, plan: SettingsPlan): ClientSettings {
  return login.gotOptions ? plan.afterLogin : plan.all;
}

/** What most drivers send changes nothing, and must not keep their clients from sharing backends. */
function needsLogin(name: string, value: string, reported: string | undefined): boolean {
  if (LABELS.has(name) || name === 'client_encoding' || value === reported) return false;
  if (name === 'datestyle' && /^iso$/i.test(value)) return !reported?.startsWith('ISO');
  // Every positive value gives the same digits.
  return !(name === 'extra_float_digits' && /^[123]$/.test(value));
}
