// One replica of pgfan through all its processes: each that is ended is followed by a new one.
import { setTimeout as delay } from 'node:timers/promises';
import { startServiceProcess, type ServiceProcess } from '../service-process.js';
import { settle } from '../settle.js';
import { freeze } from './freeze.js';

/** Less than `limits.drainMs`, which a handover must not need. */
const EXIT_MS = 25_000;

const BUSY_TARGETS = 10;
const BUSY_WAIT_MS = 5000;

export class FaultyReplica {
  /** False while a balancer would pass it over. */
  isUp = true;
  private readonly earlierLog: any[] = [];
  private readonly earlierOutput: string[] = [];

  static async start(settings: object): Promise<FaultyReplica> {
    return new FaultyReplica(settings, await startServiceProcess(settings));
  }

  private constructor(
    private readonly settings: object,
    public service: ServiceProcess,
  ) {}

  log(): any[] {
    return [...this.earlierLog, ...this.service.log()];
  }

  /** What its processes wrote besides their logs, such as the report of a crash. */
  strayOutput(): string[] {
    return [...this.earlierOutput, this.service.strayOutput()].filter(Boolean);
  }

  async restart(signal: 'SIGKILL' | 'SIGTERM', downMs: number) {
    const { service } = this;
    await this.whenBusy();
    this.isUp = false;
    process.kill(service.pid, signal);
    const [failure] = await settle(async () => (service.isAlive() ? [`it outlived ${signal}`] : []), EXIT_MS);
    this.earlierLog.push(...service.log());
    this.earlierOutput.push(service.strayOutput());
    await service.stop();
    await delay(downMs);
    this.service = await startServiceProcess(this.settings);
    this.isUp = true;
    if (failure) throw new Error(`${failure}: ${JSON.stringify(this.earlierLog.slice(-5))}`);
  }

  async freeze(ms: number) {
    await this.whenBusy();
    this.isUp = false;
    await freeze([this.service.pid], ms);
    this.isUp = true;
  }

  /** A fault shows most when it meets SQL under way, so it waits a while for the replica to be finishing targets. */
  private async whenBusy() {
    const finished = () => this.service.admin.metric('pgfan_target_outcomes_total').catch(() => 0);
    const goal = (await finished()) + BUSY_TARGETS;
    await settle(async () => ((await finished()) >= goal ? [] : ['it is idle']), BUSY_WAIT_MS);
  }
}
