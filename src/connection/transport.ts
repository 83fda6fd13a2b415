import type { X509Certificate } from 'node:crypto';
import { connect as connectSocket, isIP, type Socket } from 'node:net';
import { connect as connectTls, TLSSocket } from 'node:tls';
import { serialize } from 'pg-protocol';
import type { Conninfo } from '../conninfo/conninfo.js';
import { messageOf, protocolViolation, SqlError, SqlState } from '../errors.js';
import type { ServerAddress } from './addresses.js';
import { ConnectAttempt, whileOpen } from './attempt.js';
import { certificateMatches } from './certificate.js';
import { loadTlsContext } from './secure-context.js';

/** Gets `bytes[0..length)`, which the next read of any socket overwrites. */
export type ReadCallback = (bytes: Buffer, length: number) => void;

/** The read buffer of all unencrypted sockets in this thread, so that a read allocates nothing. */
const sharedBuffer = Buffer.allocUnsafeSlow(64 * 1024);

const ALPN_PROTOCOL = 'postgresql';
const TlsAnswer = { yes: 0x53, no: 0x4e, error: 0x45 } as const;

/** Everything needed to open another socket to the same server. */
export interface SocketOptions extends Pick<Conninfo, 'tls' | 'keepaliveIdleMs'> {
  address: ServerAddress;
  /** The name that the certificate must have. */
  serverName: string;
}

/** A socket to a server, with its TLS negotiation. */
export class Transport {
  socket: Socket;
  /** The server's certificate, once TLS is established. */
  certificate: X509Certificate | undefined;

  // Bytes that arrive around the TLS negotiation are unauthenticated, and must never pass for the server's answer.
  private readonly refuseInput: ReadCallback = () => {
    this.socket.destroy(protocolViolation('it sent data out of turn'));
  };
  private reader = this.refuseInput;

  private constructor(readonly socketOptions: SocketOptions) {
    const callback = (length: number): boolean => {
      this.reader(sharedBuffer, length);
      return true;
    };
    this.socket = connectSocket({
      ...socketOptions.address,
      noDelay: true,
      keepAlive: socketOptions.keepaliveIdleMs !== undefined,
      keepAliveInitialDelay: socketOptions.keepaliveIdleMs,
      onread: { buffer: sharedBuffer, callback },
    });
  }

  /** `timeoutMs` gives up before the attempt's deadline, to leave time for another address. */
  static open(socketOptions: SocketOptions, attempt: ConnectAttempt, timeoutMs?: number): Promise<Transport> {
    return attempt.step('connecting', async () => {
      const transport = new Transport(socketOptions);
      const { socket } = transport;
      attempt.addSocket(socket);
      const giveUp = (): void => void socket.destroy(new Error('no answer'));
      const timer = timeoutMs === undefined ? undefined : setTimeout(giveUp, timeoutMs);
      await whileOpen<void>(socket, (done) => socket.once('connect', done)).finally(() =>
        clearTimeout(timer),
      );
      return transport;
    });
  }

  get encrypted(): boolean {
    return this.socket instanceof TLSSocket;
  }

  /** Sends all further input to `reader`. */
  read(reader: ReadCallback): void {
    this.reader = reader;
  }

  /**
   * Sends an SSLRequest and returns whether the server accepts. After a refusal, the socket can go on
   * unencrypted.
   */
  async requestTls(attempt: ConnectAttempt): Promise<boolean> {
    if (this.socketOptions.tls.direct) return true;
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

  async startTls(attempt: ConnectAttempt): Promise<void> {
    const { tls, serverName } = this.socketOptions;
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
      attempt.addSocket(socket);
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

  /** Sends a CancelRequest to the same address on a new socket. Resolves once the server has closed that socket. */
  async sendCancelRequest(request: Buffer, timeoutMs: number): Promise<void> {
    const attempt = new ConnectAttempt(timeoutMs);
    try {
      const cancelTransport = await Transport.open(this.socketOptions, attempt);
      if (this.encrypted) {
        if (!(await cancelTransport.requestTls(attempt)))
          throw new Error('the server no longer supports TLS');
        await cancelTransport.startTls(attempt);
      }
      // The socket is not half-closed after the request, since PgBouncer drops a cancel whose sender seems to have
      // left.
      await attempt.step('waiting for the server to take it', () =>
        whileOpen<void>(cancelTransport.socket, (done) =>
          cancelTransport.socket.once('end', done).write(request),
        ),
      );
    } catch (error) {
      throw new SqlError(SqlState.couldNotConnect, `could not send the cancel request: ${messageOf(error)}`);
    } finally {
      attempt.destroySockets();
      attempt.finish();
    }
  }
}
