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
  isoChangesNothing: boolean;
}

const plans = new WeakMap<ClientSettings, SettingsPlan>();

/**
 * The login parameters under which a startup DateStyle of ISO is known to change nothing. Only a login shows that,
 * since ISO takes the order of day and month from the server's file, and overrides the database's and the role's.
 */
const unchangedByIso = new WeakSet<ReadonlyMap<string, string>>();

/** Takes what a backend reports that logged in as `plan` says. */
export function learnDateStyle(
  { atLogin, basis }: SettingsPlan,
  reported: ReadonlyMap<string, string>,
): void {
  const askedForIso = isBareIso(atLogin?.values.get('datestyle') ?? '');
  if (basis && askedForIso && reported.get('DateStyle') === basis.get('DateStyle')) unchangedByIso.add(basis);
}

export function planFor(settings: ClientSettings, pool: Pool): SettingsPlan {
  const basis = pool.loginParameters;
  const known = plans.get(settings);
  const isoChangesNothing = basis !== undefined && unchangedByIso.has(basis);
  if (known && known.basis === basis && known.isoChangesNothing === isoChangesNothing) return known;
  const reported = new Map([...(basis ?? [])].map(([name, value]) => [name.toLowerCase(), value]));
  const part = (atLogin: boolean): ClientSettings =>
    new ClientSettings(
      new Map(
        [...settings.values].filter(
          ([name, value]) => needsLogin(name, value, reported.get(name), isoChangesNothing) === atLogin,
        ),
      ),
    );
  const atLogin = part(true);
  const plan = {
    atLogin: atLogin.values.size > 0 ? atLogin : undefined,
    afterLogin: part(false),
    all: settings,
    basis,
    isoChangesNothing,
  };
  plans.set(settings, plan);
  return plan;
}

/** What must be SET on this backend. Behind a proxy that drops startup options, that is everything. */
export function settingsToSet({ login }: PooledBackend, plan: SettingsPlan): ClientSettings {
  return login.gotOptions ? plan.afterLogin : plan.all;
}

function isBareIso(dateStyle: string): boolean {
  return /^iso$/i.test(dateStyle);
}

/** What most drivers send changes nothing, and must not keep their clients from sharing backends. */
function needsLogin(
  name: string,
  value: string,
  reported: string | undefined,
  isoChangesNothing: boolean,
): boolean {
  if (LABELS.has(name) || name === 'client_encoding' || value === reported) return false;
  if (name === 'datestyle' && isBareIso(value)) return !isoChangesNothing;
  // Every positive value gives the same digits.
  return !(name === 'extra_float_digits' && /^[123]$/.test(value));
}
