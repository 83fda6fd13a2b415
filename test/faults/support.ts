import pg from 'pg';
import { expect, onTestFinished } from 'vitest';
import { startFaultProxy } from '../support/fault-proxy.js';
import { sharedPostgres } from '../support/postgres.js';
import { eventually, type TestService } from '../support/service.js';

export const notSent = (code: string) => ({
  status: 'error',
  sent: false,
  safeToRetry: true,
  error: { code },
});

/** A fault proxy that lasts for the current test. */
export async function proxyTo(server: { host: string; port: number } = sharedPostgres()) {
  const proxy = await startFaultProxy(server);
  onTestFinished(() => proxy.close());
  return proxy;
}

/** A connection of `pg` that lasts for the current test. */
export async function directly(dsn: string) {
  const client = new pg.Client(dsn).on('error', () => {});
  await client.connect();
  onTestFinished(() => client.end());
  return client;
}

/** Waits until every slot, place and counted byte is back, and every backend that is still counted is idle. */
export function nothingHeld({ service: { gateway } }: Pick<TestService, 'service'>): Promise<void> {
  return eventually(() => {
    const pools = gateway.fleet.all.flatMap(({ everyTarget }) => everyTarget.map(({ pool }) => pool));
    const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);
    const slots = gateway.servers.all.flatMap((server) => [
      server.slots,
      server.backgroundSlots,
      server.spareSlot,
    ]);
    expect({
      slots: sum(slots.map(({ taken, waiting }) => taken + waiting)),
      busy: sum(gateway.servers.all.map(({ open }) => open)) - sum(pools.map(({ stats }) => stats.idle)),
      waiting: sum(pools.map(({ stats }) => stats.waiting)) + gateway.dispatcher.queuedTargets,
      fanOuts: gateway.dispatcher.running.size,
      answerBytes: gateway.answerMemory.used,
      requestBytes: gateway.dispatcher.requestMemory.used,
    }).toEqual({ slots: 0, busy: 0, waiting: 0, fanOuts: 0, answerBytes: 0, requestBytes: 0 });
  });
}

export const statusesOf = (answer: { results: any[] }) => answer.results.map(({ status }) => status);
