// Carries connections to another thread or process in batches, since a large fleet's would take too long for one turn.
import { deserialize, serialize } from 'node:v8';
import type { ConnectionDefinition } from './connection.js';
import { forEachInSlices } from './slices.js';

const BATCH_SIZE = 100;

export async function packDefinitions(definitions: readonly ConnectionDefinition[]): Promise<Uint8Array[]> {
  const starts = Array.from({ length: Math.ceil(definitions.length / BATCH_SIZE) }, (_, n) => n * BATCH_SIZE);
  const batches: Uint8Array[] = [];
  await forEachInSlices(starts, (start) => {
    // Each pool has a Conninfo of its own, under which it keeps what it learns of its server.
    const batch = definitions.slice(start, start + BATCH_SIZE);
    batches.push(serialize(batch.map(({ config, conninfo }) => ({ config, conninfo: { ...conninfo } }))));
  });
  return batches;
}

export async function unpackDefinitions(batches: Uint8Array[]): Promise<ConnectionDefinition[]> {
  const definitions: ConnectionDefinition[] = [];
  await forEachInSlices(
    batches,
    (batch) => void definitions.push(...(deserialize(batch) as ConnectionDefinition[])),
  );
  return definitions;
}
