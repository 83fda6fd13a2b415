import { performance } from 'node:perf_hooks';
import type { TransactionStatus } from '../wire/messages.js';
import type { ClientSocket } from './client-socket.js';

/** `waiting` is for a backend, and `inTransaction` is between the queries of a transaction. */
export type ClientPhase = 'idle' | 'waiting' | 'running' | 'inTransaction';

export interface Counters {
  /** How often a backend was leased. */
  leases: number;
  transactions: number;
  queries: number;
  receivedBytes: number;
  sentBytes: number;
  transactionMs: number;
  queryMs: number;
  waitMs: number;
}

/** Counts one client's work since its login. It reads the clock only when the phase changes, and the socket counts the bytes. */
export class ClientMeter {
  phase: ClientPhase = 'idle';
  /** These three are by `performance.now`. */
  readonly loggedInAt = performance.now();
  phaseSince = this.loggedInAt;
  requestedAt = this.loggedInAt;
  leases = 0;

  private transactions = 0;
  private queries = 0;
  private waitMs = 0;
  private queryMs = 0;
  private inTransactionMs = 0;
  private readonly readAtLogin: number;
  private readonly writtenAtLogin: number;

  constructor(private readonly client: ClientSocket) {
    this.readAtLogin = client.socket.bytesRead;
    this.writtenAtLogin = client.bytesWritten;
  }

  get counters(): Counters {
    const { leases, transactions, queries, queryMs, waitMs } = this;
    const { socket, bytesWritten } = this.client;
    return {
      leases,
      transactions,
      queries,
      receivedBytes: socket.bytesRead - this.readAtLogin,
      sentBytes: bytesWritten - this.writtenAtLogin,
      transactionMs: queryMs + this.inTransactionMs,
      queryMs,
      waitMs,
    };
  }

  enter(phase: ClientPhase): void {
    const ended = this.phase;
    if (phase === ended) return;
    const now = performance.now();
    const ms = now - this.phaseSince;
    if (ended === 'running') this.queryMs += ms;
    else if (ended === 'waiting') this.waitMs += ms;
    else this.requestedAt = now;
    if (ended === 'inTransaction') this.inTransactionMs += ms;
    this.phase = phase;
    this.phaseSince = now;
  }

  /** Call it for each ReadyForQuery that ends a query or a batch of the client's. */
  countQuery(status: TransactionStatus): void {
    this.queries++;
    if (status === 'I') this.transactions++;
  }
}
