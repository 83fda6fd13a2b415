import { Cluster } from '../../../src/local-postgres/cluster.js';
import { FaultyServer } from '../../support/fault-run/server.js';
import { listing } from '../journal/listing.js';
import { overhead } from '../journal/overhead.js';
import { resume } from '../journal/resume.js';
import { wake } from '../journal/wake.js';
import type { Scenario } from '../scenario.js';

export const journal: Scenario = {
  name: 'journal',
  title: 'what a journal with fsync on costs, and how soon work resumes, waiters wake and history is listed',
  cluster: () => ({ settings: { max_connections: '4200' } }),
  async run(context, report) {
    const cluster = await Cluster.start(context.remote, { settings: { fsync: 'on' } });
    try {
      for (const trial of [resume, wake, listing, overhead])
        await trial(context, report, new FaultyServer(cluster));
    } finally {
      await cluster.destroy();
    }
  },
};
