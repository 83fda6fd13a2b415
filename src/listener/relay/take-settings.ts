// Makes a leased backend ready for a client: its startup parameters, what it has set since, and its schema.
import { SqlError } from '../../errors.js';
import { enterSchema } from '../../gateway/targets/search-path.js';
import { messageLevelOf, type Target } from '../../gateway/targets/target.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { schemaPathFor } from '../client-schema.js';
import { applySettings, hasSettings, sessionStateOf } from './backend-session-state.js';
import type { FollowedSettings } from './followed-settings.js';
import { settingsToSet, type SettingsSplit } from './login-settings.js';

/** The backend was closed, because the last client's settings may be what failed. Another backend may do. */
export class BackendLost extends Error {}

/** The server refuses what the client has set. The client must end, since not even its RESET could run. */
export class SettingsLost extends SqlError {}

/** Returns undefined if the backend is ready as it is. */
export function takeSettings(
  pooled: PooledBackend,
  target: Target,
  split: SettingsSplit,
  followed: FollowedSettings,
): Promise<void> | undefined {
  return isReadyFor(pooled, target, split, followed)
    ? undefined
    : changeSettings(pooled, target, split, followed);
}

export function isReadyFor(
  pooled: PooledBackend,
  target: Target,
  split: SettingsSplit,
  followed: FollowedSettings,
): boolean {
  const level = messageLevelOf(target.notices);
  return target.schema === undefined && hasSettings(pooled, settingsToSet(pooled, split), level, followed);
}

async function changeSettings(
  pooled: PooledBackend,
  target: Target,
  split: SettingsSplit,
  followed: FollowedSettings,
): Promise<void> {
  const { connectTimeoutMs } = target.config.pool;
  const sessionState = sessionStateOf(pooled);
  const path = schemaPathFor(target, split.all);
  try {
    const level = messageLevelOf(target.notices);
    await applySettings(pooled, settingsToSet(pooled, split), level, connectTimeoutMs, followed);
  } catch (error) {
    if (sessionState.followed.values.size === 0) throw failureOf(error, pooled, followed);
    void pooled.backend.close();
    throw new BackendLost();
  }
  if (!path) return;
  // The schema is entered for every transaction, since it may have been dropped or a function may have left it.
  sessionState.unnamed = undefined;
  sessionState.schemaPath = path;
  const searchPath = followed.values.get('search_path') ?? path.searchPath;
  await pooled
    .within(connectTimeoutMs, enterSchema(pooled, { ...path, searchPath }, 'session'))
    .catch((error: unknown) => {
      throw failureOf(error, pooled, followed);
    });
}

function failureOf(error: unknown, { backend }: PooledBackend, followed: FollowedSettings): unknown {
  if (!(error instanceof SqlError) || backend.closedBy || followed.values.size === 0) return error;
  return new SettingsLost(error.code, `this client's settings could not be restored: ${error.message}`);
}
