import type { Config } from '../config/types.js';
import { parseConninfo } from '../conninfo/conninfo.js';
import { Refusal } from '../errors.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import { assign } from './assign.js';
import { FanOut } from './fan-out.js';
import { Ids } from './ids.js';
import type { FanOutput } from './output/output.js';
import type { QueryRequest } from './request.js';
import { TargetIndex } from './selection.js';
import { Target } from './target.js';

/** All that pgfan does, behind whichever front door. */
export class Gateway {
  private readonly ids = new Ids();
  readonly targets: TargetIndex;
  private readonly running = new Set<FanOut>();
  private closing = false;

  constructor(
    readonly config: Config,
    readonly pipeline: NoticePipeline,
  ) {
    const services = { pipeline, limits: config.limits };
    this.targets = new TargetIndex(
      config.connections.map((entry) => new Target(entry, parseConninfo(entry.dsn), services)),
    );
  }

  /** Starts a fan-out, or throws a Refusal with nothing run and nothing written to `output`. */
  start(request: QueryRequest, output: FanOutput): FanOut {
    if (this.closing) throw new Refusal('shutting_down', 'pgfan is shutting down and takes no new work');
    const tasks = assign(request, this.targets);
    const fanOut = new FanOut({ id: this.ids.next(), request, tasks, output, pipeline: this.pipeline });
    this.running.add(fanOut);
    void fanOut.waitSet.allFinished.then(() => this.running.delete(fanOut));
    return fanOut;
  }

  cancelAll(): void {
    for (const fanOut of this.running) fanOut.cancel('pgfan is shutting down');
  }

  /** Takes no more work, gives what is running `drainMs` to finish, cancels the rest, and closes every backend. */
  async close(drainMs: number): Promise<void> {
    this.closing = true;
    const timer = setTimeout(() => this.cancelAll(), drainMs);
    await Promise.all([...this.running].map(({ waitSet }) => waitSet.allFinished));
    clearTimeout(timer);
    await Promise.all(this.targets.all.map(({ pool }) => pool.close()));
  }
}
