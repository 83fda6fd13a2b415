// Keeps each child's connections a mirror of the primary's, which alone reads the settings, discovers, and takes changes.
import { messageOf } from '../errors.js';
import type { FleetMirrors, ProcessUsage } from '../gateway/targets/admin.js';
import type { Fleet } from '../gateway/targets/fleet.js';
import { packDefinitions } from '../gateway/targets/packed-definitions.js';
import { settlesWithin } from '../notices/timing.js';
import type { ChildHandle } from './child-handle.js';
import { askEach, type Children } from './children.js';
import type { ChildSettings, ChildSetup, FleetUpdate } from './protocol.js';

/** A child gets this long beyond a pause's timeout to say what it is still running. */
const PAUSE_GRACE_MS = 1000;

/** Each update holds the state at the time of its call, and the children get them in the order of the calls. */
export class FleetUpdates implements FleetMirrors {
  /** Set before the first child starts. Until then, no one needs a change. */
  fleet: Fleet | undefined;
  /** The children that have been sent the whole fleet, and so need every change. */
  private readonly mirrors = new Set<ChildHandle>();
  private sent: Promise<unknown> = Promise.resolve();

  constructor(private readonly children: Children) {}

  /** Starts a child with the fleet as it now stands. */
  async start(child: ChildHandle, setup: ChildSetup): Promise<void> {
    const { fromFile, liveChanges, all } = this.fleet!;
    const rest = { liveChanges: [...liveChanges], states: all.map((connection) => connection.stateOf(true)) };
    await this.inOrder(packDefinitions(fromFile), (definitions) => {
      this.mirrors.add(child);
      void child.ended.then(() => this.mirrors.delete(child));
      return child.channel.call('start', setup, {
        reload: { settings: setup.settings, definitions },
        ...rest,
      });
    });
  }

  async reload(settings: ChildSettings): Promise<void> {
    await this.inOrder(packDefinitions(this.fleet!.fromFile), (definitions) =>
      this.updateAll({ reload: { settings, definitions } }),
    );
  }

  listed(connection: string): void {
    void this.send({ states: this.statesOf(connection, true) });
  }

  changed(connection: string): Promise<void> {
    return this.send({ states: this.statesOf(connection, false) });
  }

  redefined(connection: string): Promise<void> {
    const definition = this.fleet!.liveChanges.get(connection);
    return this.send({ liveChanges: [[connection, definition]], states: this.statesOf(connection, false) });
  }

  async pause(name: string, timeoutMs: number): Promise<string[] | undefined> {
    const answers = await this.inOrder(undefined, () =>
      Promise.all(
        [...this.mirrors].map(async (child) => {
          const answer = askEach([child], 'pause', name, timeoutMs);
          // The sum of the two times may be more than a timer takes.
          if ((await settlesWithin(answer, timeoutMs)) || (await settlesWithin(answer, PAUSE_GRACE_MS)))
            return answer;
          return [[`process ${child.process.pid}, which does not answer`]];
        }),
      ),
    );
    const busy = answers.flat().filter((works) => works !== undefined);
    return busy.length > 0 ? busy.flat() : undefined;
  }

  async reconnect(name: string): Promise<void> {
    await this.inOrder(undefined, () => askEach(this.mirrors, 'reconnect', name));
  }

  usage(): Promise<ProcessUsage[]> {
    return this.children.ask('usage');
  }

  private statesOf(connection: string, withList: boolean): FleetUpdate['states'] {
    const state = this.fleet?.connectionNamed(connection)?.stateOf(withList);
    return state && [state];
  }

  private async send(update: FleetUpdate): Promise<void> {
    await this.inOrder(undefined, () => this.updateAll(update));
  }

  /** A child that has not taken a change must not go on serving. */
  private updateAll(update: FleetUpdate): Promise<unknown> {
    return Promise.all(
      [...this.mirrors].map((child) =>
        askEach([child], 'update', update).catch((error: unknown) =>
          child.kill(`it could not take a change: ${messageOf(error)}`),
        ),
      ),
    );
  }

  /** Calls `send` once `input` is ready and all earlier calls have sent. None waits for an earlier one's answers. */
  private async inOrder<Input, Result>(
    input: Input | Promise<Input>,
    send: (input: Input) => Promise<Result>,
  ): Promise<Result> {
    const sending = this.sent.then(async () => ({ answered: send(await input) }));
    this.sent = sending;
    return (await sending).answered;
  }
}
