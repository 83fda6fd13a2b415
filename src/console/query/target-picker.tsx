import { useVirtualizer } from '@tanstack/react-virtual';
import { useId, useMemo, useRef, useState, type KeyboardEvent, type ReactNode } from 'react';
import { Button } from '../ui/button.js';
import { classes, countOf, formatCount, listOf } from '../ui/format.js';
import { Icon } from '../ui/icon.js';
import { SearchInput } from '../ui/search-box.js';
import { Banner, Empty } from '../ui/states.js';
import { ALL, toggleGroup, type Selection, type TargetList } from './selection.js';

const ROW_HEIGHT = 26;

interface TargetPickerProps {
  list: TargetList;
  selection: Selection;
  /** The targets that the selection matches. */
  names: readonly string[];
  onChange: (selection: Selection) => void;
}

export function TargetPicker({ list, selection, names, onChange }: TargetPickerProps): ReactNode {
  const [text, setText] = useState('');
  const found = useMemo(() => list.search(text), [list, text]);
  const chosen = useMemo(() => new Set(names), [names]);
  const isSearching = text.trim() !== '';
  const groups = [...list.groups].filter(
    ([group]) => !isSearching || group.toLowerCase().includes(text.trim().toLowerCase()),
  );
  const unmatched = list.unmatched(selection);
  const chooseFound = (): void => onChange({ targets: found, exclude: [] });

  return (
    <>
      <div className="picker-controls">
        <SearchInput
          label="Search targets"
          placeholder="Name, group, glob"
          value={text}
          onChange={(event) => setText(event.target.value)}
          onKeyDown={({ key, ctrlKey, metaKey }) =>
            key === 'Enter' && !ctrlKey && !metaKey && isSearching && chooseFound()
          }
        />
        <div className="chips" role="group" aria-label="Groups">
          {!isSearching && (
            <button
              type="button"
              aria-pressed={selection.targets.includes('*') && selection.exclude.length === 0}
              onClick={() => onChange(ALL)}
            >
              All
            </button>
          )}
          {groups.slice(0, 50).map(([group, members]) => (
            <button
              key={group}
              type="button"
              aria-pressed={selection.targets.includes(group)}
              onClick={() => onChange(toggleGroup(selection, group))}
            >
              <span className="truncate">{group}</span>{' '}
              <span className="muted">{formatCount(members.length)}</span>
            </button>
          ))}
        </div>
        {unmatched.length > 0 && (
          <Banner
            tone="warn"
            action={
              <Button
                small
                onClick={() =>
                  onChange({
                    ...selection,
                    targets: selection.targets.filter((each) => !unmatched.includes(each)),
                  })
                }
              >
                Drop
              </Button>
            }
          >
            No target matches {listOf(unmatched, 3)}.
          </Banner>
        )}
      </div>
      {found.length > 0 ? (
        <>
          <div className="picker-all">
            <AllBox
              label={isSearching ? `${formatCount(found.length)} found` : countOf(found.length, 'target')}
              names={found}
              chosen={chosen}
              onChange={(isChosen) =>
                onChange(isChosen && !isSearching ? ALL : list.withTargets(selection, found, isChosen))
              }
            />
            {isSearching && (
              <Button small onClick={chooseFound}>
                Only these
              </Button>
            )}
          </div>
          <TargetOptions
            key={text}
            list={list}
            names={found}
            chosen={chosen}
            onToggle={(name) => onChange(list.withTargets(selection, [name], !chosen.has(name)))}
          />
        </>
      ) : (
        <Empty title={isSearching ? 'No target matches' : 'There are no targets'} />
      )}
    </>
  );
}

interface NamesProps {
  names: readonly string[];
  chosen: ReadonlySet<string>;
}

function AllBox({
  label,
  names,
  chosen,
  onChange,
}: NamesProps & { label: string; onChange: (isChosen: boolean) => void }): ReactNode {
  const count = names.filter((name) => chosen.has(name)).length;
  return (
    <label>
      <input
        type="checkbox"
        checked={count === names.length}
        ref={(box) => void (box && (box.indeterminate = count > 0 && count < names.length))}
        onChange={(event) => onChange(event.target.checked)}
      />
      {label}
    </label>
  );
}

function TargetOptions({
  list,
  names,
  chosen,
  onToggle,
}: NamesProps & { list: TargetList; onToggle: (name: string) => void }): ReactNode {
  const id = useId();
  const scroller = useRef<HTMLDivElement>(null);
  const [cursor, setCursor] = useState(0);
  const rows = useVirtualizer({
    count: names.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 8,
  });

  const onKeyDown = (event: KeyboardEvent): void => {
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[
      event.key
    ];
    if (step) {
      const next = Math.max(0, Math.min(names.length - 1, cursor + step));
      setCursor(next);
      rows.scrollToIndex(next);
    } else if (event.key === ' ' && names[cursor] !== undefined) onToggle(names[cursor]);
    else return;
    event.preventDefault();
  };

  return (
    <div
      ref={scroller}
      className="picker-list"
      role="listbox"
      aria-label="Targets"
      aria-multiselectable
      aria-activedescendant={id}
      tabIndex={0}
      onKeyDown={onKeyDown}
    >
      <div style={{ height: rows.getTotalSize() }}>
        {rows.getVirtualItems().map(({ index, start }) => {
          const name = names[index]!;
          return (
            <div
              key={name}
              id={index === cursor ? id : undefined}
              className={classes('option', index === cursor && 'cursor')}
              role="option"
              aria-label={name}
              aria-selected={chosen.has(name)}
              title={name}
              style={{ top: start, height: ROW_HEIGHT }}
              onClick={() => {
                setCursor(index);
                onToggle(name);
              }}
            >
              <span className="box">{chosen.has(name) && <Icon name="check" />}</span>
              <span className="truncate">{name}</span>
              <span className="groups truncate">
                {list
                  .groupsOf(name)
                  .filter((group) => !name.startsWith(`${group}.`))
                  .join(' · ')}
              </span>
            </div>
          );
        })}
      </div>
    </div>
  );
}
