// What an admin can do to a connection.
import { useState, type ReactNode } from 'react';
import { client, useRights, type NoticeLevel, type NoticeSettings, type Verbosity } from '../api/client.js';
import { useConfirm } from '../ui/confirm.js';
import { countOf } from '../ui/format.js';
import type { Member } from './fleet.js';

export interface Actions extends Record<
  'pause' | 'resume' | 'reconnect' | 'refresh' | 'setNotices',
  (member: Member) => void
> {
  recover: () => void;
}

/** A pause that running work holds up says so after this long, and stays. */
const PAUSE_TIMEOUT_MS = 5000;

const LEVELS: NoticeLevel[] = ['debug', 'log', 'notice', 'warning', 'off'];
const VERBOSITIES: Verbosity[] = ['terse', 'default', 'verbose'];

const scopeOf = ({ name, discover }: Member): string =>
  discover ? `the ${countOf(discover.targets ?? 0, 'target')} of ${name}` : name;

/** `actions` is undefined unless the token is an admin's. `onChange` is called after each, even one that failed. */
export function useActions(onChange: () => void): { actions: Actions | undefined; dialog: ReactNode } {
  const { ask, dialog } = useConfirm();
  const { isAdmin } = useRights();
  const { connections, transactions } = client;
  const actions: Actions = {
    pause: (member) =>
      ask({
        title: `Pause ${member.name}?`,
        verb: 'Pause',
        danger: true,
        body: (
          <p>
            New work on {scopeOf(member)} waits, within its deadlines, until you resume. Running work may
            finish.
          </p>
        ),
        act: () => connections.pause(member.name, { timeoutMs: PAUSE_TIMEOUT_MS }).finally(onChange),
      }),
    resume: (member) =>
      ask({
        title: `Resume ${member.name}?`,
        verb: 'Resume',
        body: <p>The work that waits for {scopeOf(member)} starts at once, writes included.</p>,
        act: () => connections.resume(member.name).finally(onChange),
      }),
    reconnect: (member) =>
      ask({
        title: `Reconnect ${member.name}?`,
        verb: 'Reconnect',
        body: (
          <p>Idle backends of {scopeOf(member)} are closed now, and the others when their work has ended.</p>
        ),
        act: () => connections.reconnect(member.name).finally(onChange),
      }),
    refresh: ({ name }) =>
      ask({
        title: `Refresh ${name}?`,
        verb: 'Refresh',
        body: <p>Its discovery runs now, and adds or drops targets by what it finds.</p>,
        act: () => connections.refresh(name).finally(onChange),
      }),
    recover: () =>
      ask({
        title: 'Finish prepared transactions?',
        verb: 'Try now',
        body: (
          <p>
            pgfan carries out each stored decision, and rolls back an undecided transaction whose coordinator
            is gone.
          </p>
        ),
        async act() {
          const { transactions: left, omitted } = await transactions.recover();
          if (left.length > 0)
            throw new Error(`Still unfinished: ${countOf(left.length + omitted, 'transaction')}.`);
        },
      }),
    setNotices(member) {
      // Only what was changed is sent, so that a connection's targets keep their other levels.
      let changes: Partial<NoticeSettings> = {};
      ask({
        title: `Notices of ${member.name}`,
        verb: 'Apply',
        body: <NoticeForm member={member} onChange={(next) => (changes = next)} />,
        act: () => connections.setNotices(member.name, changes).finally(onChange),
      });
    },
  };
  return { actions: isAdmin ? actions : undefined, dialog };
}

const FIELDS = [
  { field: 'log', label: 'Log from', options: LEVELS, help: 'The least severity that is logged.' },
  { field: 'client', label: 'Return from', options: LEVELS, help: 'The least severity that callers get.' },
  { field: 'verbosity', label: 'Verbosity', options: VERBOSITIES, help: 'Which fields a notice carries.' },
] as const;

function NoticeForm(props: {
  member: Member;
  onChange: (changes: Partial<NoticeSettings>) => void;
}): ReactNode {
  const [changes, setChanges] = useState<Partial<NoticeSettings>>({});
  const change = (next: Partial<NoticeSettings>): void => {
    setChanges(next);
    props.onChange(next);
  };
  return (
    <>
      <p>This holds for new work on {scopeOf(props.member)}, until pgfan restarts.</p>
      {FIELDS.map(({ field, label, options, help }) => (
        <label key={field} className="fleet-field">
          <span>{label}</span>
          <select
            value={changes[field] ?? props.member.notices[field]}
            onChange={({ target }) => change({ ...changes, [field]: target.value })}
          >
            {options.map((option) => (
              <option key={option}>{option}</option>
            ))}
          </select>
          <span className="muted small">{help}</span>
        </label>
      ))}
    </>
  );
}
