import type { KeyboardEvent, ReactNode } from 'react';
import { formatCount } from './format.js';

/** A titled card. Its content reaches the edges, as a table needs; put anything else in a `panel-body`. */
export function Panel({
  title,
  actions,
  children,
}: {
  title: string;
  actions?: ReactNode;
  children: ReactNode;
}): ReactNode {
  return (
    <section className="panel" aria-label={title}>
      <header className="toolbar">
        <h2>{title}</h2>
        <span className="spacer" />
        {actions}
      </header>
      {children}
    </section>
  );
}

export interface Choice<Id extends string> {
  id: Id;
  label: ReactNode;
  count?: number;
}

interface ChoiceProps<Id extends string> {
  label: string;
  choices: readonly Choice<Id>[];
  value: Id;
  onChange: (id: Id) => void;
}

export function Tabs<Id extends string>(props: ChoiceProps<Id>): ReactNode {
  return <Choices {...props} isTabs />;
}

/** A row of joined buttons, of which one is chosen. */
export function Segmented<Id extends string>(props: ChoiceProps<Id>): ReactNode {
  return <Choices {...props} isTabs={false} />;
}

function Choices<Id extends string>({
  label,
  choices,
  value,
  onChange,
  isTabs,
}: ChoiceProps<Id> & { isTabs: boolean }): ReactNode {
  const onKeyDown = (event: KeyboardEvent<HTMLElement>): void => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const index = (choices.findIndex(({ id }) => id === value) + step + choices.length) % choices.length;
    onChange(choices[index]!.id);
    (event.currentTarget.children[index] as HTMLElement).focus();
  };
  return (
    <div
      className={isTabs ? 'tabs' : 'segmented'}
      role={isTabs ? 'tablist' : 'radiogroup'}
      aria-label={label}
      onKeyDown={onKeyDown}
    >
      {choices.map(({ id, label, count }) => (
        <button
          key={id}
          type="button"
          role={isTabs ? 'tab' : 'radio'}
          {...{ [isTabs ? 'aria-selected' : 'aria-checked']: id === value }}
          tabIndex={id === value ? 0 : -1}
          onClick={() => onChange(id)}
        >
          {label}
          {count !== undefined && <span className="count">{formatCount(count)}</span>}
        </button>
      ))}
    </div>
  );
}
