// The named queues of jobs, over all replicas. The journal counts each job's slots, and a replica takes those that are due to it.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Logger } from 'pino';
import { messageOf } from '../../errors.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { QueryRequest } from '../request.js';
import type { JournalDatabase } from './database.js';
import { HAS_LIVE_OWNER, type Replica } from './replica.js';
import { keyOf } from './schema.js';
import type { Query } from './statement.js';

const MAX_INT = 2 ** 31 - 1;

const ENTER = 'INSERT INTO queue_jobs (job, queue, concurrency, priority) VALUES ($1, $2, $3, $4)';

/** Whether the job in a row of `jobs j` holds slots. */
export const HOLDS_SLOTS = 'EXISTS (SELECT FROM queue_jobs q WHERE q.job = j.id AND q.held > 0)';

/** A job's slots as its owner counts them. The journal's count is never lower. */
export interface SlotCounts {
  job: string;
  epoch: number;
  held: number;
  wanted: number;
}

/** One of this replica's jobs in a queue. */
export interface QueueMember {
  counts(): SlotCounts;
  grant(slots: number): void;
}

export interface Membership {
  /** The member's counts are no longer those in the journal. */
  changed(): void;
  leave(): void;
}

const memberKeyOf = (job: string, epoch: number | string): string => `${job} ${epoch}`;

export class SharedQueues {
  private readonly queues = new Map<string, SharedQueue>();
  private writes = 0;

  constructor(
    readonly database: JournalDatabase,
    readonly replica: Replica,
    readonly log: Logger,
  ) {}

  /** Call it in the transaction that records a job, whose concurrency then holds even while no replica has it. */
  async record(query: Query, id: string, { queue, priority = 0 }: QueryRequest): Promise<void> {
    if (queue)
      await query(ENTER, [id, this.keyOf(queue.name), Math.min(queue.concurrency, MAX_INT), priority]);
  }

  join(name: string, member: QueueMember): Membership {
    const key = this.keyOf(name);
    const queue = this.queues.get(key) ?? new SharedQueue(key, this, () => this.queues.delete(key));
    this.queues.set(key, queue);
    return queue.join(member);
  }

  nextWrite(): number {
    return ++this.writes;
  }

  private keyOf(name: string): string {
    return keyOf(this.database.settings.schema, `queue ${JSON.stringify(name)}`);
  }
}

/** This replica's part in one queue. It makes one exchange with the journal at a time. */
class SharedQueue {
  private readonly members = new Map<string, QueueMember>();
  private readonly changed = new Set<QueueMember>();
  private readonly stops: (() => void)[];
  private isDue = false;
  private isExchanging = false;
  private isFailing = false;

  constructor(
    private readonly key: string,
    private readonly parts: SharedQueues,
    private readonly onUnused: () => void,
  ) {
    const { replica } = parts;
    this.stops = [
      replica.listen(topicPrefixOf(key) + replica.id, () => this.wake()),
      // A failed exchange is tried again here, and no one tells of a replica that died while slots were due to it.
      replica.beaten.listen(() => (this.changed.size > 0 || this.hasWaiters) && this.wake()),
    ];
  }

  join(member: QueueMember): Membership {
    const { job, epoch } = member.counts();
    const memberKey = memberKeyOf(job, epoch);
    this.members.set(memberKey, member);
    return {
      changed: () => {
        if (this.members.get(memberKey) !== member) return;
        this.changed.add(member);
        this.wake();
      },
      leave: () => {
        this.members.delete(memberKey);
        this.changed.delete(member);
        this.wake();
      },
    };
  }

  private get hasWaiters(): boolean {
    return [...this.members.values()].some((member) => member.counts().wanted > 0);
  }

  private wake(): void {
    this.isDue = true;
    if (!this.isExchanging) void this.exchangeWhileDue();
  }

  private async exchangeWhileDue(): Promise<void> {
    this.isExchanging = true;
    // A target's end and the next one's wish for a slot go in one exchange.
    for (await nextTurn(); this.isDue && this.parts.replica.isUp; await nextTurn()) {
      this.isDue = false;
      await this.exchange().catch((error: unknown) => this.fail(error));
    }
    this.isExchanging = false;
    if (this.members.size > 0) return;
    for (const stop of this.stops) stop();
    this.onUnused();
  }

  private async exchange(): Promise<void> {
    const { database, replica } = this.parts;
    const counts = [...this.changed].map((member) => member.counts());
    this.changed.clear();
    const rows = await database.script(exchangeSql(this.key, replica, this.parts.nextWrite(), counts));
    this.isFailing = false;
    for (const [job, epoch, slots] of rows)
      if (job) this.members.get(memberKeyOf(job, epoch!))?.grant(Number(slots));
  }

  /** The lost answer may have granted slots to any member. */
  private fail(error: unknown): void {
    const { replica, log } = this.parts;
    if (replica.isUp && !this.isFailing)
      log.warn({ cause: messageOf(error) }, "the journal did not answer for a named queue's slots");
    this.isFailing = true;
    for (const member of this.members.values()) this.changed.add(member);
  }
}

/** Followed by a replica's id, the topic that tells it of slots which are due to its jobs. */
function topicPrefixOf(key: string): string {
  return `queue ${key} `;
}

/**
 * Stores the counts, takes the free slots that are due to this replica's jobs, and wakes the replicas to which the rest are due.
 * Slots go by priority, then to the job that holds the fewest, then to the one that was served longest ago.
 *
 * Counts are absolute, and `write` numbers the exchanges, so that one which was given up on and arrives late changes nothing.
 * What a job holds counts until the job has finished, whatever became of its replica; what it wants, only while that lives.
 */
function exchangeSql(key: string, replica: Replica, write: number, counts: SlotCounts[]): string {
  const self = quoteLiteral(replica.id);
  return `SELECT FROM pg_advisory_xact_lock(${key});
UPDATE queue_jobs q SET epoch = c.epoch, writes = ${write}, held = c.held, wanted = c.wanted
FROM json_to_recordset(${quoteLiteral(JSON.stringify(counts))}) AS c (job text, epoch int, held int, wanted int)
WHERE q.job = c.job AND (q.epoch, q.writes) < (c.epoch, ${write})
  AND (SELECT j.epoch = c.epoch AND j.finished_at IS NULL FROM jobs j WHERE j.id = c.job);
WITH members AS (
  SELECT q.*, j.replica, j.finished_at IS NOT NULL AS finished,
    q.epoch = j.epoch AND (j.replica = ${self} OR ${HAS_LIVE_OWNER}) AS attended
  FROM queue_jobs q, LATERAL (SELECT replica, epoch, finished_at FROM jobs WHERE id = q.job LIMIT 1) j WHERE queue = ${key}
), gone AS (
  DELETE FROM queue_jobs WHERE job = ANY (ARRAY (
    SELECT job FROM queue_jobs WHERE job = ANY (ARRAY (SELECT job FROM members WHERE finished)) FOR UPDATE SKIP LOCKED
  ))
), free AS (
  SELECT greatest(min(concurrency) - sum(held), 0) AS slots FROM members WHERE NOT finished
), due AS (
  SELECT job, replica, count(*) AS slots FROM (
    SELECT job, replica FROM members, free, generate_series(1, least(wanted, free.slots)) n WHERE attended AND NOT finished
    ORDER BY priority DESC, held + n, served_at LIMIT (SELECT slots FROM free)
  ) turns GROUP BY job, replica
), granted AS (
  UPDATE queue_jobs q SET held = held + slots, wanted = wanted - slots, served_at = clock_timestamp()
  FROM due WHERE q.job = due.job AND due.replica = ${self} AND q.writes <= ${write}
  RETURNING q.job, q.epoch, slots
)
SELECT * FROM granted
UNION ALL SELECT NULL, NULL, count(pg_notify('${replica.channel}', '${topicPrefixOf(key)}' || replica)) FROM due WHERE replica <> ${self}`;
}
