import { expect, test } from 'vitest';
import { PromiseCache } from '../../src/connection/promise-cache.js';

test('the least recently used entry makes room', async () => {
  const cache = new PromiseCache<void>(2);
  const made: string[] = [];
  for (const key of 'abacab') await cache.get(key, async () => void made.push(key));
  expect(made.join('')).toBe('abcb');
});

test('a failure is not kept', async () => {
  const cache = new PromiseCache<number>(2);
  await expect(cache.get('a', () => Promise.reject(new Error('once')))).rejects.toThrow('once');
  expect(await cache.get('a', async () => 1)).toBe(1);
});
