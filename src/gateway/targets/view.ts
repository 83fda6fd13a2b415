import type { NoticeSettings, PoolSettings } from '../../config/types.js';
import type { PoolStats } from '../../pool/pool.js';
import type { Discovery, DiscoveryStatus } from './discovery.js';
import type { Target } from './target.js';

/** What callers may know of a target. Nothing of its DSN is here. */
export interface TargetView {
  name: string;
  groups: string[];
  notices: NoticeSettings;
  pool: PoolSettings & PoolStats;
  pooler: 'none' | 'transaction';
  /** The `discover` connection that found it. */
  discoveredBy?: string;
  /** Of a `discover` connection itself. */
  discover?: DiscoveryStatus;
}

export function viewOfTarget(
  { name, config, notices, pool }: Target,
  discovery: Discovery | undefined,
): TargetView {
  return {
    name,
    groups: config.groups,
    notices,
    pool: { ...config.pool, ...pool.stats },
    pooler: config.pooler,
    discoveredBy: name === config.name ? undefined : config.name,
    discover: discovery?.status,
  };
}
