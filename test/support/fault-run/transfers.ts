// A workload of atomic transfers between accounts on several targets, and the audit of the bank that it leaves.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { settle } from '../settle.js';
import { expectStatus } from '../soak/action.js';
import { Random } from '../soak/random.js';
import { TARGETS, type Deployment } from './deployment.js';
import type { Workload } from './fault-run.js';
import { TRANSFER_CALLS } from './transfer-calls.js';
import { checkTransfer, type LedgerRow, type Transfer } from './transfer-checks.js';

/** With these, a server that crashes loses whatever pgfan has not made it flush. */
export const BANK_SERVER_SETTINGS = {
  max_prepared_transactions: '200',
  synchronous_commit: 'off',
  wal_writer_delay: '10s',
};

const ACCOUNTS = 200;
const OPENING_BALANCE = 1_000_000;
const TOTAL = TARGETS.length * ACCOUNTS * OPENING_BALANCE;
const MAX_TRIES = 3;

/** Transfers deadlock across servers now and then, and the default would hold them for most of a short run. */
const LOCK_TIMEOUT_MS = 1000;

/** The ledger has no unique key, so that a transfer which is applied twice shows. */
const SCHEMA = `
  create table accounts (id int primary key, balance int8 check (balance >= 0));
  insert into accounts select generate_series(1, ${ACCOUNTS}), ${OPENING_BALANCE};
  create table ledger (id serial, transfer int);
  create index on ledger (transfer)`;

/** This lets faults meet a decision that is under way, which otherwise takes too small a part of a transfer. */
const SLOW_DECISIONS = `
  create function slow_decision() returns trigger language plpgsql as $$ begin
    perform pg_sleep(0.05);
    return null;
  end $$;
  create trigger slow_decision after update on pgfan.transactions for each row
    when (old.outcome is null and new.outcome = 'committed') execute function slow_decision()`;

const ENTRY = `with moved as (update accounts set balance = balance + $1 where id = $2 returning id)
  insert into ledger (transfer) select $3 from moved, pg_sleep($4) returning id`;

const GAUGES = ['pgfan_prepared_transactions', 'pgfan_prepared_transactions_oldest_seconds'];

type Form = keyof typeof TRANSFER_CALLS;
const COMMON_FORMS: Form[] = ['query', 'stream', 'job'];

export class Transfers implements Workload {
  readonly callers = 16;
  readonly transfers: Transfer[] = [];
  private readonly label = randomUUID();
  private sent = 0;

  static async create(deployment: Deployment) {
    await Promise.all(TARGETS.map((target) => deployment.queryTarget(target, SCHEMA)));
    await deployment.journal.query(SLOW_DECISIONS);
    return new Transfers(deployment);
  }

  private constructor(private readonly deployment: Deployment) {}

  /** The first target pays the others. A transfer with a `once` key is repeated until it is heard to commit. */
  async turn(random: Random) {
    const { deployment, label } = this;
    const targets = random.shuffled(TARGETS).slice(0, random.between(2, 4));
    const overdraws = random.oneIn(20);
    const credit = overdraws ? TOTAL : random.between(1, 100);
    const once = random.oneIn(4) ? randomUUID() : undefined;
    for (let tries = once ? MAX_TRIES : 1; tries > 0; tries--) {
      const number = ++this.sent;
      const form = random.pick(random.oneIn(4) ? (Object.keys(TRANSFER_CALLS) as Form[]) : COMMON_FORMS);
      const entries = targets.map((target, place) => {
        const amount = place === 0 ? -credit * (targets.length - 1) : credit;
        const params = [amount, random.between(1, ACCOUNTS), number, random.between(0, 20) / 1000];
        return [target, { params }];
      });
      const body = {
        atomic: true,
        sql: ENTRY,
        perTarget: Object.fromEntries(entries),
        once,
        concurrency: random.pick([1, undefined, undefined]),
        settings: { lock_timeout: LOCK_TIMEOUT_MS },
      };
      const answer = await TRANSFER_CALLS[form]({ deployment, random, body, key: `${label} ${number}` });
      const transfer: Transfer = { number, form, targets, once, overdraws, answer, lookups: [] };
      this.transfers.push(transfer);

      const outcome = answer.atomic?.outcome;
      if (outcome === 'committed') return once ? undefined : this.readBack(transfer, random);
      if (answer.id === undefined || outcome === 'rolledBack') continue;
      // A transaction that the journal lacks now may only be about to begin.
      const early = await this.lookUp(answer.id, random);
      if (early === 'committed' || early === 'rolledBack') transfer.lookups.push(early);
    }
  }

  async problems(): Promise<string[]> {
    const { deployment, transfers } = this;
    const problems = await settle(() => this.unfinished());
    const rows = new Map<number, LedgerRow[]>();
    let total = 0;
    for (const target of TARGETS) {
      for (const row of await deployment.queryTarget(target, `select *, '${target}' as target from ledger`))
        rows.set(row.transfer, [...(rows.get(row.transfer) ?? []), row]);
      total += Number((await deployment.queryTarget(target, 'select sum(balance) from accounts'))[0].sum);
    }
    if (total !== TOTAL) problems.push(`the total has changed by ${total - TOTAL}`);

    const appliedKeys = new Set<string | undefined>();
    for (const { number, once } of transfers.filter(({ number, once }) => once && rows.has(number))) {
      if (appliedKeys.has(once)) problems.push(`transfer ${number} is the second with its once key`);
      appliedKeys.add(once);
    }
    const random = new Random('lookups');
    for (const transfer of transfers) {
      const { number, form, once, answer, lookups } = transfer;
      if (answer.id !== undefined) lookups.push(await this.lookUp(answer.id, random));
      try {
        checkTransfer(transfer, rows.get(number) ?? [], appliedKeys.has(once));
      } catch (error: any) {
        problems.push(`transfer ${number} (${form}): ${error.message} ${JSON.stringify(answer)}`);
      }
    }
    return problems;
  }

  /** How many transfers were answered with this outcome, or with none. */
  count(outcome: string | undefined): number {
    return this.transfers.filter(({ answer }) => answer.atomic?.outcome === outcome).length;
  }

  /** How many transactions recovery has finished in place of their coordinators. */
  recovered(): number {
    const log = this.deployment.replicas.flatMap((replica) => replica.log());
    return log.filter(({ msg }) => msg === 'atomic transaction recovered').length;
  }

  /** A commit must show at once on every target that is not `pending`. */
  private async readBack({ number, targets, answer }: Transfer, random: Random) {
    const finished = targets.filter((target) => !answer.atomic!.pending.includes(target));
    if (finished.length === 0) return;
    const target = random.pick(finished);
    const body = { targets: target, sql: `select from ledger where transfer = ${number}` };
    const read = await this.deployment.call(random, 'POST', '/v1/query', body);
    expectStatus(read, 200);
    const [{ status, rowCount }] = read.body.results;
    assert(
      status !== 'ok' || rowCount === 1,
      `${target} shows ${rowCount} rows of ${JSON.stringify(answer)}`,
    );
  }

  private async lookUp(id: string, random: Random): Promise<string> {
    const answer = await this.deployment.call(random, 'GET', `/v1/transactions/${id}`);
    expectStatus(answer, 200, 404);
    return answer.status === 200 ? answer.body.outcome : 'missing';
  }

  private async unfinished(): Promise<string[]> {
    const { servers, replicas } = this.deployment;
    const found: string[] = [];
    for (const server of servers)
      for (const { gid } of await server.query('select gid from pg_prepared_xacts'))
        found.push(`${gid} is still prepared`);
    for (const { admin } of replicas.map(({ service }) => service)) {
      const { body, text } = await admin.call('GET', '/v1/transactions');
      if (body.transactions?.length !== 0) found.push(`/v1/transactions gives ${text.slice(0, 2000)}`);
      for (const gauge of GAUGES) if ((await admin.metric(gauge)) !== 0) found.push(`${gauge} is not 0`);
    }
    return found;
  }
}
