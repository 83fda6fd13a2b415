import type { Client, Connection, ConnectionList } from '../../client/types.js';
import { mayMatchAfter } from '../../api/globs.js';
import { isClientError } from '../exit-status.js';
import { safeLine } from '../terminal/safe-text.js';

/**
 * Has a service look for new tenants on the connections that the selectors may reach. A caller that may not refresh
 * gets the service's last list, and a fault of the service itself is left for the fan-out to report.
 */
export async function refreshDiscovery(client: Client, selectors: string[] = ['*']): Promise<void> {
  const list = await client.connections.list().catch(tolerate);
  const reached = list?.discovery.filter((each) =>
    selectors.some((selector) => mayReach(selector, each, list)),
  );
  await Promise.all((reached ?? []).map(({ name }) => client.connections.refresh(name).catch(tolerate)));
}

function mayReach(selector: string, { name, groups }: Connection, { connections }: ConnectionList): boolean {
  return (
    [name, ...groups].includes(selector) ||
    mayMatchAfter(selector, `${name}.`) ||
    connections.some((target) => target.discoveredBy === name && target.groups.includes(selector))
  );
}

function tolerate(error: unknown): undefined {
  if (!isClientError(error)) throw error;
  if (error.code === 'target_unavailable' || error.code === 'connection_paused')
    process.stderr.write(`pgfan: new tenants may be left out: ${safeLine(error.detail)}\n`);
  return undefined;
}
