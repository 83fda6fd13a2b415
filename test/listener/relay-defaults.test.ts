// A client's startup parameters are its defaults, wherever it returns to them.
import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { sharedPostgres } from '../support/postgres.js';
import { errorOf, rowsOf, send, WireClient } from '../support/wire-client.js';

const STARTUP = {
  application_name: 'till',
  DateStyle: 'German',
  options: '-csearch_path=shop,public -c role=pg_monitor -c app.tenant=7',
};
const SHOW = `select current_user, current_setting('search_path'), current_setting('datestyle'),
  current_setting('app.tenant'), current_setting('application_name')`;
const CHANGE = "set local search_path = public; set local role none; set local app.tenant = '8'";
const extended = (sql: string) => [send.parse('', sql), send.bind(), send.execute()];

const RESETS = [
  'reset search_path',
  'RESET "app.tenant"',
  'reset app.tenant',
  'reset all',
  'reset role',
  'reset session authorization',
  'set search_path to default',
  'set session search_path = default',
  'set local search_path to default',
  'set local role to default',
  'set local session authorization default',
  'set local application_name to default',
  'discard all',
];

/** Each is sent in one write. */
const placesOf = (reset: string) => [
  [send.query(reset), send.query(SHOW)],
  [...extended(reset), ...extended(SHOW), send.sync],
  [...extended(reset), ...extended('select 1 / 0'), send.sync, send.query(SHOW)],
  [send.query(`begin; ${CHANGE}; ${reset} -- é\n; ${SHOW}; commit; ${SHOW}`)],
  [send.query(`begin; ${CHANGE}`), send.query(reset), send.query(SHOW), send.query('rollback')],
  [send.query(`begin; ${CHANGE}`), ...extended(reset), ...extended(SHOW), send.sync],
  [send.query(`select 'é'; ${reset}; select missing`)],
];

async function answers(client: WireClient, messages: Buffer[]) {
  client.write(...messages, send.query('rollback'), send.query(SHOW), send.query("select 'over'"));
  const seen: unknown[] = [];
  for (let over = false; !over && !client.closed;) {
    const replies = await client.until();
    const tags = replies.filter(({ type }) => 'CZ'.includes(type)).map(({ body }) => body.toString());
    seen.push([tags, rowsOf(replies), errorOf(replies)?.C, errorOf(replies)?.P, client.parameters.DateStyle]);
    over = rowsOf(replies)[0]?.[0] === 'over';
  }
  client.socket.end(send.terminate);
  return seen;
}

async function expectAsDirect(resets: string[], setup?: string) {
  const { db, login } = await servePooler(setup);
  for (const reset of resets) {
    for (const [place, messages] of placesOf(reset).entries()) {
      const direct = await answers(await WireClient.login(sharedPostgres().port, db.name, STARTUP), messages);
      expect(await answers(await login(STARTUP), messages), `${reset}, in place ${place}`).toEqual(direct);
    }
  }
}

test('a reset gives what it gives directly', () => expectAsDirect(RESETS), 120_000);

test('so does one inside a statement, a DO block or a function', async () => {
  const setup = `create function forget() returns text language plpgsql as
    $$ begin reset search_path; reset role; reset app.tenant; return current_setting('search_path'); end $$`;
  const nested = [
    "select set_config('search_path', null, true), set_config('datestyle', null, true)",
    "select set_config('app.' || 'tenant', nullif('', ''), false)",
    'do $$ begin reset search_path; reset role; end $$',
    'select forget()',
  ];
  await expectAsDirect(nested, setup);
}, 120_000);

test('clients with what drivers send by default share a backend, and others get their own login', async () => {
  const pooler = await servePooler();
  const plain = await pooler.login();
  const pid = 'select pg_backend_pid()';
  const { TimeZone } = plain.parameters;
  const driver = await pooler.login({
    TimeZone: TimeZone!,
    DateStyle: 'ISO',
    extra_float_digits: '3',
    client_encoding: 'UTF8',
    application_name: 'x',
  });
  expect(await driver.value(pid)).toBe(await plain.value(pid));
  const odd = await pooler.login({ options: String.raw`-c app.note=a\ -c\ work_mem=7MB` });
  expect(await odd.value('show app.note')).toBe('a -c work_mem=7MB');
  expect((await pooler.run("select current_setting('app.note', true)")).rows).toEqual([[null]]);
  await expect(
    pooler.login({ 'a.b=1 -c work_mem': '7MB' }).then((client) => client.value('show work_mem')),
  ).resolves.not.toBe('7MB');
});

test('a reset that pgfan cannot follow is refused', async () => {
  const client = await (await servePooler()).login({ ...STARTUP, client_encoding: 'LATIN1' });
  for (const sql of ["select set_config('client_encoding', null, true)", 'do $$ begin reset all; end $$']) {
    const refusal = { C: '0A000', M: expect.stringContaining('startup value') };
    expect(errorOf(await client.ask(send.query(sql)))).toMatchObject(refusal);
    expect(errorOf(await client.ask(...extended(sql), send.sync))).toMatchObject(refusal);
  }
  expect(await client.value('show search_path')).toBe('shop,public');
});

test('what is added to a query for its resets has a bound', async () => {
  const client = await (await servePooler()).login({ application_name: 'x'.repeat(60) });
  await expect(client.rows('reset all;'.repeat(20_000))).rejects.toMatchObject({ code: '54000' });
  expect(await client.value('reset all; show application_name')).toBe('x'.repeat(60));
});
