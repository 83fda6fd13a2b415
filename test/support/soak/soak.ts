// Mixed loads and faults on a real process. The seed fixes each caller's choices, but not how the callers interleave.
import { setTimeout as delay } from 'node:timers/promises';
import { startServiceProcess, type ServiceProcess } from '../service-process.js';
import { settle } from '../settle.js';
import { expectStatus, type Action } from './action.js';
import { ADMIN_ACTIONS, SERVER_FAULTS } from './faults.js';
import { SoakFleet, TARGETS, type ServerAddress } from './fleet.js';
import { gaugesNotAtRest, readGauges, type Gauges } from './gauges.js';
import { HTTP_LOADS } from './http-loads.js';
import { Ledger } from './ledger.js';
import { LISTENER_LOADS } from './listener-loads.js';
import { Random } from './random.js';

const LOADS = { ...HTTP_LOADS, ...LISTENER_LOADS };
const CALLERS = 8;
/** A slow machine takes longer rather than doing too little. */
const MIN_TURNS = 10;
const MAX_PAUSE_BETWEEN_FAULTS_MS = 300;
/** How long one action may take, and how long gauges may take to return to rest. */
const SETTLE_MS = 30_000;
const STUCK = 'it never ended';
const ERROR_LEVEL = 50;

export class Soak {
  readonly ledger = new Ledger();
  /** How many loads and faults have started. */
  actions = 0;
  private readonly failures: string[] = [];
  private atRest: Gauges = new Map();

  static async start(server: ServerAddress, seed: number): Promise<Soak> {
    const fleet = await SoakFleet.create(server);
    const pgfan = await startServiceProcess(fleet.settings());
    return new Soak(seed, fleet, pgfan);
  }

  private constructor(
    private readonly seed: number,
    readonly fleet: SoakFleet,
    readonly pgfan: ServiceProcess,
  ) {}

  async run(durationMs: number) {
    const { admin } = this.pgfan;
    await settle(
      async () => ((await admin.metric('pgfan_notices_sink_up')) ? [] : ['the sink is down']),
      SETTLE_MS,
    );
    this.atRest = await readGauges(admin);
    const end = performance.now() + durationMs;
    let callersRun = true;
    const callers = Array.from({ length: CALLERS }, (_, index) =>
      this.repeat(`caller ${index}`, LOADS, 0, (turn) => turn < MIN_TURNS || performance.now() < end),
    );
    await Promise.all([
      Promise.all(callers).then(() => (callersRun = false)),
      this.repeat('server', SERVER_FAULTS, MAX_PAUSE_BETWEEN_FAULTS_MS, () => callersRun),
      this.repeat('admin', ADMIN_ACTIONS, MAX_PAUSE_BETWEEN_FAULTS_MS, () => callersRun),
    ]);
    this.fleet.proxy.heal();
    if (this.pgfan.isAlive()) this.failures.push(...(await settle(() => this.failingTargets(), SETTLE_MS)));
  }

  /** Everything that is wrong after a run. */
  async problems(settleMs = SETTLE_MS): Promise<string[]> {
    const { pgfan, fleet, ledger } = this;
    if (!pgfan.isAlive()) return [`the process died: ${pgfan.strayOutput()}`];
    await this.deleteJobs();
    // A backend whose connection was cut may still commit, so the tables are read only when none is left.
    const problems = [...this.failures, ...(await settle(() => this.leftovers(), settleMs))];
    for (const target of TARGETS) {
      const ids = (await fleet.queryTarget(target, 'select id from writes')).map(({ id }) => id);
      problems.push(...ledger.discrepancies(target, ids));
    }
    const errorLines = pgfan.log().filter(({ level }) => level >= ERROR_LEVEL);
    const output = [...errorLines.map((line) => JSON.stringify(line)), pgfan.strayOutput()].filter(Boolean);
    return [...problems, ...output.map((text) => `pgfan wrote ${text}`)];
  }

  async close() {
    await this.pgfan.stop();
    await this.fleet.proxy.close();
  }

  private async repeat(
    caller: string,
    actions: Record<string, Action>,
    maxPauseMs: number,
    goesOn: (turn: number) => boolean,
  ) {
    const { pgfan, fleet } = this;
    for (let turn = 0; goesOn(turn) && pgfan.isAlive(); turn++) {
      const random = new Random(`${this.seed} ${caller} ${turn}`);
      const name = random.pick(Object.keys(actions));
      const newWrite = (targets = random.some(TARGETS)) => this.ledger.add(name, targets);
      this.actions++;
      await delay(random.between(0, maxPauseMs));
      const failure = await Promise.race([
        actions[name]({ pgfan, fleet, random, newWrite }).catch(String),
        delay(SETTLE_MS, STUCK, { ref: false }),
      ]);
      if (failure) this.failures.push(`${name} of ${caller}, turn ${turn}: ${failure}`);
      if (failure === STUCK) return;
    }
  }

  private async failingTargets(): Promise<string[]> {
    const { results } = await this.pgfan.writer.query({ sql: 'select 1', timeoutMs: 5000 });
    return results
      .filter(({ status }: any) => status !== 'ok')
      .map(({ target, error }: any) => `${target} still fails after the faults: ${error.message}`);
  }

  private async deleteJobs() {
    const { writer } = this.pgfan;
    for (let jobs; (jobs = (await writer.call('GET', '/v1/jobs?summary=true')).body.jobs).length > 0;) {
      for (const { id } of jobs) expectStatus(await writer.call('DELETE', `/v1/jobs/${id}`), 200, 204);
    }
  }

  private async leftovers(): Promise<string[]> {
    const { activity } = (await this.pgfan.admin.call('GET', '/v1/activity?all=true')).body;
    const backends = await this.fleet.backends('datname, state, query');
    return [
      ...gaugesNotAtRest(await readGauges(this.pgfan.admin), this.atRest),
      ...activity.map((work: object) => `work is still listed: ${JSON.stringify(work)}`),
      ...backends.map((backend) => `a backend is still open: ${JSON.stringify(backend)}`),
    ];
  }
}
