// What needs attention, the worst first.
import type { ReactNode } from 'react';
import { client, useRights, type Transaction, type TransactionList } from '../api/client.js';
import { serviceNow } from '../api/service-clock.js';
import { usePoll, type Poll } from '../api/use-poll.js';
import type { Tone } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { countOf, formatAgo, formatCount, formatDuration, listOf } from '../ui/format.js';
import { Icon } from '../ui/icon.js';
import { Panel } from '../ui/layout.js';
import { Link } from '../ui/router.js';
import { Banner } from '../ui/states.js';
import { ShortList } from '../ui/summaries.js';
import type { Actions } from './actions.js';
import { targetsPath, type Fleet } from './fleet.js';
import { seriesOf, valueOf, type Sample } from './metrics.js';

interface Concern {
  tone: 'danger' | 'warn' | 'neutral';
  title: string;
  detail: string;
  action?: ReactNode;
}

const POLL_MS = 3000;
/** A younger transaction is an atomic commit under way. */
const STUCK_MS = 10_000;
const RECENT_MS = 60_000;
const ORDER: Tone[] = ['danger', 'warn', 'neutral'];
const DROPPED = 'pgfan_notices_dropped_total';
const NO_TRANSACTIONS: TransactionList = { transactions: [], omitted: 0 };

interface AttentionProps {
  fleet: Fleet;
  samples: Poll<Sample[]>;
  /** Undefined for a token that may not act. */
  actions: Actions | undefined;
  /** The fleet could not be read again, so nothing may be called well. */
  isStale: boolean;
}

export function Attention({ fleet, samples, actions, isStale }: AttentionProps): ReactNode {
  const { journal } = useRights();
  const transactions = usePoll(
    async (signal) => (journal ? client.transactions.list({ signal }) : NO_TRANSACTIONS),
    POLL_MS,
  );
  const concerns = [
    ...ofServers(fleet),
    ...ofConnections(fleet, actions),
    ...(transactions.data?.transactions.flatMap((each) => ofTransaction(each, actions)) ?? []),
    ...(samples.data ? ofMetrics(samples.data) : []),
    ...(isStale
      ? []
      : [...unchecked('Prepared transactions', transactions), ...unchecked('The metrics', samples)]),
  ].sort((one, other) => ORDER.indexOf(one.tone) - ORDER.indexOf(other.tone));

  if (concerns.length === 0) {
    if (isStale) return null;
    if (!samples.data || !transactions.data) return <Banner tone="neutral">Checking…</Banner>;
    return (
      <Banner tone="ok">
        <strong>Nothing needs attention</strong> among {countOf(fleet.targets.length, 'target')} on{' '}
        {countOf(fleet.servers.length, 'server')}.
      </Banner>
    );
  }
  return (
    <Panel title="Needs attention" actions={<span className="count">{formatCount(concerns.length)}</span>}>
      <ShortList
        most={6}
        items={concerns.map(({ tone, title, detail, action }) => (
          <li key={title} className={`fleet-concern tone-${tone}`}>
            <Icon name={tone === 'neutral' ? 'info' : 'alert'} />
            <p>
              <strong>{title}</strong> <span className="muted">{detail}</span>
            </p>
            {action}
          </li>
        ))}
      />
    </Panel>
  );
}

const capitalized = (text: string): string => text.replace(/^the /, 'The ');

function ofServers({ servers }: Fleet): Concern[] {
  return servers.flatMap(({ name, down, full, error, targets, maxConnections, waiting }): Concern[] => {
    if (down) {
      const detail = error ?? 'It did not answer the latest login.';
      const action = <Link to={targetsPath({ server: name })}>{countOf(targets, 'target')}</Link>;
      return [{ tone: 'danger', title: `${capitalized(name)} is down`, detail, action }];
    }
    // Until its budget is known, a server counts as full with a few logins under way.
    if (!full || maxConnections === null) return [];
    const detail = `Its budget of ${countOf(maxConnections, 'backend')} is in use, with ${formatCount(waiting)} waiting.`;
    return [
      {
        tone: 'warn',
        title: `${capitalized(name)} is full`,
        detail,
        action: <Link to="work">What runs</Link>,
      },
    ];
  });
}

function ofConnections({ connections, targets }: Fleet, actions: Actions | undefined): Concern[] {
  const failing = connections.flatMap((member): Concern[] => {
    const { name, discover, paused } = member;
    if (!discover?.error) return [];
    const list = discover.refreshedAt
      ? `Its list is from ${formatAgo(discover.refreshedAt, serviceNow())}`
      : 'It has no list yet';
    const action = actions && !paused && (
      <Button small onClick={() => actions.refresh(member)}>
        Refresh
      </Button>
    );
    const tone = discover.refreshedAt ? 'warn' : 'danger';
    return [
      {
        tone,
        title: `Discovery of ${name} is failing`,
        detail: `${list}: ${discover.error.message}`,
        action,
      },
    ];
  });
  const members = new Map([...targets, ...connections].map((member) => [member.name, member]));
  const paused = [...members.values()]
    .filter((member) => member.paused && !member.pausedWithConnection)
    .map((member): Concern => ({
      tone: 'warn',
      title: `${member.name} is paused`,
      detail: `New work waits until it is resumed${member.use.waiting > 0 ? `: ${formatCount(member.use.waiting)} waiting` : ''}.`,
      action: actions && (
        <Button small onClick={() => actions.resume(member)}>
          Resume
        </Button>
      ),
    }));
  return [...failing, ...paused];
}

const OUTCOMES = {
  undecided: 'undecided',
  committed: 'still to be committed',
  rolledBack: 'still to be rolled back',
};

function ofTransaction(transaction: Transaction, actions: Actions | undefined): Concern[] {
  const { id, label, caller, outcome, ageMs, pending, prepared } = transaction;
  const error = prepared.find((each) => each.error)?.error;
  if (ageMs < STUCK_MS && error === undefined) return [];
  const whose = label === undefined ? `Of ${caller}` : `"${label}" of ${caller}`;
  return [
    {
      tone: outcome === 'undecided' ? 'warn' : 'danger',
      title: `Prepared transaction ${id} is ${OUTCOMES[outcome]}`,
      detail: `${whose}, ${formatDuration(ageMs)} old. It may hold locks on ${listOf(pending)}${error ? `: ${error}` : '.'}`,
      action: actions && (
        <Button small onClick={actions.recover}>
          Try now
        </Button>
      ),
    },
  ];
}

function ofMetrics(samples: Sample[]): Concern[] {
  const last = samples.at(-1)!;
  const earlier = samples.find(({ time }) => time >= last.time - RECENT_MS)!;
  const concerns: Concern[] = [];
  if (last.values.get('pgfan_journal_up')?.get('') === 0)
    concerns.push({
      tone: 'danger',
      title: 'The journal does not answer',
      detail: 'Jobs and atomic commits cannot start until it is back.',
    });
  if (valueOf(last, 'pgfan_reload_failing') > 0)
    concerns.push({
      tone: 'warn',
      title: 'The settings were not reloaded',
      detail: "The old ones stay in force. The service's log says why.",
    });
  for (const [sink, isUp] of seriesOf(last, 'pgfan_notices_sink_up')) {
    if (isUp) continue;
    const detail = `${countOf(valueOf(last, 'pgfan_notices_pending', sink), 'notice')} on the way to it. The service's log says why.`;
    concerns.push({ tone: 'danger', title: `The notice sink ${sink} is failing`, detail });
  }
  for (const [sink, dropped] of seriesOf(last, DROPPED)) {
    if (dropped === 0) continue;
    const recent = dropped - valueOf(earlier, DROPPED, sink);
    concerns.push({
      tone: recent > 0 ? 'warn' : 'neutral',
      title: `Notices were dropped before the sink ${sink}`,
      detail: `${formatCount(dropped)} since pgfan started${recent > 0 ? `, and at least ${formatCount(recent)} in the last minute` : ''}.`,
    });
  }
  return concerns;
}

function unchecked(subject: string, { error }: Poll<unknown>): Concern[] {
  return error ? [{ tone: 'warn', title: `${subject} could not be checked`, detail: error.message }] : [];
}
