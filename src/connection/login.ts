import { serialize } from 'pg-protocol';
import type { Conninfo } from '../conninfo/conninfo.js';
import { protocolViolation, SqlError, SqlState, toSqlError } from '../errors.js';
import type { Authenticator } from './authenticator.js';
import type { Backend } from './backend.js';

/** No honest message of a login is longer, so a stranger cannot make pgfan allocate more. */
export const LOGIN_MESSAGE_BYTES = 64 * 1024;

/** Postgres hangs up on a longer one without a word. */
const MAX_STARTUP_BYTES = 10_000;

/** The server's own no to a login. */
export class LoginRefused extends Error {
  constructor(
    readonly error: SqlError,
    readonly afterAuthentication: boolean,
  ) {
    super(error.message);
  }
}

export function startupPacket(conninfo: Conninfo, extra: Record<string, string> = {}): Buffer {
  const options = [conninfo.options, extra.options].filter(Boolean).join(' ');
  const parameters = {
    application_name: conninfo.applicationName ?? 'pgfan',
    ...(conninfo.timeZone && { TimeZone: conninfo.timeZone }),
    ...extra,
    ...(options && { options }),
    user: conninfo.user,
    database: conninfo.database,
  };
  // A NUL would end one parameter and start another of the sender's choice.
  for (const [name, value] of Object.entries(parameters)) {
    if (name === '' || (name + value).includes('\0')) {
      const problem = `the startup parameter ${JSON.stringify(name)} has no name or contains a NUL character`;
      throw new SqlError(SqlState.couldNotConnect, `could not connect: ${problem}`);
    }
  }
  const packet = serialize.startup(parameters);
  if (packet.length <= MAX_STARTUP_BYTES) return packet;
  const problem = `the startup parameters take ${packet.length} bytes, and Postgres allows ${MAX_STARTUP_BYTES}`;
  throw new SqlError(SqlState.couldNotConnect, `could not connect: ${problem}`);
}

/** Resolves at the first ReadyForQuery. After a rejection, the caller must drop the socket. */
export function logIn(backend: Backend, startup: Buffer, authenticator: Authenticator): Promise<void> {
  return new Promise((resolve, reject) => {
    // Destroying the backend keeps the rest of this read from reaching a login that has failed.
    const fail = (error: Error): void => {
      reject(error);
      backend.destroy(toSqlError(error));
    };
    const refuseRow = (): void => fail(protocolViolation('it sent a row during the login'));

    backend.send(startup, {
      row: refuseRow,
      oversizedRow: refuseRow,
      message(message) {
        if (message.name === 'error') return fail(new LoginRefused(message.error, authenticator.accepted));
        if (message.name === 'parameterStatus' && authenticator.accepted) return;
        try {
          authenticator.receive(message)?.then((reply) => backend.write(reply), fail);
        } catch (error) {
          fail(error as Error);
        }
      },
      ready() {
        if (authenticator.accepted) resolve();
        else fail(protocolViolation('it was ready for queries before authentication had ended'));
      },
      lost(reason) {
        const oversized = reason.code === SqlState.overLimit;
        reject(oversized ? protocolViolation('it sent an oversized message during the login') : reason);
      },
    });
  });
}
