import { expect, onTestFinished, test } from 'vitest';
import { createGateway } from '../../src/embed.js';
import { newBank, transfer } from '../gateway/atomic/bank.js';

test('an embedded gateway commits atomically, and has the methods of transactions', async () => {
  const { proxied, links, balances } = await newBank();
  const gateway = await createGateway({ ...proxied, log: { level: 'silent' } });
  onTestFinished(() => gateway.close());
  const { transactions, jobs } = gateway;
  const atomic = { outcome: 'committed', pending: [] };

  let last;
  for await (last of gateway.stream(transfer()));
  expect(last).toMatchObject({ type: 'end', atomic });
  const job = await jobs.submit(transfer());
  await jobs.wait(job.id);
  expect((await jobs.results(job.id)).atomic).toEqual(atomic);

  const reached = links.west.stallAt('COMMIT PREPARED', 'toServer');
  const answering = gateway.query(transfer());
  await reached;
  await links.west.close();
  const { id, ...answer } = await answering;
  expect(answer.atomic).toEqual({ ...atomic, pending: ['west'] });
  expect((await transactions.list()).transactions).toMatchObject([{ id, pending: ['west'] }]);

  links.west.heal();
  await links.west.listen();
  await expect
    .poll(() => transactions.recover(), { timeout: 15_000 })
    .toEqual({ transactions: [], omitted: 0 });
  expect(await transactions.get(id)).toMatchObject(atomic);
  expect(await balances()).toEqual([70, 130]);
  await transactions.forget(id);
  await expect(transactions.forget('a/b')).rejects.toMatchObject({ code: 'unknown_transaction' });
});
