import { serialize } from 'pg-protocol';
import type { NoticeSettings } from '../../config/types.js';
import type { Backend, ResponseHandler } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { protocolViolation, SqlError, SqlState } from '../../errors.js';
import type { NoticeLogger } from '../../notices/logger.js';
import { copyColumn } from '../../values/copy-row.js';
import type { ServerMessage } from '../../wire/messages.js';
import { severityOf, thresholdOf, warningBody } from '../../wire/notice-fields.js';
import type { TargetOutput } from '../output/output.js';
import type { EncodedRound, StepFacts } from '../plan/encoded-plan.js';
import { copyFromClientRefusal } from '../plan/plan.js';
import { floatWarning, formatWarning, hasIsoDates } from '../plan/text-settings.js';
import { CopyRoundWriter } from './copy-round-writer.js';
import type { ResultRouter } from './result-router.js';

/** What the server made of a round. */
export interface RoundReport {
  /** The first failure, or why the connection ended. */
  error: SqlError | undefined;
  /** How many steps were bound, and how many completed. A simple query binds none. */
  bound: number;
  completed: number;
  /** A COMMIT of the caller's or of pgfan's succeeded. */
  committed: boolean;
  changedSettings: boolean;
  /** A statement of the caller's neither counted rows nor controlled a transaction, as with DDL, SET, PREPARE and DO. */
  ranUtility: boolean;
  renamedTypes: boolean;
}

export interface RoundListeners {
  results: ResultRouter;
  notices: NoticeRouter;
  oversizedRow(bodyBytes: number): void;
}

const COMMIT_TAGS = new Set(['COMMIT', 'COMMIT PREPARED', 'PREPARE TRANSACTION']);
const SETTING_TAGS = new Set(['SET', 'RESET', 'DISCARD ALL']);
const TRANSACTION_TAGS = new Set([
  'BEGIN',
  'START TRANSACTION',
  'SAVEPOINT',
  'RELEASE',
  'COMMIT',
  'ROLLBACK',
]);

function hasRowCount(tag: string): boolean {
  const last = tag.charCodeAt(tag.length - 1);
  return last >= 0x30 && last <= 0x39;
}

/** Sends a round and passes its answer on as it arrives. Never rejects. */
export function runRound(
  backend: Backend,
  round: EncodedRound,
  request: readonly Uint8Array[],
  to: RoundListeners,
): Promise<RoundReport> {
  // Such a round's Sync comes late. At the answer to an earlier request, a pooler would give its server away.
  if (round.copies && backend.isRunning) {
    const retry = (): Promise<RoundReport> => runRound(backend, round, request, to);
    return command(backend, '').then(retry, retry);
  }
  return new Promise((resolve) => {
    const writer = round.copies ? new CopyRoundWriter(backend, request, round.copies) : undefined;
    backend.send(writer ? [] : request, new RoundReader(backend, round, to, resolve, writer));
    writer?.start();
  });
}

class RoundReader implements ResponseHandler {
  private readonly report: RoundReport = {
    error: undefined,
    bound: 0,
    completed: 0,
    committed: false,
    changedSettings: false,
    ranUtility: false,
    renamedTypes: false,
  };
  /** What the current statement has announced. */
  private expecting: 'nothing' | 'rows' | 'copyText' | 'copyBinary' | 'copyIn' = 'nothing';
  private answered = false;

  constructor(
    private readonly backend: Backend,
    private readonly round: EncodedRound,
    private readonly to: RoundListeners,
    private readonly finish: (report: RoundReport) => void,
    private readonly writer: CopyRoundWriter | undefined,
  ) {}

  row(bytes: Buffer, start: number, end: number): void {
    if (this.expecting === 'rows') this.to.results.row(bytes, start, end);
    else if (!this.step?.own) throw protocolViolation('a row arrived before its description');
  }

  wantsLargeRow(bodyBytes: number): boolean {
    return this.expecting === 'nothing' || this.to.results.makeRoom(bodyBytes);
  }

  oversizedRow(bodyBytes: number): void {
    if (this.to.results.wantsRows) this.to.oversizedRow(bodyBytes);
    else this.to.results.skipRow();
  }

  notice(bytes: Buffer, start: number, end: number): void {
    this.to.notices.route(bytes, start, end);
  }

  message(message: ServerMessage): void {
    switch (message.name) {
      case 'rowDescription': {
        const shapes = message.fields.map((field) => ({
          name: field.name,
          oid: field.dataTypeID,
          typmod: field.dataTypeModifier,
          size: field.dataTypeSize,
          binary: field.format === 'binary',
        }));
        this.expect('rows');
        if (this.round.mayRoundFloats) this.warn(floatWarning(shapes.map(({ oid }) => oid)));
        return this.to.results.describe(shapes, hasIsoDates(this.backend));
      }
      case 'commandComplete':
        return this.complete(message.text);
      case 'emptyQuery':
        this.answered = true;
        return this.round.scriptLength === undefined ? this.complete('') : undefined;
      case 'error':
        this.writer?.skipToSync();
        return this.fail(message.error);
      case 'parameterStatus':
        return this.warn(formatWarning(message.parameterName, message.parameterValue));
      case 'copyOutResponse': {
        const { name, type, binary } = copyColumn(message.binary);
        this.expect(binary ? 'copyBinary' : 'copyText');
        return this.to.results.describe([{ name, oid: type.oid, binary }], true);
      }
      case 'copyData':
        return this.copyData(message.chunk);
      case 'copyInResponse':
        if (!this.writer) return this.refuseCopyIn();
        this.expect('copyIn');
        return this.writer.sendData();
      case 'bindComplete':
        this.report.bound++;
        return;
      case 'parseComplete':
      case 'closeComplete':
      case 'noData':
      case 'copyDone':
        return;
      default:
        throw protocolViolation(`${message.name} in answer to a query`);
    }
  }

  ready(): void {
    const { report, round } = this;
    const whole = round.scriptLength === undefined ? report.completed === round.steps.length : this.answered;
    if ((!report.error && (!whole || this.expecting !== 'nothing')) || this.writer?.isDone === false) {
      report.error = protocolViolation('it was ready for a new query before it had answered this one');
      this.backend.destroy(report.error);
    }
    this.finish(report);
  }

  lost(reason: SqlError): void {
    const severity = this.report.error?.fields.severity;
    if (severity !== 'FATAL' && severity !== 'PANIC')
      this.report.error = reason.with({ statement: this.step?.index });
    this.finish(this.report);
  }

  private get step(): StepFacts | undefined {
    return this.round.steps.at(this.report.completed);
  }

  private expect(what: typeof this.expecting): void {
    if (this.expecting !== 'nothing') throw protocolViolation('one statement was described twice');
    this.expecting = what;
  }

  private complete(tag: string): void {
    const { report, round, step } = this;
    // The server may split a script differently from pgfan, but no script has more statements than characters.
    if (report.completed >= (round.scriptLength ?? round.steps.length)) {
      throw protocolViolation('it completed more statements than were sent');
    }
    if (step?.control === 'commit' && tag === 'ROLLBACK') {
      this.fail(new SqlError(SqlState.rolledBack, 'the transaction had failed, so COMMIT rolled it back'));
    }
    report.committed ||= COMMIT_TAGS.has(tag);
    report.changedSettings ||= SETTING_TAGS.has(tag);
    report.ranUtility ||= !step?.own && !hasRowCount(tag) && !TRANSACTION_TAGS.has(tag);
    report.renamedTypes ||= tag === 'ALTER TYPE' || tag === 'ALTER DOMAIN';
    report.completed++;
    this.answered = true;
    this.expecting = 'nothing';
    if (!step?.own) this.to.results.complete(tag);
  }

  private fail(error: SqlError): void {
    const { report, round, step } = this;
    // Postgres gives an error in COPY data no position, so it gets that of its statement.
    const { position = this.expecting === 'copyIn' ? 1 : undefined, severity } = error.fields;
    if (report.error && severity !== 'FATAL' && severity !== 'PANIC') return;
    // A statement cut from a script is located in the script, as if that had been sent whole.
    const offset = round.scriptLength === undefined ? (step?.offset ?? 0) : 0;
    // A deferred constraint fails after its statement has completed.
    const statement = (step ?? (round.steps.length === 1 ? round.steps.at(0) : undefined))?.index;
    report.error = error.with({
      statement,
      position: position === undefined ? undefined : position + offset,
    });
  }

  private warn(message: string | undefined): void {
    if (message === undefined) return;
    const body = warningBody(message);
    this.notice(body, 0, body.length);
  }

  private copyData(chunk: Buffer): void {
    if (this.expecting !== 'copyText' && this.expecting !== 'copyBinary')
      throw protocolViolation('COPY data outside a COPY');
    this.to.results.copyData(chunk, this.expecting === 'copyBinary');
  }

  /** The plan refuses a COPY FROM STDIN without data before it is sent. This is for one that the scanner did not see. */
  private refuseCopyIn(): void {
    const refusal = copyFromClientRefusal();
    this.fail(refusal);
    this.backend.write(serialize.copyFail(refusal.message));
    // The server ignored the round's Sync while it waited for data.
    if (this.round.scriptLength === undefined) this.backend.write(serialize.sync());
  }
}

/** Gives each notice of one target to the log, which filters for itself, and to the caller. Neither can make it wait. */
export class NoticeRouter {
  private readonly clientThreshold: number;
  private logger: NoticeLogger | undefined;

  constructor(
    private readonly settings: NoticeSettings,
    private readonly openLogger: () => NoticeLogger,
    private readonly output: TargetOutput,
  ) {
    this.clientThreshold = thresholdOf(settings.client);
  }

  route(bytes: Buffer, start: number, end: number): void {
    const severity = severityOf(bytes, start, end);
    (this.logger ??= this.openLogger()).push(bytes, start, end, severity);
    if (severity >= this.clientThreshold)
      this.output.notice(bytes, start, end, severity, this.settings.verbosity);
  }
}
