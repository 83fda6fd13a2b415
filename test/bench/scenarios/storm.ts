import { tallyLog } from '../log-file.js';
import type { Workload } from '../peer.js';
import { openDblink } from '../peers/dblink.js';
import { openPgfan } from '../peers/pgfan.js';
import { race, WARM_UP_ROUNDS } from '../race.js';
import { printTimings, ratioGoal } from '../report.js';
import type { Scenario } from '../scenario.js';

const NOTICES = 100;
const MESSAGE = ''.padEnd(1000, 'order 4711 moved to the archive, with its 3 items and 1 payment; ');
const MAX_EXTRA_BYTES = 160;

const SETUP = `
  create or replace function storm() returns int language plpgsql as $$
  begin
    for i in 1..${NOTICES} loop
      raise notice using message = '${MESSAGE}';
    end loop;
    return ${NOTICES};
  end $$`;

const workload: Workload = {
  connections: 50,
  sql: 'select storm()',
  columns: 'raised int',
  expectedRows: [[NOTICES]],
  request: { notices: { client: 'off' } }, // dblink returns none either.
};

export const storm: Scenario = {
  name: 'storm',
  title: `${workload.connections} connections, each raising ${NOTICES} notices of 1 kB, logged to a file`,

  async run(stage) {
    await stage.query(SETUP);
    const pgfan = await openPgfan(stage, workload);
    const dblink = await openDblink(stage, workload);
    const [ours, theirs] = await race([pgfan, dblink], stage.rounds);
    printTimings([ours, theirs]);

    const { written, dropped } = await pgfan.noticeCounts();
    const ourLog = await tallyLog(pgfan.logFile, MESSAGE);
    const theirLog = await tallyLog(dblink.logFile, MESSAGE);
    await Promise.all([pgfan.close(), dblink.close()]);

    const raised = (WARM_UP_ROUNDS + stage.rounds) * workload.connections * NOTICES;
    return [
      ratioGoal(ours, theirs, 1),
      {
        claim: `pgfan logged ${ourLog.lines} of ${raised} notices (metrics: ${written} written, ${dropped} dropped)`,
        met: ourLog.lines === raised && written === raised && dropped === 0,
      },
      { claim: `dblink logged ${theirLog.lines} of ${raised} notices`, met: theirLog.lines === raised },
      {
        claim: `a log line has ${ourLog.extraBytes} bytes beside its message (goal: at most ${MAX_EXTRA_BYTES})`,
        met: ourLog.extraBytes <= MAX_EXTRA_BYTES,
      },
    ];
  },
};
