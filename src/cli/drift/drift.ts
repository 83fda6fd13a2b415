// `pgfan drift`: compares the targets' schemas, from its flags to its exit status.
import { createHash } from 'node:crypto';
import {
  CatalogReader,
  type SurveyedTarget,
  type SurveyWatcher,
} from '../../analysis/drift/catalog-reader.js';
import { driftGroups, type DriftGroup } from '../../analysis/drift/groups.js';
import { quoted } from '../../analysis/drift/snapshot.js';
import type { Client, TargetOutcome } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { Exit, isClientError } from '../exit-status.js';
import { gatewayInProcess, runsInProcess, serviceClient } from '../open-client.js';
import { errorLines } from '../query/error-lines.js';
import { FanOutTracker } from '../query/fan-out-tracker.js';
import { Stragglers } from '../query/stragglers.js';
import { onInterrupts, type StopSignal } from '../stop-signals.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import type { TerminalStyle } from '../terminal/style.js';
import { Terminal } from '../terminal/terminal.js';
import { count, nameList, paragraph } from '../terminal/text.js';
import type { DriftFlags } from './flags.js';

const MAX_NAMES = 20;

export async function drift(flags: DriftFlags): Promise<number> {
  const gateway = runsInProcess(flags) ? await gatewayInProcess(flags) : undefined;
  const terminal = new Terminal();
  const hangUp = new AbortController();
  let stoppedBy: StopSignal | undefined;
  const restoreSignals = onInterrupts(
    (signal) => {
      stoppedBy = signal;
      terminal.stopWaitingForReaders();
      hangUp.abort();
    },
    () => process.exit(Exit[stoppedBy!]),
  );
  const client = gateway ?? serviceClient(flags);
  const reader = new CatalogReader(client, flags, hangUp.signal, () => showProgress(client, terminal));
  try {
    return await compare(reader, flags, terminal);
  } catch (error) {
    if (stoppedBy) return Exit[stoppedBy];
    if (!isClientError(error)) throw error;
    if (reader.targets.length > 0) {
      terminal.printErr(
        paragraph(`pgfan: the comparison is incomplete: ${error.detail}`, terminal.errStyle.width),
      );
      return Exit.failed;
    }
    if (error.code === 'unreachable' && flags.url === undefined && !process.env.PGFAN_URL)
      throw new SetupError(`${error.detail} Without a service, give --config FILE or --db NAME=DSN.`);
    throw error;
  } finally {
    restoreSignals();
    await gateway?.close({ drainMs: 0 });
  }
}

async function compare(reader: CatalogReader, flags: DriftFlags, terminal: Terminal): Promise<number> {
  const targets = await reader.survey();
  if (reader.failures.size === 0) refuseUnknownSchemas(flags.schema ?? [], targets);

  const isJson = flags.format === 'json';
  const groups: string[][] = [];
  if (isJson) terminal.write('{"groups":[');
  for await (const group of driftGroups(reader, targets, sha256)) {
    groups.push(group.targets);
    if (isJson) terminal.write((groups.length > 1 ? ',' : '') + safeJson(JSON.stringify(group)));
    else await terminal.print(groupLines(group, groups.length, terminal.outStyle));
    await terminal.drained();
    if (terminal.pipeClosed) return Exit.SIGPIPE;
  }
  const failures = reader.targets.flatMap((target) => reader.failures.get(target) ?? []).map(withoutPosition);
  if (isJson) {
    const failed = failures.map(({ target, status, error }) => ({ target, status, error }));
    terminal.write(`],"failed":${safeJson(JSON.stringify(failed))}}\n`);
  }
  await terminal.flushed();

  const { errStyle, lostOutput } = terminal;
  const verdicts = [...(lostOutput ? [lostOutput] : []), ...verdictsOf(groups, failures, targets)];
  const isClean = groups.length <= 1 && failures.length === 0 && !lostOutput;
  terminal.printErr([
    ...(terminal.outIsScreen ? [''] : []),
    ...errorLines(failures, undefined, errStyle),
    ...verdicts
      .flatMap((text) => paragraph(text, errStyle.width))
      .map(isClean ? errStyle.green : errStyle.bold),
  ]);
  if (failures.length > 0 || lostOutput) return Exit.failed;
  return isClean ? Exit.ok : Exit.drift;
}

function showProgress(client: Client, terminal: Terminal): SurveyWatcher {
  const tracker = new FanOutTracker();
  const stragglers = new Stragglers(client, tracker);
  terminal.showProgress(
    () => tracker.counts,
    (style) => stragglers.lines(style),
  );
  return {
    accept: (event) => tracker.accept(event),
    close(): void {
      terminal.hideProgress();
      stragglers.close();
    },
  };
}

function sha256(texts: Iterable<string>): string {
  const hash = createHash('sha256');
  for (const text of texts) hash.update(text);
  return hash.digest('base64');
}

/** A misspelt schema is missing everywhere, which would pass for no drift. */
function refuseUnknownSchemas(schemas: string[], targets: SurveyedTarget[]): void {
  const databases = targets.filter(({ isTenant }) => !isTenant);
  const unknown = schemas.find((schema) => !databases.some(({ found }) => found.includes(schema)));
  if (unknown === undefined) return;
  throw new SetupError(
    databases.length === 0
      ? '--schema narrows databases, but these targets are schemas; choose among them with -t'
      : `no target has the schema ${quoted(unknown)}`,
  );
}

/** A position in pgfan's own SQL means nothing to the user. */
function withoutPosition(outcome: TargetOutcome): TargetOutcome {
  if (outcome.status === 'ok') return outcome;
  return { ...outcome, error: { ...outcome.error, position: undefined, statement: undefined } };
}

function* groupLines(
  { targets, differences }: DriftGroup,
  number: number,
  style: TerminalStyle,
): Generator<string> {
  if (number > 1) yield '';
  const names = nameList(targets, number === 1 ? MAX_NAMES : Infinity);
  yield* paragraph(`Group ${number}, ${count(targets.length, 'target')}: ${names}`, style.width).map(
    style.bold,
  );
  for (const difference of differences) yield* paragraph(safeLine(difference), style.width, '  ');
}

function verdictsOf(groups: string[][], failures: TargetOutcome[], targets: SurveyedTarget[]): string[] {
  const drifted = groups.slice(1).flat();
  const compared = count(groups.flat().length, 'target');
  const verdicts: string[] = [];
  if (drifted.length > 0)
    verdicts.push(`Drift: ${groups.length} groups. Not like the largest: ${nameList(drifted, MAX_NAMES)}`);
  if (failures.length > 0) verdicts.push(`Not compared: ${nameList(failures.map(({ target }) => target))}`);
  if (verdicts.length > 0) return verdicts;
  if (targets.length === 1) return ['Only 1 target is selected, so there is nothing to compare it with.'];
  const byOwnSchema = targets.every(({ isTenant }) => isTenant);
  return [`No drift among ${compared}${byOwnSchema ? ', each compared by its own schema' : ''}.`];
}
