import type { ConnectionConfig, Limits, NoticeSettings } from '../config/types.js';
import { NOTICE_LEVELS } from '../config/types.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import type { Claim } from '../pool/claim.js';
import { Pool } from '../pool/pool.js';
import type { PgType } from '../values/types.js';
import { severityOf } from '../wire/notice-fields.js';
import { TypeCatalog } from './type-catalog.js';

export interface TargetServices {
  pipeline: NoticePipeline;
  limits: Limits;
}

/** The client_min_messages that makes a server send what either the log or the caller wants, and no more. */
export function messageLevelOf({ log, client }: NoticeSettings): string {
  const lower = NOTICE_LEVELS.indexOf(log) < NOTICE_LEVELS.indexOf(client) ? log : client;
  return lower === 'off' ? 'error' : lower === 'debug' ? 'debug1' : lower;
}

/** One database that SQL can be sent to. */
export class Target {
  readonly name: string;
  readonly pool: Pool;
  readonly types = new TypeCatalog();
  /** Replaced, never changed in place, so that a running query keeps the levels it began with. */
  notices: NoticeSettings;
  private sideLookups = Promise.resolve(new Map<number, PgType>());

  constructor(
    readonly config: ConnectionConfig,
    conninfo: Conninfo,
    { pipeline, limits }: TargetServices,
  ) {
    this.name = config.name;
    this.notices = config.notices;
    this.pool = new Pool({
      conninfo,
      settings: config.pool,
      behindPooler: this.behindPooler,
      maxMessageBytes: limits.messageBytes,
      messageLevel: () => messageLevelOf(this.notices),
      onStrayNotice: (bytes, start, end) => {
        const { log, verbosity } = this.notices;
        pipeline
          .open({ target: this.name, log, verbosity })
          .push(bytes, start, end, severityOf(bytes, start, end));
      },
    });
  }

  get behindPooler(): boolean {
    return this.config.pooler === 'transaction';
  }

  /** Looks types up on a second backend, one lookup at a time. Gives none if that fails. */
  lookUpTypesAside(oids: number[], claim: Claim): Promise<Map<number, PgType>> {
    const lookUp = async (): Promise<Map<number, PgType>> => {
      const known = this.types.allKnown(oids);
      if (known) return known;
      const lease = await this.pool.acquireSpare(claim);
      const timer = setTimeout(() => lease.destroy(), this.config.pool.connectTimeoutMs);
      try {
        return await this.types.resolve(lease.pooled.backend, oids);
      } finally {
        clearTimeout(timer);
        lease.release();
      }
    };
    return (this.sideLookups = this.sideLookups.then(lookUp).catch(() => new Map()));
  }
}
