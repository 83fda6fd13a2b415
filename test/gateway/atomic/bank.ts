// Two databases, `east` and `west`, with 100 in one account each, and proxies to them and to a journal.
import { expect, onTestFinished } from 'vitest';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { newJournal } from '../../support/journal.js';
import { createDatabase, sharedPostgres } from '../../support/postgres.js';
import { eventually } from '../../support/service.js';

const ACCOUNT = 'create table account (balance int check (balance >= 0)); insert into account values (100)';

export const add = (amount: number) => `update account set balance = balance + ${amount} returning balance`;

export const transfer = (amount = 10, { east = '', west = '' } = {}) => ({
  atomic: true,
  perTarget: { east: { sql: `${add(-amount)}; ${east}` }, west: { sql: `${add(amount)}; ${west}` } },
});

async function newProxy() {
  const proxy = await startFaultProxy(sharedPostgres());
  onTestFinished(() => proxy.close());
  return proxy;
}

export async function newBank(journalSettings: object = {}) {
  const [east, west] = [await createDatabase(ACCOUNT), await createDatabase(ACCOUNT)];
  const links = { east: await newProxy(), west: await newProxy(), journal: await newProxy() };
  const journal = await newJournal(journalSettings);
  const prepared = async () =>
    (
      await east.query('select gid from pg_prepared_xacts where database in ($1, $2) order by gid', [
        east.name,
        west.name,
      ])
    ).map(({ gid }) => gid as string);
  return {
    east,
    west,
    links,
    prepared,
    /** Settings that reach the databases and the journal directly. */
    direct: {
      journal,
      connections: [
        { name: 'east', dsn: east.dsn },
        { name: 'west', dsn: west.dsn },
      ],
    },
    /** The same through `links`. */
    proxied: {
      journal: { ...journal, dsn: links.journal.dsn(journal.dsn.split('/').at(-1)) },
      connections: [
        { name: 'east', dsn: links.east.dsn(east.name) },
        { name: 'west', dsn: links.west.dsn(west.name) },
      ],
    },
    balances: () => Promise.all([east, west].map(async (db) => (await db.query('table account'))[0].balance)),
    untilPrepared: (count: number) => eventually(async () => expect(await prepared()).toHaveLength(count)),
  };
}
