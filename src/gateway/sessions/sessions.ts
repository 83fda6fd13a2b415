import type { Logger } from 'pino';
import type { SessionBody } from '../../api/sessions.js';
import { Refusal } from '../../errors.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import type { Work } from '../activity/activity.js';
import type { Caller } from '../caller.js';
import { Tombstones, type Ids } from '../ids.js';
import { selectTargets } from '../plan/target-plan.js';
import type { Fleet } from '../targets/fleet.js';
import { Wakeup } from '../wait-set.js';
import { acquireAll } from './acquire-all.js';
import { Session } from './session.js';

const DEFAULT_IDLE_TIMEOUT_MS = 60_000;
const DEFAULT_OPEN_TIMEOUT_MS = 10_000;

/** Every session of this process. Each belongs to the caller that opened it, and does not exist for others. */
export class Sessions {
  droppedNotifications = 0;
  private readonly byId = new Map<string, Session>();
  private readonly opening = new Set<AcquireContext>();
  private readonly closing = new Set<Promise<void>>();
  private readonly expired = new Tombstones<number>();
  private readonly changed = new Wakeup();
  private draining = false;

  constructor(
    private readonly ids: Ids,
    private readonly fleet: Fleet,
    private readonly log: Logger,
  ) {}

  get size(): number {
    return this.byId.size;
  }

  /** `signal` is the caller's hanging up, after which no one would know the session's id. */
  async open(caller: Caller, request: SessionBody, signal?: AbortSignal): Promise<Session> {
    if (this.draining) throw new Refusal('shutting_down', 'pgfan is shutting down and opens no new session');
    const {
      idleTimeoutMs = DEFAULT_IDLE_TIMEOUT_MS,
      timeoutMs = DEFAULT_OPEN_TIMEOUT_MS,
      priority,
    } = request;
    const targets = selectTargets(request, this.fleet.visibleTo(caller));
    const readOnly = caller.access === 'read';
    const context = newAcquireContext(request, { priority, background: true });
    const giveUp = (why: string) => (): void => context.interrupt.trigger(new Error(why));
    const timer = setTimeout(() => {
      const paused = targets.find((target) => target.paused);
      const cause = paused ? `, as ${paused.name} is paused` : '';
      giveUp(`no backend was free within timeoutMs (${timeoutMs} ms)${cause}`)();
    }, timeoutMs);
    const hangUp = giveUp('the caller hung up');
    if (signal?.aborted) hangUp();
    signal?.addEventListener('abort', hangUp);
    this.opening.add(context);
    try {
      const session: Session = new Session({
        backends: await acquireAll(targets, readOnly, context),
        id: this.ids.next(),
        owner: caller.name,
        readOnly,
        idleTimeoutMs,
        onIdle: () => this.expire(session, idleTimeoutMs),
        onFree: () => this.changed.fire(),
        onDropped: (count) => (this.droppedNotifications += count),
      });
      this.byId.set(session.id, session);
      return session;
    } finally {
      clearTimeout(timer);
      this.opening.delete(context);
      this.changed.fire();
    }
  }

  list(caller: Caller): Session[] {
    return [...this.byId.values()].filter(({ owner }) => owner === caller.name);
  }

  work(): Work[] {
    return [...this.byId.values()].map((session) => session.asWork((why) => this.close(session, why)));
  }

  get(caller: Caller, id: string): Session {
    const session = this.byId.get(id);
    if (session?.owner === caller.name) return session;
    const idleMs = this.expired.of(id, caller.name);
    if (idleMs)
      throw new Refusal('session_expired', `session ${id} was idle for ${idleMs} ms, and was rolled back`);
    const causes = 'it was closed, or it is from before a restart or from another instance';
    throw new Refusal('unknown_session', `there is no session ${JSON.stringify(id)}: ${causes}`);
  }

  /** Ends a session and rolls it back. Never rejects. */
  close(session: Session, why: string): Promise<void> {
    this.byId.delete(session.id);
    const closed = session
      .close(why)
      .catch((err: unknown) =>
        this.log.error({ err, session: session.id }, 'internal error in closing a session'),
      )
      .then(() => {
        this.closing.delete(closed);
        this.changed.fire();
      });
    this.closing.add(closed);
    return closed;
  }

  /** Closes the sessions of tokens that are gone, since no one else could. */
  closeAllBut(owners: (name: string) => boolean): void {
    for (const session of this.byId.values()) {
      if (!owners(session.owner)) void this.close(session, "the session's token was revoked");
    }
  }

  closeAll(): void {
    for (const session of this.byId.values()) void this.close(session, 'pgfan is shutting down');
  }

  /** Closes each session as soon as it has no query and no open transaction. Resolves when none is left. */
  drain(): Promise<void> {
    this.draining = true;
    for (const { interrupt } of this.opening) interrupt.trigger(new Error('pgfan is shutting down'));
    return new Promise((resolve) => {
      const sweep = (): void => {
        for (const session of this.byId.values()) if (!session.hasWork) void this.close(session, '');
        if (this.byId.size + this.opening.size + this.closing.size === 0) resolve();
      };
      this.changed.listen(sweep);
      sweep();
    });
  }

  private expire(session: Session, idleMs: number): void {
    this.log.info(
      { session: session.id, caller: session.owner, idleMs },
      'an idle session was rolled back and closed',
    );
    this.expired.add(session.id, session.owner, idleMs);
    void this.close(session, 'the session expired');
  }
}
