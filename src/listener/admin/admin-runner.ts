import type { WireConfig } from '../../config/types.js';
import { messageOf, Refusal, SqlError, SqlState, toSqlError } from '../../errors.js';
import type { Caller } from '../../gateway/caller.js';
import { roundMs } from '../../gateway/outcome.js';
import { forEachInSlices } from '../../gateway/targets/slices.js';
import type { ClientContext } from '../client-context.js';
import { warningFrame } from '../notice-frame.js';
import { CONFIG_FILE_ERROR, OBJECT_IN_USE, UNKNOWN_DATABASE } from '../sql-states.js';
import type { AdminCommand } from './commands.js';
import { AdminScope } from './scope.js';
import type { AdminService } from './service.js';
import type { Value } from './tables.js';

const SQLSTATE_BY_REFUSAL: Record<string, string> = {
  unknown_target: UNKNOWN_DATABASE,
  forbidden: SqlState.insufficientPrivilege,
  connection_busy: OBJECT_IN_USE,
  connection_paused: SqlState.notStarted,
};

/** Runs one admin's commands, one at a time, and audits each. */
export class AdminRunner {
  private pausing: AbortController | undefined;

  constructor(
    private readonly context: ClientContext,
    private readonly service: AdminService,
    private readonly config: () => WireConfig,
  ) {}

  /** Gives the rows of a SHOW. Rejects with a SqlError. */
  async run(command: AdminCommand): Promise<Iterable<Value[]>> {
    const startedAt = performance.now();
    const audit = (failure?: SqlError): void =>
      this.audit(failure, {
        command: command.kind === 'SHOW' ? `SHOW ${command.subject}` : command.kind,
        name: 'name' in command ? command.name : undefined,
        durationMs: roundMs(performance.now() - startedAt),
      });
    try {
      const rows = await this.dispatch(command, this.context.identity.admin);
      audit();
      return rows ?? [];
    } catch (error) {
      const failure =
        error instanceof Refusal
          ? new SqlError(SQLSTATE_BY_REFUSAL[error.code] ?? SqlState.internal, error.message)
          : toSqlError(error);
      audit(failure);
      throw failure;
    }
  }

  /** Text that is no command is left out of the line, since it may be SQL with a secret. */
  audit(
    failure: SqlError | undefined,
    fields?: { command: string; name?: string; durationMs: number },
  ): void {
    const { gateway, identity, client } = this.context;
    gateway.log.info(
      {
        audit: 'command',
        caller: identity.name,
        address: client.socket.remoteAddress,
        ...fields,
        status: failure ? 'error' : 'ok',
        code: failure?.code,
      },
      `admin command ${failure ? 'failed' : 'finished'}`,
    );
  }

  /** Ends the wait of a PAUSE. The other commands wait for no one. */
  cancel(): void {
    this.pausing?.abort();
  }

  private async dispatch(command: AdminCommand, admin: Caller): Promise<Iterable<Value[]> | void> {
    const { service } = this;
    if (command.kind === 'SHOW') {
      const { table } = command;
      return table.rows(table.needsReports ? await service.reports(admin) : [], this.config());
    }
    const scope = new AdminScope(this.context.gateway, admin);
    if (command.kind === 'RELOAD') return this.reload(scope);
    const names = scope.namesFor(command.name);
    if (command.kind === 'PAUSE') return this.pause(admin, names);
    const action = command.kind === 'RESUME' ? 'resume' : 'reconnect';
    return onEach(names, (name) => service[action](admin, name));
  }

  private async pause(admin: Caller, names: string[]): Promise<void> {
    const { signal } = (this.pausing = new AbortController());
    try {
      await onEach(names, (name) => this.service.pause(admin, name, signal));
    } catch (error) {
      if (!signal.aborted) throw error;
      throw new SqlError(SqlState.queryCanceled, 'the wait for running work was canceled', {
        hint: 'The pause stays until RESUME.',
      });
    } finally {
      this.pausing = undefined;
    }
  }

  private async reload(scope: AdminScope): Promise<void> {
    const { reload } = this.service;
    if (!scope.isWholeFleet)
      throw new SqlError(
        SqlState.insufficientPrivilege,
        'RELOAD concerns every target, and this admin is limited to some',
      );
    if (!reload) throw new SqlError(SqlState.notSupported, 'this service has no settings file to read again');
    const unapplied = await reload().catch((error: unknown) => {
      throw new SqlError(CONFIG_FILE_ERROR, `the settings were not reloaded: ${messageOf(error)}`, {
        hint: 'The old settings stay in force.',
      });
    });
    if (unapplied.length > 0)
      this.context.client.write(
        warningFrame(`these settings have changed, but need a restart: ${unapplied.join(', ')}`),
      );
  }
}

/** Starts on every name without waiting for the others. A failure stops none of them, and the first is thrown at the end. */
async function onEach(names: string[], act: (name: string) => unknown): Promise<void> {
  const failures: unknown[] = [];
  const attempt = async (name: string): Promise<void> => {
    try {
      await act(name);
    } catch (error) {
      failures.push(error);
    }
  };
  const attempts: Promise<void>[] = [];
  await forEachInSlices(names, (name) => attempts.push(attempt(name)));
  await Promise.all(attempts);
  if (failures.length > 0) throw failures[0];
}
