import { SqlError } from '../../errors.js';
import { replies } from '../../wire/backend-messages.js';
import { FrontendType } from '../../wire/frontend-messages.js';
import type { ClientSocket } from '../client-socket.js';
import type { InputPiece } from './input-queue.js';
import type { Forwarder } from './forwarder.js';
import { DUPLICATE_STATEMENT } from '../sql-states.js';

/** A server ignores these messages outside a COPY, since a client may still be sending one that has failed. */
export function needsNoAnswer(type: number | undefined): boolean {
  return type === undefined || type >= FrontendType.copyDone || type === FrontendType.flush;
}

/** Answers a client in a server's place, when no backend can be had. */
export class LocalResponder {
  /** After a failure, messages are dropped up to the next Sync. */
  skipping = false;

  constructor(
    private readonly client: ClientSocket,
    private readonly forwarder: Forwarder,
  ) {}

  /** Nothing was sent, so the client gets an ordinary error for each request, and can go on. */
  fail(pieces: InputPiece[], error: SqlError): void {
    const failure = replies.error(error, 'ERROR');
    for (const { type } of pieces) {
      if (this.skipping || type === FrontendType.sync) {
        this.skip(type);
      } else if (!needsNoAnswer(type)) {
        this.skipping = type !== FrontendType.query && type !== FrontendType.functionCall;
        this.client.write(this.skipping ? failure : Buffer.concat([failure, replies.ready('I')]));
      }
    }
  }

  skip(type: number | undefined): void {
    this.skipping = type !== FrontendType.sync;
    if (!this.skipping) this.client.write(replies.ready('I'));
  }

  /** Answers Parses and Closes at once, since the waiting program may itself hold the backends, as pgbench does. */
  answerPreparation(pieces: InputPiece[]): void {
    const answers: Buffer[] = [];
    let failed = false;
    for (const { type, bytes, start, end } of pieces) {
      if (type === FrontendType.sync) {
        failed = false;
        answers.push(replies.ready('I'));
      } else if (!failed) {
        const taken = type === FrontendType.parse ? this.forwarder.takenName(bytes, start, end) : undefined;
        failed = taken !== undefined;
        if (taken !== undefined) {
          const name = Buffer.from(taken, 'latin1').toString();
          answers.push(
            replies.error(
              new SqlError(DUPLICATE_STATEMENT, `prepared statement "${name}" already exists`),
              'ERROR',
            ),
          );
          continue;
        }
        this.forwarder.takeUnchecked(type!, bytes, start, end);
        answers.push(type === FrontendType.parse ? replies.parseComplete : replies.closeComplete);
      }
    }
    this.client.write(Buffer.concat(answers));
  }
}
