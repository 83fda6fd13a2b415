import { setTimeout as delay } from 'node:timers/promises';
import { truncateSync } from 'node:fs';
import { startServiceProcess } from '../../support/service-process.js';
import { shards } from '../isolation/input.js';
import { profilerFlags } from '../peers/pgfan.js';
import type { Scenario } from '../scenario.js';
import { figure, median } from '../statistics.js';
import { prepareTailStorm, type TailCounts } from '../tail-storm.js';
import { until } from '../until.js';

const TAIL_COUNTS = [0, 1, 4, 32];
const PAUSE_MS = 50;

export const tails: Scenario = {
  name: 'tails',
  title: 'a storm of 200,000 notices, with live tails that follow it',
  async run(context, report) {
    const storm = await prepareTailStorm(context);
    const path = context.newPath('pgfan.ndjson');
    const pgfan = await startServiceProcess(
      { connections: shards(context, storm.targets), notices: { sinks: [{ type: 'file', path }] } },
      { nodeFlags: profilerFlags(context) },
    );
    const trials = TAIL_COUNTS.map((count) => ({
      count,
      times: [] as number[],
      readers: [] as TailCounts[],
    }));
    for (let round = -1; round < (context.options.rounds ?? context.size(9, 1)); round++) {
      for (const { count, times, readers } of trials) {
        const { ms, tails } = await storm.run(pgfan, count);
        await until(async () => (await pgfan.admin.metric('pgfan_notices_pending')) === 0);
        truncateSync(path);
        await delay(PAUSE_MS);
        if (round < 0) continue;
        times.push(ms);
        readers.push(...tails);
      }
    }
    await pgfan.stop(10_000);

    const ratioOf = ({ times }: (typeof trials)[number]) => median(times) / median(trials[0].times);
    report.table(
      ['tails', 'median ms', 'over none', 'lines a tail got', 'notices in its gaps'],
      trials.map((trial) => {
        const mean = (key: keyof TailCounts) =>
          Math.round(trial.readers.reduce((sum, reader) => sum + reader[key], 0) / trial.readers.length);
        return [String(trial.count), median(trial.times), ratioOf(trial), mean('notices'), mean('inGaps')];
      }),
    );
    report.check(
      `For every tail, lines and gaps add up to the ${figure(storm.raised)} notices raised`,
      trials.every(({ readers }) =>
        readers.every(({ notices, inGaps }) => notices + inGaps === storm.raised),
      ),
    );
    report.goal({
      what: 'The time with 32 tails, over that with none',
      value: ratioOf(trials.at(-1)!),
      atMost: 1.5,
    });
  },
};
