// `pgfan transactions`: shows and finishes atomic transactions, through a service or with the journal's settings.
import type { Transaction, TransactionList, Transactions } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { Exit } from '../exit-status.js';
import { loadConfigInProcess, runsInProcess, serviceClient, type ClientFlags } from '../open-client.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import { TextTable } from '../terminal/table.js';
import { Terminal } from '../terminal/terminal.js';
import { count, longDuration, nameList, paragraph } from '../terminal/text.js';

interface TransactionFlags extends ClientFlags {
  format?: 'table' | 'json';
}

const MAX_NAMES = 10;

const OUTCOMES = { undecided: 'undecided', committed: 'committed', rolledBack: 'rolled back' };
const FINISHING = { committed: 'COMMIT PREPARED', rolledBack: 'ROLLBACK PREPARED' };

export async function list(flags: TransactionFlags): Promise<number> {
  await printList(await withTransactions(flags, (transactions) => transactions.list()), flags);
  return Exit.ok;
}

export async function show(id: string, flags: TransactionFlags): Promise<number> {
  const transaction = await withTransactions(flags, (transactions) => transactions.get(id));
  const terminal = new Terminal();
  await terminal.print(
    flags.format === 'json' ? [safeJson(JSON.stringify(transaction))] : detailLines(transaction, terminal),
  );
  return Exit.ok;
}

export async function recover(flags: TransactionFlags): Promise<number> {
  const left = await withTransactions(flags, (transactions) => transactions.recover(), {
    needsTargets: true,
  });
  await printList(left, flags);
  if (left.transactions.some(({ outcome }) => outcome === 'undecided'))
    say(
      'An undecided transaction is left to its coordinator, until that has been silent for journal.takeoverMs.',
    );
  return left.transactions.length > 0 ? Exit.failed : Exit.ok;
}

export async function forget(id: string, flags: TransactionFlags): Promise<number> {
  const forgotten = await withTransactions(flags, async (transactions) => {
    // The gids are read first, since the journal no longer tells them afterwards.
    const transaction = await transactions.get(id);
    await transactions.forget(id);
    const { outcome } = transaction.outcome === 'undecided' ? await transactions.get(id) : transaction;
    return { ...transaction, outcome };
  });
  const { outcome, prepared } = forgotten;
  const terminal = new Terminal();
  if (flags.format === 'json') await terminal.print([safeJson(JSON.stringify(forgotten))]);
  else if (prepared.length > 0) await terminal.print(preparedLines(forgotten, terminal));
  say(
    prepared.length === 0 || outcome === 'undecided'
      ? 'It was already finished on every target.'
      : `pgfan has stopped trying. Finish any of these that is still prepared with ${FINISHING[outcome]}.`,
  );
  return Exit.ok;
}

async function withTransactions<Result>(
  flags: ClientFlags,
  use: (transactions: Transactions) => Promise<Result>,
  { needsTargets = false } = {},
): Promise<Result> {
  if (!runsInProcess(flags)) return use(serviceClient(flags).transactions);
  const [config, { embed }] = await Promise.all([loadConfigInProcess(flags), import('../../embed.js')]);
  if (!config.journal)
    throw new SetupError(
      'these settings have no journal, where atomic transactions are kept; set journal.dsn',
    );
  const gateway = await embed({
    ...config,
    connections: needsTargets ? config.connections : [],
    notices: { ...config.notices, sinks: [] },
  });
  try {
    return await use(gateway.transactions);
  } finally {
    await gateway.close();
  }
}

async function printList(answer: TransactionList, { format }: TransactionFlags): Promise<void> {
  const terminal = new Terminal();
  if (format === 'json') return terminal.print([safeJson(JSON.stringify(answer))]);
  if (answer.transactions.length === 0) return say('No atomic transaction is unfinished.');
  const headings = ['id', 'caller', 'age', 'outcome', 'pending', 'label', 'latest error'].map((name) => ({
    name,
    numeric: name === 'age',
  }));
  const rows = answer.transactions.map(({ id, caller, ageMs, outcome, pending, label, prepared }) => {
    const failed = prepared.find(({ error }) => error !== undefined);
    const error = failed ? `${failed.target}: ${failed.error}` : '';
    return [
      id,
      caller,
      longDuration(ageMs),
      OUTCOMES[outcome],
      nameList(pending, MAX_NAMES),
      label ?? '',
      error,
    ];
  });
  await terminal.print(new TextTable(headings, terminal.outStyle).lines(rows));
  if (answer.omitted > 0) say(`The list leaves out ${count(answer.omitted, 'newer transaction')}.`);
}

function detailLines(transaction: Transaction, terminal: Terminal): string[] {
  const { id, caller, label, outcome, ageMs, pending } = transaction;
  const state =
    outcome === 'undecided'
      ? 'It has committed on no target so far.'
      : pending.length === 0
        ? 'It is finished on every target.'
        : `That is yet to be carried out on ${count(pending.length, 'target')}.`;
  const labeled = label === undefined ? '' : `, with the label ${label}`;
  const lines = [
    `Transaction ${id} is ${OUTCOMES[outcome]}. ${state}`,
    `It began ${longDuration(ageMs)} ago, for ${caller}${labeled}.`,
  ].flatMap((text) => paragraph(safeLine(text), terminal.outStyle.width));
  return pending.length === 0 ? lines : [...lines, '', ...preparedLines(transaction, terminal)];
}

/** A gid is there to be copied, so it gets a line of its own that is never wrapped. */
function preparedLines({ prepared }: Transaction, { outStyle }: Terminal): string[] {
  return prepared.flatMap(({ target, gid, error }) => [
    safeLine(`${target}: ${gid}`),
    ...(error === undefined ? [] : paragraph(`Latest error: ${error}`, outStyle.width, '  ')),
  ]);
}

function say(text: string): void {
  const terminal = new Terminal();
  terminal.printErr(paragraph(text, terminal.errStyle.width));
}
