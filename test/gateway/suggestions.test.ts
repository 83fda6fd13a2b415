import { expect, test } from 'vitest';
import { suggestion } from '../../src/gateway/targets/suggestion.js';
import { callerAt, token } from '../http/tokens.js';
import { createDatabase } from '../support/postgres.js';
import { serveForFile } from '../support/service.js';

const { dsn } = await createDatabase();
const { url, service } = await serveForFile({
  connections: [
    { name: 'orders_eu', dsn, groups: ['europe'] },
    { name: 'orders_us', dsn, groups: ['america'] },
    { name: 'tenants', dsn, discover: { sql: "select 'acme'" } },
  ],
  auth: { tokens: [token('root', 'admin'), token('eu', 'admin', ['europe'])] },
});
await service.gateway.fleet.whenReady();

async function detailOf(caller: string, request: object | string): Promise<string> {
  const { call } = callerAt(url, caller);
  const { status, body } = await (typeof request === 'string'
    ? call('GET', `/v1/connections/${request}`)
    : call('POST', '/v1/query', { targets: '*', sql: 'select 1', ...request }));
  expect(status).toBe(404);
  return body.detail;
}

test.each([
  [{ targets: 'order_us' }, 'orders_us'],
  [{ targets: ['orders_eu', 'Eurpoe'] }, 'europe'],
  [{ targets: 'acme' }, 'tenants.acme'],
  [{ exclude: 'amerika' }, 'america'],
  [{ perTarget: { orders_ue: { sql: 'select 2' } } }, 'orders_eu'],
  [{ reduce: { on: 'ordersus', sql: 'select 1' } }, 'orders_us'],
  ['tenant', 'tenants'],
  ['tenants.acne', 'tenants.acme'],
])('%j suggests %s', async (request, name) => {
  expect(await detailOf('root', request)).toContain(`; the nearest is "${name}"`);
});

test('no name is suggested that is far off, that would not do there, or that the caller may not see', async () => {
  for (const request of [{ targets: 'billing' }, { targets: 'e'.repeat(250) }, 'europa'])
    expect(await detailOf('root', request)).not.toContain('nearest');
  for (const request of [{ targets: 'amerika' }, { exclude: 'acme' }, 'tenant'])
    expect(await detailOf('eu', request)).not.toContain('nearest');
  expect(await detailOf('eu', { targets: 'order_us' })).toContain('the nearest is "orders_eu"');
});

test('the nearest is found among tens of thousands of like names', () => {
  const names = Array.from({ length: 50_000 }, (_, index) => `main.tenant_${index}`);
  for (const word of ['main.tennat_48213', 'mian.tenant48213', 'tenant_48213', 'MAIN.TENANT_48213'])
    expect(suggestion(word, names)).toBe('; the nearest is "main.tenant_48213"');
});
