// Clients that share backends must get the answers that a connection of their own would give them.
import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { sharedPostgres } from '../support/postgres.js';
import { fieldsOf, send, WireClient, type Reply } from '../support/wire-client.js';

const SETUP = `create table sink (n int);
  create function noisy() returns int language plpgsql as $$ begin raise notice 'hello'; return 1; end $$`;

/** Postgres 18 itself goes on to fail with an internal error. */
const TAKES_QUERY_IN_BATCH = parseInt(sharedPostgres().version) < 18;

const RUNS = Number(process.env.PGFAN_TEST_RUNS ?? 150);

/** Messages, with the client's number in place of WHO so that another client's statement would show. */
type Step = [keyof typeof send, ...unknown[]][];

const ROWS = ['select WHO', 'select WHO + g from generate_series(1, 3) g', 'select 7', 'select noisy()'];
const OTHERS = [
  '',
  'begin',
  'commit',
  'rollback',
  'select 1 / (WHO - WHO)',
  'select * from missing',
  'nonsense',
];
const DROPS = ['deallocate all', 'discard all', 'deallocate a', 'deallocate b'];

const name = fc.constantFrom('', '', 'a', 'b');
const portal = fc.constantFrom('', '', 'p');
const sql = fc.oneof(
  { weight: 5, arbitrary: fc.constantFrom(...ROWS, 'show timezone', 'copy (select WHO) to stdout') },
  { weight: 3, arbitrary: fc.constantFrom(...OTHERS) },
  { weight: 1, arbitrary: fc.constantFrom(...DROPS) },
);
const copyRest = fc
  .tuple(fc.constantFrom('1\n', '2\n3\n', 'bad\n'), fc.constantFrom('copyDone', 'copyFail'))
  .map(([data, end]): Step => [['copyData', data], [end]]);
const COPY = 'copy sink from stdin';

const step: fc.Arbitrary<Step> = fc.oneof(
  fc.tuple(name, sql).map(([n, text]): Step => [
    ['parse', n, text],
    ['describe', 'S', n],
  ]),
  fc.tuple(name, sql).map(([n, text]): Step => [['parse', n, text], ['flush'], ['sync']]),
  fc.tuple(name, sql).map(([n, text]): Step => [['parse', n, text], ['bind', n], ['execute'], ['sync']]),
  name.map((n): Step => [['bind', n], ['execute']]),
  name.map((n): Step => [['bind', n], ['describe', 'P'], ['execute'], ['sync']]),
  fc.tuple(name, portal).map(([n, p]): Step => [['bind', n, [], p]]),
  fc.tuple(portal, fc.nat(2)).map(([p, rows]): Step => [['execute', p, rows]]),
  fc.oneof(
    name.map((n): Step => [['close', 'S', n]]),
    portal.map((p): Step => [['close', 'P', p]]),
  ),
  fc.constantFrom<Step>([['sync']], [['sync']], [['flush']], [['copyDone']], [['copyData', 'stray']]),
  sql.map((text): Step => [['query', text]]),
  fc.tuple(sql, sql).map((texts): Step => [['query', texts.join(';')]]),
  fc.oneof(
    copyRest.map((rest): Step => [['query', COPY], ...rest]),
    copyRest.map((rest): Step => [
      ['parse', 'copy', COPY],
      ['bind', 'copy'],
      ['execute'],
      ...rest,
      ['close', 'S', 'copy'],
    ]),
  ),
);

/** What a client sends before it waits for the answers, and the sizes of the writes that it takes. */
const turn = fc.record({
  steps: fc.array(step, { maxLength: 8 }),
  cuts: fc.array(fc.integer({ min: 1, max: 60 }), { maxLength: 6 }),
});
type Turn = typeof turn extends fc.Arbitrary<infer Value> ? Value : never;

function encode(steps: Step[], who: number): Buffer[] {
  return steps.flat().map(([kind, ...args]) => {
    const maker = send[kind] as Buffer | ((...args: unknown[]) => Buffer);
    const own = args.map((arg) => (typeof arg === 'string' ? arg.replaceAll('WHO', String(who)) : arg));
    const bytes = Buffer.isBuffer(maker) ? maker : maker(...own);
    return kind === 'query' && !TAKES_QUERY_IN_BATCH ? Buffer.concat([send.sync, bytes]) : bytes;
  });
}

function summary(reply: Reply): string {
  return `${reply.type} ${'EN'.includes(reply.type) ? fieldsOf(reply).C : reply.body.toString('latin1')}`;
}

async function play(client: WireClient, turns: Turn[], who: number): Promise<string[]> {
  const seen: string[] = [];
  for (const { steps, cuts } of turns) {
    let bytes = Buffer.concat([
      ...encode(steps, who),
      send.sync,
      send.query('rollback'),
      send.query("select 'end of turn'"),
    ]);
    for (const cut of cuts) {
      client.write(bytes.subarray(0, cut));
      bytes = bytes.subarray(cut);
      await nextTurn();
    }
    client.write(bytes);
    for (let over = false; !over && !client.closed;) {
      const replies = await client.until();
      over = replies.some(({ type, body }) => type === 'D' && body.includes('end of turn'));
      seen.push(...replies.filter(({ type }) => type !== 'S').map(summary));
    }
  }
  return seen;
}

test.each([1, 2])(
  'random messages on a pool of %i get the answers of a direct connection',
  async (max) => {
    const { db, login } = await servePooler(SETUP, { pool: { max } });
    const settings: Record<string, string>[] = [{}, {}, { TimeZone: 'Asia/Tokyo' }];
    const directs = await Promise.all(
      settings.map((own) => WireClient.login(sharedPostgres().port, db.name, own)),
    );
    const scripts = fc.tuple(...settings.map(() => fc.array(turn, { maxLength: 5 })));
    // A RESET takes startup settings away until the backend is at rest, which a pipeline may not let it be.
    const isComparable = (turns: Turn[]) => !/discard all/.test(JSON.stringify(turns));

    await fc.assert(
      fc.asyncProperty(scripts, async (all) => {
        await Promise.all(
          all.map(async (turns, who) => {
            const own = isComparable(turns) ? who : 0;
            const direct =
              own === who ? directs[who]! : await WireClient.login(sharedPostgres().port, db.name);
            const pooled = await login(settings[own]);
            await direct.rows('discard all');
            const [expected, actual] = await Promise.all([
              play(direct, turns, who),
              play(pooled, turns, who).finally(() => pooled.socket.end(send.terminate)),
            ]);
            if (own !== who) direct.socket.destroy();
            expect(actual).toEqual(expected);
          }),
        );
      }),
      { seed: 8 + max, numRuns: RUNS, includeErrorInReport: true },
    );
  },
  120_000,
);
