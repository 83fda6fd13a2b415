import { useState, type ReactNode } from 'react';
import { useRights, type QueryRequest } from '../api/client.js';
import { Button } from '../ui/button.js';
import { Dialog } from '../ui/dialog.js';
import { countOf, listOf } from '../ui/format.js';
import { Banner } from '../ui/states.js';
import { NameList } from '../ui/summaries.js';
import { writeRequest, type Draft, type WriteOptions } from './request.js';
import type { TargetList } from './selection.js';
import { useTargetList } from './use-target-list.js';

const SHOWN_CHARACTERS = 20_000;

interface WriteDialogProps {
  draft: Draft;
  options: WriteOptions;
  onOptions: (options: WriteOptions) => void;
  onConfirm: (request: QueryRequest) => void;
  onClose: () => void;
}

/** Asks before a write. It lists the targets anew, and the write goes to exactly those. */
export function WriteDialog({ draft, options, onOptions, onConfirm, onClose }: WriteDialogProps): ReactNode {
  const { journal } = useRights();
  const { data: list, error } = useTargetList(Infinity);
  const [wavesProblem, setWavesProblem] = useState<string>();
  const names = list?.resolve(draft.selection) ?? [];
  const problem = list ? problemOf(list, draft, names) : error?.message;
  const isReady = list !== undefined && problem === undefined;
  const count = list ? countOf(names.length, 'target') : 'the targets';
  const { commit, waves, stopsOnError, hasTransaction } = options;
  const isAtomic = commit === 'atomic';

  const set = (changes: Partial<WriteOptions>): void => {
    setWavesProblem(undefined);
    onOptions({ ...options, ...changes });
  };
  const confirm = (dryRun: boolean): void => {
    try {
      onConfirm(writeRequest(draft, names, options, dryRun));
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      setWavesProblem(error.message);
    }
  };
  const radio = (value: WriteOptions['commit'], disabled = false): ReactNode => (
    <input
      type="radio"
      name="commit"
      checked={commit === value}
      disabled={disabled}
      onChange={() => set({ commit: value })}
    />
  );

  const actions = (
    <>
      <Button data-autofocus onClick={onClose}>
        Cancel
      </Button>
      <span className="spacer" />
      <Button
        disabled={!isReady || !(hasTransaction || isAtomic)}
        title="Runs the SQL, and rolls it back"
        onClick={() => confirm(true)}
      >
        Dry run
      </Button>
      <Button variant="danger" disabled={!isReady} onClick={() => confirm(false)}>
        Write to {count}
      </Button>
    </>
  );
  return (
    <Dialog wide title={`Write to ${count}?`} onClose={onClose} actions={actions}>
      <p className="muted write-targets">{list ? <NameList names={names} /> : 'Listing the targets…'}</p>
      <pre className="code-block" tabIndex={0}>
        {draft.sql.slice(0, SHOWN_CHARACTERS)}
        {draft.sql.length > SHOWN_CHARACTERS && (
          <em>… and {countOf(draft.sql.length - SHOWN_CHARACTERS, 'more character')}</em>
        )}
      </pre>
      <div className="write-options" role="radiogroup" aria-label="How it commits">
        <Option input={radio('each')} title="All at once">
          Each target commits by itself, so some may commit while others fail.
        </Option>
        <Option input={radio('waves')} title="In waves">
          A wave starts only when every target before it is ok.
        </Option>
        {commit === 'waves' && (
          <div className="waves">
            <input
              aria-label="Waves"
              className="mono"
              value={waves}
              onChange={(event) => set({ waves: event.target.value })}
            />
            <span className="muted small">Counts, shares or groups. The rest are the last wave.</span>
          </div>
        )}
        <Option input={radio('atomic', !journal)} title="Atomic commit">
          Every target commits, or none.{!journal && ' It needs a journal, and this service has none.'}
        </Option>
      </div>
      <div className="toolbar write-flags">
        <label>
          <input
            type="checkbox"
            disabled={isAtomic}
            checked={stopsOnError && !isAtomic}
            onChange={(event) => set({ stopsOnError: event.target.checked })}
          />
          Start no more targets after a failure
        </label>
        <label>
          <input
            type="checkbox"
            disabled={isAtomic}
            checked={!hasTransaction && !isAtomic}
            onChange={(event) => set({ hasTransaction: !event.target.checked })}
          />
          No transaction, as VACUUM needs
        </label>
      </div>
      {(problem ?? wavesProblem) && <Banner tone="danger">{problem ?? wavesProblem}</Banner>}
    </Dialog>
  );
}

function problemOf(list: TargetList, { selection }: Draft, names: readonly string[]): string | undefined {
  const unmatched = list.unmatched(selection);
  if (unmatched.length > 0) return `No target matches ${listOf(unmatched)}.`;
  const unloaded = names.filter((name) => list.unloaded.has(name));
  if (unloaded.length > 0)
    return `The targets cannot be counted, since ${listOf(unloaded)} has not discovered its own. Leave it out, or wait.`;
  return names.length === 0 ? 'No target is selected.' : undefined;
}

function Option({
  input,
  title,
  children,
}: {
  input: ReactNode;
  title: string;
  children: ReactNode;
}): ReactNode {
  return (
    <label>
      {input}
      <strong>{title}</strong>
      <span className="muted">{children}</span>
    </label>
  );
}
