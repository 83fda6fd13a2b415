// What a client has set on top of its startup parameters.
import { LEXING_SETTINGS, LITERAL_SETTINGS } from '../../sql/setting-changes.js';
import { ClientSettings } from '../client-settings.js';

/** RESET ALL leaves these settings. They are set last and in this order, since either may take away a right. */
export const IDENTITY = ['session_authorization', 'role'];

/** A client that has set more than this is pinned. */
export const MAX_FOLLOWED_SETTINGS = 100;
export const MAX_FOLLOWED_CHARACTERS = 64 * 1024;

/** Its `values` are as the server shows them, and in an order in which they can be set. */
export class FollowedSettings extends ClientSettings {
  /** Those by which the server reads a statement's text. */
  readonly ofLiterals: ClientSettings;

  constructor(values: ReadonlyMap<string, string>) {
    const sorted = [...values].sort(
      ([a], [b]) => IDENTITY.indexOf(a) - IDENTITY.indexOf(b) || (a < b ? -1 : 1),
    );
    super(new Map(sorted));
    this.ofLiterals = new ClientSettings(new Map(sorted.filter(([name]) => changesReading(name))));
  }

  get isTooLarge(): boolean {
    return this.values.size > MAX_FOLLOWED_SETTINGS || this.signature.length > MAX_FOLLOWED_CHARACTERS;
  }
}

export function changesReading(name: string): boolean {
  return LITERAL_SETTINGS.test(name) || LEXING_SETTINGS.test(name);
}

export const NOTHING_FOLLOWED = new FollowedSettings(new Map());
