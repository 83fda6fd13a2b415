// A load: a file that arrives once, and a fan-out that copies it into a table of every target.
import type { LoadOptions } from '../../api/load.js';
import { command } from '../../connection/command.js';
import { Refusal } from '../../errors.js';
import type { HttpApi } from '../api.js';
import type { Caller } from '../caller.js';
import type { Submission } from '../dispatcher.js';
import { Once } from '../once/once.js';
import { formWaves } from '../phases/form-waves.js';
import { selectTargets } from '../plan/target-plan.js';
import type { QueryRequest } from '../request.js';
import type { Procedure } from '../run/procedure.js';
import { RESTORE_SETTINGS, SAVE_SETTINGS } from '../targets/saved-settings.js';
import { encodingNamed } from './csv/decoder.js';
import { separatorNamed } from './csv/layout.js';
import { Mapper } from './mapping.js';
import { findTable } from './table.js';
import { TargetLoad } from './target-load.js';
import type { Upload } from './upload.js';

/** Throws a Refusal for a load that no file could make run, so that none is uploaded in vain. */
export function checkLoad(
  gateway: HttpApi,
  caller: Caller,
  request: QueryRequest,
  options: LoadOptions,
): void {
  if (caller.access === 'read') throw new Refusal('forbidden', 'a load writes, and this token may only read');
  if (options.replace && options.onConflict)
    throw new Refusal('invalid_request', 'onConflict: it merges with the rows that replace would delete');
  if (request.atomic) gateway.transactions.check(request);
  if (options.separator !== undefined) separatorNamed(options.separator);
  if (options.encoding !== undefined) encodingNamed(options.encoding);
  const index = gateway.targetsOf(caller);
  const targets = selectTargets(request, index);
  if (request.waves) formWaves(request.waves, targets, index, false);
}

/** The fan-out that loads `upload`, which must stay open until that is done. */
export function loadSubmission(
  caller: Caller,
  request: QueryRequest,
  options: LoadOptions,
  upload: Upload,
): Submission {
  const { table, replace, onConflict } = options;
  // The SQL is only shown, in the activity.
  const shown = { ...request, sql: `COPY ${table} FROM STDIN`, load: { table, replace, onConflict } };
  return { caller, request: shown, procedure: loadProcedure(request, options, upload) };
}

function loadProcedure(request: QueryRequest, options: LoadOptions, upload: Upload): Procedure {
  const mapper = new Mapper(upload.summary, options);
  const { replace = false, onConflict, dateOrder = 'mdy' } = options;
  // A replace must see the rows of those it has waited for. Without `dateOrder`, no date that depends on it is sent.
  const begin = (first: string): string =>
    `BEGIN ISOLATION LEVEL READ COMMITTED; ${first}; SET LOCAL DateStyle = 'ISO, ${dateOrder}'`;

  return async (context) => {
    const { backend, target, facts, queryId } = context;
    const once = request.once === undefined ? undefined : new Once(backend, target, request, queryId);
    facts.writes = true;
    if (!target.behindPooler) await context.applySettings();
    await once?.prepare({ mayReplace: false, createsIn: new Set() });
    const restoresSettings = target.behindPooler && target.schema !== undefined;
    await command(backend, `${begin(restoresSettings ? SAVE_SETTINGS : '')}; ${context.limitLockWaits}`);
    if (target.behindPooler) await context.applySettings();
    if (once) context.markSent();
    facts.alreadyApplied = once !== undefined && !(await once.claimOrRollBack());
    if (facts.alreadyApplied) return;

    const table = await findTable(backend, options.table, target.schema, replace || onConflict !== undefined);
    // A dry run stages as the real one would, so that it meets the same errors.
    const load = new TargetLoad(context, upload, table, mapper.map(table), options, request.atomic === true);
    const rowCount = await load.write();
    await load.checkConstraints();
    context.output.complete({ command: 'COPY', rowCount, truncated: false });
    if (request.dryRun) return void (await command(backend, 'ROLLBACK'));
    await once?.record();
    await load.advanceSequences();
    if (restoresSettings) await command(backend, RESTORE_SETTINGS);
    await context.commit();
  };
}
