import { lookup } from 'node:dns/promises';
import { beforeEach, expect, test, vi, type Mock } from 'vitest';
import { failureOf, open, scripted } from './support.js';

vi.mock('node:dns/promises', () => ({ lookup: vi.fn() }));
const resolver = lookup as Mock;
beforeEach(() => void resolver.mockReset());

test('simultaneous logins share a lookup, try each address, and cancel at the one that answered', async () => {
  const server = await scripted();
  resolver.mockResolvedValue([{ address: '::1' }, { address: server.host }]);
  const dsn = `${server.dsn}?host=db.test`;
  const [backend] = await Promise.all([open(dsn), open(dsn)]);
  await backend.cancel(20_000);
  expect(server.cancelRequests).toHaveLength(1);
  expect(resolver).toHaveBeenCalledTimes(1);

  await open(dsn);
  expect(resolver).toHaveBeenCalledTimes(2);
});

test('a lookup that fails or hangs is a 08001', async () => {
  resolver.mockRejectedValue(new Error('getaddrinfo ENOTFOUND absent.test'));
  expect(await failureOf('host=absent.test user=u')).toMatchObject({
    code: '08001',
    message: 'could not connect to absent.test:5432: getaddrinfo ENOTFOUND absent.test',
  });
  resolver.mockReturnValue(new Promise(() => {}));
  expect((await failureOf('host=hung.test user=u', { timeoutMs: 20 })).message).toContain(
    'looking up its name',
  );
});
