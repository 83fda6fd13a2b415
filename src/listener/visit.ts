import type { ListenerApi } from '../gateway/api.js';
import type { ClientSettings } from './client-settings.js';
import type { Client } from './client.js';
import type { Identity } from './identity.js';
import type { WireMetrics } from './wire-metrics.js';

/** A client that has logged in, with all that serving it takes. */
export interface Visit {
  client: Client;
  identity: Identity;
  /** The target or group that it asked for. */
  database: string;
  settings: ClientSettings;
  /** The ParameterStatus values that it has been told. */
  told: Map<string, string>;
  gateway: ListenerApi;
  metrics: WireMetrics;
  waitTimeoutMs: number;
}
