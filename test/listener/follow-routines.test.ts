// With `pool.settings: follow`, what a routine sets goes with its client too, however the routine comes to run.
import { expect, onTestFinished, test, vi } from 'vitest';
import { CatalogReader } from '../../src/listener/relay/read-catalog.js';
import { RoutineCatalog } from '../../src/listener/relay/routine-catalog.js';
import { servePooler } from '../support/pooler.js';
import { sharedPostgres } from '../support/postgres.js';
import { eventually } from '../support/service.js';
import { errorOf, send, WireClient } from '../support/wire-client.js';

const FOLLOW = { pool: { max: 1, settings: 'follow' } };
const PINS = 'pgfan_wire_pins_total';
const SHOW = `select current_user::text, current_setting('work_mem'), nullif(current_setting('app.tenant', true), '')`;
const PLAIN = [['postgres', '4MB', null]];
const withTenant = (tenant: string) => [['postgres', '4MB', tenant]];

const plpgsql = (signature: string, body: string) =>
  `create or replace function ${signature} language plpgsql as $$ begin ${body}; end $$;`;
const SET_TENANT = `create function set_tenant(text) returns text language sql as $$ select set_config('app.tenant', $1, false) $$;`;
const STAMP = plpgsql('stamp() returns trigger', "perform set_tenant('trigger'); return coalesce(new, old)");

/** Postgres 13 has no routines with SQL-standard bodies. */
const HAS_ATOMIC = parseInt(sharedPostgres().version) >= 14;
const ATOMIC = `create function atomic_call() returns text begin atomic select set_tenant('call'); end;
  create function atomic_set() returns text return set_config('app.tenant', 'atomic', false);
  create function atomic_write() returns void begin atomic insert into part values (null); end;`;

const SCHEMA = `${SET_TENANT} ${STAMP}
  create procedure login_as(who text) language plpgsql as
    $$ begin execute format('set role %I', who); set work_mem = '7MB'; end $$;
  ${plpgsql('logout() returns void', 'reset role; reset all')}
  create schema auth;
  ${plpgsql('auth."Enter"(t text) returns void', "execute 'select set_tenant($1)' using t")}
  ${plpgsql('租户() returns void', "set app.tenant = '東京'")}
  create view calling as select set_tenant('view');
  create view nested as select * from calling;
  create view setting as select set_config('app.tenant', 'own', false);
  create table defaulted (t text default set_tenant('default'));
  create table checked (t text check (set_tenant(t) <> ''));
  create table guarded as select 1 n;
  alter table guarded enable row level security;
  grant select on guarded to pg_monitor;
  create policy p on guarded using (set_tenant('policy') <> '');
  create table owner (n int primary key);
  create table parted (n int references owner on delete cascade) partition by list (n);
  create table part partition of parted default;
  create trigger stamp before insert or delete on part for each row execute function stamp();
  create table ledger (n int) partition by list (n);
  create table ledger_part partition of ledger default;
  create trigger stamp after insert on ledger for each row execute function stamp();
  create view writable as select * from parted;
  ${HAS_ATOMIC ? ATOMIC : ''}`;

test.each(['discard', 'none'])(
  'what routines set is as on a direct connection, with reset: %s',
  async (reset) => {
    const pooler = await servePooler(SCHEMA, { pool: { ...FOLLOW.pool, reset } });
    const [client, other] = [await pooler.login(), await pooler.login()];
    const direct = await WireClient.login(sharedPostgres().port, pooler.db.name);
    const cases: [string, (string | null)[][]][] = [
      ['select * from nested', withTenant('view')],
      ["select set_tenant('a')", withTenant('a')],
      ["call login_as('pg_monitor')", [['pg_monitor', '7MB', 'a']]],
      ['select logout()', PLAIN],
      [`select AUTH."Enter" /* as */ ('b')`, withTenant('b')],
    ];
    if (reset === 'discard')
      cases.push(
        ["begin; select set_tenant('undone'); rollback", withTenant('b')],
        [
          "begin; select set_tenant('c'); savepoint s; select logout(); rollback to s; commit",
          withTenant('c'),
        ],
        ["do $$ begin perform set_tenant('block'); end $$", withTenant('block')],
        ['select 租户()', withTenant('東京')],
        ['select atomic_call()', withTenant('call')],
        ['select atomic_set()', withTenant('atomic')],
        ['table setting', withTenant('own')],
        ['insert into writable values (null)', withTenant('trigger')],
        ['insert into defaulted default values', withTenant('default')],
        ['select atomic_write()', withTenant('trigger')],
        ["insert into checked values ('check')", withTenant('check')],
        ['insert into ledger_part values (1)', withTenant('trigger')],
        ['begin; set local role pg_monitor; table guarded; commit', withTenant('policy')],
        [`select set_tenant('long'); select '${'x'.repeat(300_000)}' is null`, withTenant('long')],
      );
    for (const [sql, expected] of cases) {
      if (!HAS_ATOMIC && sql.startsWith('select atomic_')) continue;
      const label = sql.slice(0, 80);
      await direct.rows(sql);
      await client.rows(sql);
      expect(await other.rows(SHOW), label).toEqual(PLAIN);
      expect([await client.rows(SHOW), await direct.rows(SHOW)], label).toEqual([expected, expected]);
    }
    await client.ask(send.parse('s', 'select set_tenant($1)'), send.sync);
    await client.ask(send.bind('s', ['bound']), send.execute(), send.sync);
    expect((await pooler.run("select current_setting('app.tenant', true)")).rows).toEqual([[null]]);
    expect(await client.rows(SHOW)).toEqual(withTenant('bound'));

    await pooler.db.query('insert into owner values (2); insert into part values (2)');
    await client.rows('delete from owner');
    expect([await other.rows(SHOW), await client.rows(SHOW)]).toEqual([PLAIN, withTenant('trigger')]);
    expect(await pooler.metric(PINS)).toBe(0);
  },
);

test("a routine's RESET ALL returns to the startup parameters, for the next client too", async () => {
  const pooler = await servePooler(plpgsql('logout() returns void', 'reset all'), FOLLOW);
  const parameters = { extra_float_digits: '3' };
  const [client, other] = [await pooler.login(parameters), await pooler.login(parameters)];
  await client.rows('select logout()');
  for (const each of [other, client]) expect(await each.value('show extra_float_digits')).toBe('3');
  expect(await pooler.metric(PINS)).toBe(0);
});

test('a routine whose setting cannot follow pins its client', async () => {
  const pooler = await servePooler(
    `${plpgsql('put(k text) returns void', "perform set_config('app.' || k, 'x', false)")}
     ${plpgsql('run_set(k text) returns void', "execute format('set app.%I = x', k)")}`,
    FOLLOW,
  );
  const other = await pooler.login();
  for (const [reason, sql] of [
    ['set_config', "select put('tenant')"],
    ['set', "select run_set('tenant')"],
  ] as const) {
    const client = await pooler.login();
    await client.rows(sql);
    expect(await client.rows(SHOW)).toEqual(withTenant('x'));
    expect(await pooler.metric(PINS, `"${reason}"`)).toBe(1);
    client.write(send.terminate);
    expect(await other.rows(SHOW)).toEqual(PLAIN);
  }
});

test('harmless routines do not pin, and SQL that calls none is followed by no lookup', async () => {
  const pooler = await servePooler(
    `${SCHEMA} create table t (n int);
     ${plpgsql('put(k text) returns void', "perform set_config(k, 'x', false)")}
     ${plpgsql('locally(k text) returns void', "perform set_config(k, 'x', true); set local work_mem = '7MB'")}
     ${plpgsql('bump(c text) returns void', "update t set n = 1; execute 'update t' || ' set ' || c || ' = 2'")}
     create function clause() returns int language sql set work_mem = '7MB' as 'select 1'`,
    FOLLOW,
  );
  const client = await pooler.login();
  await client.rows("select locally('app.tenant'), bump('n'), clause()");
  await client.rows('grant execute on function put(text) to public');
  expect(await client.rows(SHOW)).toEqual(PLAIN);

  const lookups = vi.spyOn(CatalogReader.prototype, 'versionOf');
  onTestFinished(() => lookups.mockRestore());
  for (const sql of [
    'select count(*), coalesce(max(n), 0)::numeric(9) as put from part where n in (1, 2)',
    `insert into "public"."t" ("n") values (1) returning 'put(1)'`,
    'with c (n) as (select 1) update t set n = v.n from (values (1)) v (n)',
  ])
    await client.rows(sql);
  await client.rows('select');
  expect(lookups).not.toHaveBeenCalled();
  await eventually(async () => {
    await client.rows('select clause()');
    expect(lookups).toHaveBeenCalledWith(['clause']);
  });
  expect(await pooler.metric(PINS)).toBe(0);
});

test('a routine that is made or replaced elsewhere is known at its first call, and DDL through the listener at once', async () => {
  const pooler = await servePooler(
    `create table t (n int); ${plpgsql('inside() returns void', 'null')} ${plpgsql('outside() returns void', 'perform inside()')}`,
    FOLLOW,
  );
  const [client, other] = [await pooler.login(), await pooler.login()];
  const expectTenant = async (sql: string, tenant: string) => {
    await client.rows(sql);
    expect([await other.rows(SHOW), await client.rows(SHOW)], sql).toEqual([PLAIN, withTenant(tenant)]);
    await client.rows('reset all');
  };
  await client.rows('select outside()');
  expect(errorOf(await client.ask(send.query("select set_tenant('a')")))?.C).toBe('42883');
  await other.rows('select');
  await pooler.db.query(SET_TENANT + STAMP);
  await expectTenant("select set_tenant('a')", 'a');
  await pooler.db.query(plpgsql('inside() returns void', "set app.tenant = 'replaced'"));
  await expectTenant('select outside()', 'replaced');
  await expectTenant(`select outside(); ${plpgsql('inside() returns void', 'null')}`, 'replaced');
  await other.rows('create trigger stamp before insert on t for each row execute function stamp()');
  await expectTenant('insert into t default values', 'trigger');
  await other.rows('alter table t rename to renamed');
  await expectTenant('insert into renamed default values', 'trigger');
  await other.rows('create view v as table renamed');
  await expectTenant('insert into v default values', 'trigger');
  expect(await pooler.metric(PINS)).toBe(0);
});

test('DDL that cannot lead to a setting makes no client wait for the catalog', async () => {
  const pooler = await servePooler(SET_TENANT, FOLLOW);
  const client = await pooler.login();
  for (let turn = 0; turn < 2; turn++) await client.rows('select');
  const invalidate = vi.spyOn(RoutineCatalog.prototype, 'invalidate');
  onTestFinished(() => invalidate.mockRestore());
  await client.rows('create table t (n serial); alter table t add m int default 1; create index on t (m)');
  expect(invalidate).not.toHaveBeenCalled();
  await client.rows("alter table t add tenant text default set_tenant('a')");
  expect(invalidate).toHaveBeenCalledOnce();
});

test('a check that was to run on a lost backend is made again for the clients that shared it', async () => {
  const pooler = await servePooler(`${SET_TENANT} create view v as select set_tenant('view')`, {
    pool: { max: 3, settings: 'follow', connectTimeoutMs: 60_000 },
  });
  const [first, second, client] = [await pooler.login(), await pooler.login(), await pooler.login()];
  const locker = await WireClient.login(sharedPostgres().port, pooler.db.name);
  await locker.rows('begin; lock pg_policy');
  const pids = [await first.value('select pg_backend_pid()'), await second.value('select pg_backend_pid()')];
  await client.rows('table v');
  for (const pid of pids.reverse()) {
    await eventually(async () => expect(await locker.value(`select pg_terminate_backend(${pid})`)).toBe('f'));
  }
  await locker.rows('rollback');
  expect(await client.rows(SHOW)).toEqual(withTenant('view'));
  expect(await (await pooler.login()).rows(SHOW)).toEqual(PLAIN);
  expect(await pooler.metric(PINS)).toBe(0);
});

test('a view that is made elsewhere is found in time, and what it left is cleared', async () => {
  const pooler = await servePooler(SET_TENANT, FOLLOW);
  const [client, other] = [await pooler.login(), await pooler.login()];
  for (let turn = 0; turn < 2; turn++) await client.rows('select');
  await pooler.db.query("create view v as select set_tenant('view')");
  await client.rows('table v');
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 60_000);
  onTestFinished(() => clock.mockRestore());
  await other.rows('select');
  expect(await other.rows(SHOW)).toEqual(PLAIN);
  await client.rows('table v');
  expect([await other.rows(SHOW), await client.rows(SHOW)]).toEqual([PLAIN, withTenant('view')]);
});

test("the catalog is read whatever the client's settings, and a call pins if it cannot be", async () => {
  const pooler = await servePooler(
    `${plpgsql('é() returns void', "set app.tenant = 'é'")}
     create table public.pg_proc (); revoke select on pg_catalog.pg_language from public`,
    FOLLOW,
  );
  const denied = await pooler.login();
  await denied.rows('set role pg_monitor');
  await denied.rows('select count(*)');
  expect(await pooler.metric(PINS)).toBe(0);
  await denied.rows('select é()');
  expect(await denied.rows(SHOW)).toEqual([['pg_monitor', '4MB', 'é']]);
  expect(await pooler.metric(PINS, '"unsure"')).toBe(1);
  denied.write(send.terminate);

  const [client, other] = [await pooler.login({ client_encoding: 'LATIN1' }), await pooler.login()];
  await client.rows('set search_path = public, pg_catalog');
  await client.ask(send.query('select ?()').map((byte) => (byte === 0x3f ? 0xe9 : byte)) as Buffer);
  expect(await other.rows(SHOW)).toEqual(PLAIN);
  expect(await client.value("select ascii(current_setting('app.tenant'))")).toBe('233');
  expect(client.parameters.client_encoding).toBe('LATIN1');
  expect(await pooler.metric(PINS)).toBe(1);
});
