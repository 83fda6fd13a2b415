import type { X509Certificate } from 'node:crypto';
import { connect as connectSocket, isIP, type Socket } from 'node:net';
import { connect as connectTls, TLSSocket } from 'node:tls';
import { serialize } from 'pg-protocol';
import type { Conninfo } from '../conninfo/conninfo.js';
import { messageOf, protocolViolation, SqlError, SqlState } from '../errors.js';
import type { Address } from './addresses.js';
import { Attempt, whileOpen } from './attempt.js';
import { certificateMatches } from './certificate.js';
import { loadTlsContext } from './secure-context.js';
import type { Reader, Transport } from './transport.js';

/** Every plain socket of this thread reads into it, so a read allocates nothing. */
const sharedBuffer = Buffer.allocUnsafeSlow(64 * 1024);

const ALPN_PROTOCOL = 'postgresql';
const TlsAnswer = { yes: 0x53, no: 0x4e, error: 0x45 } as const;

/** Where a transport leads, which is all that opening a second one takes. */
export interface Route extends Pick<Conninfo, 'tls' | 'keepaliveIdleMs'> {
  address: Address;
  /** The name that the certificate must have. */
  serverName: string;
}

export class SocketTransport implements Transport {
  socket: Socket;
  /** The server's, once TLS is up. */
  certificate: X509Certificate | undefined;

  // Bytes that slip in around the TLS negotiation must never be taken for the server's answer.
  private readonly refuseInput: Reader = () => {
    this.socket.destroy(protocolViolation('it sent data out of turn'));
  };
  private reader = this.refuseInput;

  private constructor(readonly route: Route) {
    const callback = (length: number): boolean => {
      this.reader(sharedBuffer, length);
      return true;
    };
    this.socket = connectSocket({
      ...route.address,
      noDelay: true,
      keepAlive: route.keepaliveIdleMs !== undefined,
      keepAliveInitialDelay: route.keepaliveIdleMs,
      onread: { buffer: sharedBuffer, callback },
    });
  }

  /** `patienceMs` gives up before the attempt's deadline, to leave time for another address. */
  static open(route: Route, attempt: Attempt, patienceMs?: number): Promise<SocketTransport> {
    return attempt.step('connecting', async () => {
      const transport = new SocketTransport(route);
      const { socket } = transport;
      attempt.own(socket);
      const giveUp = (): void => void socket.destroy(new Error('no answer'));
      const timer = patienceMs === undefined ? undefined : setTimeout(giveUp, patienceMs);
      await whileOpen<void>(socket, (done) => socket.once('connect', done)).finally(() =>
        clearTimeout(timer),
      );
      return transport;
    });
  }

  get encrypted(): boolean {
    return this.socket instanceof TLSSocket;
  }

  read(reader: Reader): void {
    this.reader = reader;
  }

  /** Asks whether the server speaks TLS. After a no, the socket can go on unencrypted. */
  async offerTls(attempt: Attempt): Promise<boolean> {
    if (this.route.tls.direct) return true;
    const { answer, length } = await attempt.step('asking for TLS', () =>
      whileOpen<{ answer: number | undefined; length: number }>(this.socket, (done) => {
        this.reader = (bytes, length) => {
          this.reader = this.refuseInput;
          done({ answer: bytes[0], length });
        };
        this.socket.write(serialize.requestSsl());
      }),
    );
    // The error's text is left out, since nothing shows yet that it comes from the real server.
    if (answer === TlsAnswer.error) throw new Error('the server answered the request for TLS with an error');
    if (length === 1 && (answer === TlsAnswer.yes || answer === TlsAnswer.no))
      return answer === TlsAnswer.yes;
    throw protocolViolation('its answer to the request for TLS is not one byte, S or N');
  }

  async startTls(attempt: Attempt): Promise<void> {
    const { tls, serverName } = this.route;
    const context = await attempt.step('reading the TLS files', () => loadTlsContext(tls));
    const secure = await attempt.step('in the TLS handshake', () => {
      if (this.socket.destroyed) throw this.socket.errored ?? new Error('the server closed the connection');
      const socket = connectTls({
        socket: this.socket,
        secureContext: context.secureContext,
        servername: tls.sendServerName && !isIP(serverName) ? serverName : undefined,
        ALPNProtocols: [ALPN_PROTOCOL],
        rejectUnauthorized: context.hasRoots,
        // The name is checked below, by libpq's rules, which differ from Node's.
        checkServerIdentity: () => undefined,
      });
      attempt.own(socket);
      return whileOpen<TLSSocket>(socket, (done) => socket.once('secureConnect', () => done(socket))).catch(
        (error: Error & { reason?: string }) => {
          throw new Error(`the TLS handshake failed: ${error.reason ?? error.message}`);
        },
      );
    });
    this.socket = secure;
    this.certificate = secure.getPeerX509Certificate();
    // Node ignores `onread` for TLS over an existing socket.
    secure.on('data', (bytes: Buffer) => this.reader(bytes, bytes.length));

    if (tls.direct && secure.alpnProtocol !== ALPN_PROTOCOL) {
      throw new Error('the server took a direct TLS connection without agreeing to speak Postgres (ALPN)');
    }
    if (
      tls.mode === 'verify-full' &&
      !(this.certificate && certificateMatches(this.certificate, serverName))
    ) {
      const names = this.certificate?.subjectAltName ?? this.certificate?.subject;
      throw new Error(`the server's certificate is for ${JSON.stringify(names)}, not for "${serverName}"`);
    }
  }

  async sendAside(request: Buffer, timeoutMs: number): Promise<void> {
    const attempt = new Attempt(timeoutMs);
    try {
      const aside = await SocketTransport.open(this.route, attempt);
      if (this.encrypted) {
        if (!(await aside.offerTls(attempt))) throw new Error('the server no longer supports TLS');
        await aside.startTls(attempt);
      }
      // No half-close after the request: PgBouncer drops a cancel whose sender seems to have left.
      await attempt.step('waiting for the server to take it', () =>
        whileOpen<void>(aside.socket, (done) => aside.socket.once('end', done).write(request)),
      );
    } catch (error) {
      throw new SqlError(SqlState.couldNotConnect, `could not send the cancel request: ${messageOf(error)}`);
    } finally {
      attempt.dropSockets();
      attempt.finish();
    }
  }
}
