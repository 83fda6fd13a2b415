import { SCRAM_HBA } from '../listener/roles.js';
import { reportCosts } from '../processes/cpu.js';
import { costsOfListener, costsOverHttp } from '../processes/loads.js';
import { compareOnReplayedRows } from '../processes/replayed-rows.js';
import type { Scenario } from '../scenario.js';

export const processes: Scenario = {
  name: 'processes',
  title: 'two processes beside two separate services, and CPU per operation at 1, 2 and 4 processes',
  cluster: () => ({ hba: SCRAM_HBA }),
  async run(context, report) {
    await compareOnReplayedRows(context, report);
    reportCosts(report, [...(await costsOverHttp(context)), ...(await costsOfListener(context))]);
  },
};
