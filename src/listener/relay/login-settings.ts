// A server process's defaults are those of its login, so only a login makes a reset right inside a function too.
import type { Pool } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { ClientSettings, LABEL_SETTINGS } from '../client-settings.js';

/** A client's startup parameters, divided into those that its backends log in with and those that are SET. */
export interface SettingsSplit {
  atLogin: ClientSettings | undefined;
  afterLogin: ClientSettings;
  all: ClientSettings;
  /** What the server reported to a login without any client's settings. */
  serverDefaults: ReadonlyMap<string, string> | undefined;
  isoChangesNothing: boolean;
}

const splits = new WeakMap<ClientSettings, SettingsSplit>();

/** Each pool's latest split, since its clients mostly have the same settings. */
const latestSplits = new WeakMap<Pool, SettingsSplit>();

/**
 * The login parameters under which a startup DateStyle of ISO is known to change nothing. Only a login shows that,
 * since ISO takes the order of day and month from the server's file, and overrides the database's and the role's.
 */
const unchangedByIso = new WeakSet<ReadonlyMap<string, string>>();

/** Takes the parameters of a backend that logged in with this split's settings. */
export function learnDateStyle(
  { atLogin, serverDefaults }: SettingsSplit,
  reported: ReadonlyMap<string, string>,
): void {
  const askedForIso = isBareIso(atLogin?.values.get('datestyle') ?? '');
  if (serverDefaults && askedForIso && reported.get('DateStyle') === serverDefaults.get('DateStyle'))
    unchangedByIso.add(serverDefaults);
}

export function splitSettings(settings: ClientSettings, pool: Pool): SettingsSplit {
  const serverDefaults = pool.loginParameters;
  const known = splits.get(settings) ?? adoptLatestSplit(settings, pool);
  const isoChangesNothing = serverDefaults !== undefined && unchangedByIso.has(serverDefaults);
  if (known && known.serverDefaults === serverDefaults && known.isoChangesNothing === isoChangesNothing)
    return known;
  const reported = new Map([...(serverDefaults ?? [])].map(([name, value]) => [name.toLowerCase(), value]));
  const part = (atLogin: boolean): ClientSettings =>
    new ClientSettings(
      new Map(
        [...settings.values].filter(
          ([name, value]) => needsLogin(name, value, reported.get(name), isoChangesNothing) === atLogin,
        ),
      ),
    );
  const atLogin = part(true);
  const split = {
    atLogin: atLogin.values.size > 0 ? atLogin : undefined,
    afterLogin: part(false),
    all: settings,
    serverDefaults,
    isoChangesNothing,
  };
  splits.set(settings, split);
  latestSplits.set(pool, split);
  return split;
}

function adoptLatestSplit(settings: ClientSettings, pool: Pool): SettingsSplit | undefined {
  const latest = latestSplits.get(pool);
  if (latest?.all.signature !== settings.signature) return undefined;
  splits.set(settings, latest);
  return latest;
}

/** What must be SET on this backend. Behind a proxy that drops startup options, that is everything. */
export function settingsToSet({ login }: PooledBackend, split: SettingsSplit): ClientSettings {
  return login.gotOptions ? split.afterLogin : split.all;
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
  if (LABEL_SETTINGS.has(name) || name === 'client_encoding' || value === reported) return false;
  if (name === 'datestyle' && isBareIso(value)) return !isoChangesNothing;
  // Every positive value gives the same digits.
  return !(name === 'extra_float_digits' && /^[123]$/.test(value));
}
