import type { Workload } from '../peer.js';
import { openDblink } from '../peers/dblink.js';
import { openPgfan } from '../peers/pgfan.js';
import { race } from '../race.js';
import { printTimings, ratioGoal } from '../report.js';
import type { Scenario } from '../scenario.js';

const CONNECTIONS = 50;
const ROWS = 10_000;
const COLUMNS = 'id int, account int8, note text, amount numeric, placed_at timestamptz, paid bool';

const SETUP = `
  drop table if exists payments;
  create table payments (${COLUMNS});
  insert into payments
  select n, n * 1000003::int8, 'payment ' || md5(n::text), round(n * 7919 % 100000 / 100.0, 2),
         timestamptz '2025-01-01 00:00+00' + n * interval '61.000137 s', n % 3 > 0
  from generate_series(1, ${ROWS}) n`;

const EXPECTED_ROWS = `
  select json_agg(json_build_array(id, account::text, note, amount::text, placed_at, paid) order by id)
  from payments`;

export const rows: Scenario = {
  name: 'rows',
  title: `${CONNECTIONS} connections, each returning ${ROWS.toLocaleString('en')} rows of six types`,

  async run(stage) {
    await stage.query(SETUP);
    await stage.query('vacuum (freeze, analyze) payments'); // Or autovacuum would do it during the race.
    const [[expectedRows]] = await stage.query(EXPECTED_ROWS);
    const workload: Workload = {
      connections: CONNECTIONS,
      sql: 'select * from payments',
      columns: COLUMNS,
      expectedRows,
    };

    const peers = [await openPgfan(stage, workload), await openDblink(stage, workload)];
    const [ours, theirs] = await race(peers, stage.rounds);
    await Promise.all(peers.map((peer) => peer.close()));

    printTimings([ours, theirs]);
    console.log('  pgfan delivers every row to the client; dblink only counts them, inside its server');
    return [ratioGoal(ours, theirs, 1)];
  },
};
