// From a job's last statement until a waiter on another replica has the answer.
import { timeWakeUps } from '../scenarios/jobs.js';
import { median, quantile, worst } from '../statistics.js';
import { journalIn, servePgfan, type JournalTrial } from './setup.js';

export const wake: JournalTrial = async (context, report, server) => {
  const settings = { journal: journalIn(server, 'wake') };
  const [runner, other] = await Promise.all([servePgfan(context, settings), servePgfan(context, settings)]);
  const times = await timeWakeUps(context, runner.client, other.client);
  await Promise.all([runner.stop(), other.stop()]);

  report.table(
    ['waiter', 'jobs', 'median ms', 'p99 ms', 'worst ms'],
    [['on another replica', times.length, median(times), quantile(times, 0.99), worst(times)]],
  );
  report.goal({ what: 'The p99 of wake-ups', value: quantile(times, 0.99), unit: ' ms', atMost: 50 });
};
