import { useId, useMemo, useState, type ReactNode } from 'react';
import type { TargetList } from '../query/selection.js';
import { Segmented, type Choice } from '../ui/layout.js';
import { setParams } from '../ui/router.js';
import { SearchInput } from '../ui/search-box.js';
import { splitTargets, type Filter, type Level } from './filter.js';

const LEVEL_CHOICES: Choice<Level>[] = [
  { id: 'debug', label: 'All' },
  { id: 'log', label: 'Log+' },
  { id: 'notice', label: 'Notice+' },
  { id: 'warning', label: 'Warning' },
];

const MAX_SUGGESTIONS = 50;

/** The filter lives in the URL, as `text`, `targets` and `min`. */
export function FilterBar({ filter, list }: { filter: Filter; list: TargetList | undefined }): ReactNode {
  return (
    <header className="toolbar">
      <SearchInput
        label="Text"
        placeholder="Search messages, labels and ids"
        maxLength={200}
        value={filter.text}
        onChange={(event) => setParams({ text: event.target.value })}
      />
      <TargetsInput chosen={filter.scope.targets.join(', ')} list={list} />
      <Segmented
        label="Least severity"
        choices={LEVEL_CHOICES}
        value={filter.scope.min}
        onChange={(min) => setParams({ min: min === 'debug' ? undefined : min })}
      />
    </header>
  );
}

/** Half a name selects nothing, so what is typed applies only on Enter, on leaving, or when it is emptied. */
function TargetsInput({ chosen, list }: { chosen: string; list: TargetList | undefined }): ReactNode {
  const [draft, setDraft] = useState<string>();
  const listId = useId();
  const names = useMemo(() => (list ? [...list.groups.keys(), ...list.names] : []), [list]);

  const text = draft ?? chosen;
  const suggestions = useMemo(() => {
    const [, earlier, last] = /^(.*,\s*)?(.*)$/s.exec(text)!;
    const fitting = names.filter((name) => name.includes(last!)).slice(0, MAX_SUGGESTIONS);
    return fitting.map((name) => (earlier ?? '') + name);
  }, [names, text]);

  const apply = (value: string): void => {
    setDraft(undefined);
    setParams({ targets: splitTargets(value).join(',') });
  };
  return (
    <>
      <input
        aria-label="Targets"
        placeholder="All targets"
        title="Names, groups or globs, with commas between them"
        list={listId}
        spellCheck={false}
        autoCapitalize="off"
        value={text}
        onChange={({ target: { value }, nativeEvent }) => {
          const isPicked =
            !(nativeEvent instanceof InputEvent) || nativeEvent.inputType === 'insertReplacementText';
          if (value === '' || isPicked) apply(value);
          else setDraft(value);
        }}
        onKeyDown={({ key }) => {
          if (key === 'Enter') apply(text);
          else if (key === 'Escape') setDraft(undefined);
        }}
        onBlur={() => draft !== undefined && apply(draft)}
      />
      <datalist id={listId}>
        {suggestions.map((value) => (
          <option key={value} value={value} />
        ))}
      </datalist>
    </>
  );
}
