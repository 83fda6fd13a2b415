import type { ClusterOptions } from '../../src/local-postgres/cluster.js';
import type { Report } from './report.js';
import type { Stage } from './stage.js';

export interface Scenario {
  name: string;
  title: string;
  /** What its server needs beyond the usual. */
  cluster?(): ClusterOptions;
  run(stage: Stage, report: Report): Promise<void>;
}
