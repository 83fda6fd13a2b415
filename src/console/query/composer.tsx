// The editors, and the controls that run them.
import {
  lazy,
  Suspense,
  useEffect,
  useEffectEvent,
  useMemo,
  useRef,
  useState,
  useSyncExternalStore,
  type ReactNode,
} from 'react';
import { client, useRights } from '../api/client.js';
import { Badge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { classes, countOf } from '../ui/format.js';
import { Icon } from '../ui/icon.js';
import { MODIFIER } from '../ui/keys.js';
import { Segmented, type Choice } from '../ui/layout.js';
import { useStore } from '../ui/store.js';
import { loadCatalog, type CatalogTable } from './completion.js';
import { groupErrors, marksOf, type ErrorMark } from './errors.js';
import type { AnswerForm } from './request.js';
import type { QueryRun, RunState } from './run.js';
import type { TargetList } from './selection.js';
import { suggestTotals } from './totals.js';
import { draft as draftStore, edit, latest as latestStore, type Submission } from './workspace.js';

const SqlEditor = lazy(() => import('./sql-editor.js'));

export type Mode = 'read' | 'write';

const MODES: Choice<Mode>[] = [
  {
    id: 'read',
    label: (
      <>
        <Icon name="lock" />
        Read-only
      </>
    ),
  },
  {
    id: 'write',
    label: (
      <>
        <Icon name="pencil" />
        Write
      </>
    ),
  },
];

const FORMS: Choice<AnswerForm>[] = [
  { id: 'rows', label: 'Rows' },
  { id: 'totals', label: 'Totals' },
  { id: 'compare', label: 'Compare' },
];

const NO_MARKS: ErrorMark[] = [];

interface ComposerProps {
  list: TargetList | undefined;
  /** The selected targets. */
  names: readonly string[];
  mode: Mode;
  onMode: (mode: Mode) => void;
  onSubmit: (submission: Submission) => void;
}

export function Composer({ list, names, mode, onMode, onSubmit }: ComposerProps): ReactNode {
  const { mayWrite } = useRights();
  const draft = useStore(draftStore);
  const latest = useStore(latestStore);
  const run = latest?.run;
  const phase = useRunState(run, ({ phase }) => phase) ?? 'done';
  const finished = useRunState(run, (state) => (state.phase === 'done' ? state : undefined));
  const [range, setRange] = useState({ from: 0, to: 0 });
  const catalog = useCatalog(names[0], finished && !run?.request.readOnly ? latest?.key : undefined);
  const lastSuggestion = useRef('');

  const selected = draft.sql.slice(range.from, range.to);
  const runsPart = selected.trim() !== '' && selected.trim() !== draft.sql.trim();
  const canRun = phase === 'done' && names.length > 0 && draft.sql.trim() !== '';
  const submit = (): void => {
    if (canRun)
      onSubmit({
        draft: runsPart ? { ...draft, sql: selected } : draft,
        source: { text: draft.sql, offset: runsPart ? range.from : 0 },
      });
  };
  useRunKeys(submit, () => run?.cancel());

  const marks = useMemo(() => {
    if (!latest || !finished) return { sql: NO_MARKS, totals: NO_MARKS };
    const groups = groupErrors(finished);
    const ofTotals = groups.filter(({ isOfReduce }) => isOfReduce && latest.draft.form === 'totals');
    return {
      sql: marksOf(
        groups.filter((group) => !ofTotals.includes(group)),
        latest.draft.sql,
        latest.source.offset,
      ),
      totals: marksOf(ofTotals, latest.draft.totalsSql, 0),
    };
  }, [latest, finished]);

  const lastColumns = (latest?.source.text === draft.sql && run?.targetColumns) || [];
  const chooseForm = (form: AnswerForm): void => {
    const isUntouched = draft.totalsSql.trim() === '' || draft.totalsSql === lastSuggestion.current;
    if (form === 'totals' && isUntouched)
      edit({ form, totalsSql: (lastSuggestion.current = suggestTotals(lastColumns)) });
    else edit({ form });
  };
  const resultsTable = (): Promise<CatalogTable[]> =>
    Promise.resolve([
      {
        schema: 'pg_temp',
        name: 'results',
        isVisible: true,
        columns: lastColumns.map(({ name, type }) => ({ name, type: type ?? '' })),
      },
    ]);

  return (
    <section className={classes('panel composer', mode === 'write' && 'writing')} aria-label="Query">
      <header className="toolbar">
        {phase === 'done' ? (
          <Button
            className="run"
            variant={mode === 'write' ? 'danger' : 'primary'}
            icon="play"
            disabled={!canRun}
            title={`${MODIFIER}+Enter`}
            onClick={submit}
          >
            {mode === 'write' ? 'Write' : 'Run'}
            {runsPart && ' selection'} {mode === 'write' ? 'to' : 'on'} {countOf(names.length, 'target')}
            {mode === 'write' && '…'}
          </Button>
        ) : (
          <Button
            className="run"
            icon="stop"

            title={`${MODIFIER}+.`}
            onClick={({ detail: clicks }) => clicks < 2 && run!.cancel()}
          >
            {phase === 'running' ? 'Cancel' : 'Canceling…'}
          </Button>
        )}
        {phase === 'canceling' && (
          <Button
            variant="ghost"
            title="The outcomes of unfinished targets will be unknown"
            onClick={() => run!.abandon()}
          >
            Stop waiting
          </Button>
        )}
        <span className="spacer" />
        <Segmented label="Form of the answer" choices={FORMS} value={draft.form} onChange={chooseForm} />
        {mayWrite ? (
          <Segmented label="Access" choices={MODES} value={mode} onChange={onMode} />
        ) : (
          <Badge title="This token may only read">Read-only</Badge>
        )}
      </header>
      <div className="editor">
        <Suspense>
          <SqlEditor
            autoFocus
            label="SQL"
            placeholder="select current_database(), now()"
            value={draft.sql}
            marks={latest?.source.text === draft.sql ? marks.sql : NO_MARKS}
            catalog={catalog}
            onChange={(sql) => edit({ sql })}
            onSelect={setRange}
          />
        </Suspense>
      </div>
      {draft.form === 'totals' && (
        <>
          <div className="toolbar totals-bar">
            <span>
              Then, over all their rows as the table <code>results</code>
            </span>
            <span className="spacer" />
            <label>
              <input
                type="checkbox"
                checked={draft.allowPartial}
                onChange={(event) => edit({ allowPartial: event.target.checked })}
              />
              Even if targets fail
            </label>
            <label>
              On
              <TotalsTarget list={list} value={draft.totalsOn} first={names[0]} />
            </label>
          </div>
          <div className="editor totals">
            <Suspense>
              <SqlEditor
                label="SQL of the totals"
                placeholder="select count(*) from results"
                value={draft.totalsSql}
                marks={latest?.draft.totalsSql === draft.totalsSql ? marks.totals : NO_MARKS}
                catalog={resultsTable}
                onChange={(totalsSql) => edit({ totalsSql })}
              />
            </Suspense>
          </div>
        </>
      )}
    </section>
  );
}

function TotalsTarget({
  list,
  value,
  first,
}: {
  list: TargetList | undefined;
  value: string;
  first: string | undefined;
}): ReactNode {
  const options = useMemo(
    () => list?.names.slice(0, 500).map((name) => <option key={name} value={name} />),
    [list],
  );
  return (
    <>
      <input
        list="totals-targets"
        placeholder={first}
        value={value}
        onChange={(event) => edit({ totalsOn: event.target.value })}
      />
      <datalist id="totals-targets">{options}</datalist>
    </>
  );
}

/** Follows one part of a run's state, so that the editors are not drawn again with every row. */
function useRunState<Part>(run: QueryRun | undefined, partOf: (state: RunState) => Part): Part | undefined {
  return useSyncExternalStore(run?.state.subscribe ?? neverChanges, () => run && partOf(run.state.get()));
}

const neverChanges = (): (() => void) => () => undefined;

/** Loads a target's catalog when it is first needed, and again after each write, which may have changed it. */
function useCatalog(
  target: string | undefined,
  lastWrite: number | undefined,
): () => Promise<CatalogTable[]> {
  const loaded = useRef<{ target: string; lastWrite: number | undefined; tables: Promise<CatalogTable[]> }>(
    null,
  );
  return () => {
    if (target === undefined) return Promise.resolve([]);
    const isStale =
      loaded.current?.target !== target ||
      (lastWrite !== undefined && lastWrite !== loaded.current.lastWrite);
    if (isStale) loaded.current = { target, lastWrite, tables: loadCatalog(client, target).catch(() => []) };
    return loaded.current!.tables;
  };
}

function useRunKeys(submit: () => void, cancel: () => void): void {
  const onKeyDown = useEffectEvent((event: KeyboardEvent) => {
    if (!(event.ctrlKey || event.metaKey) || event.repeat || document.querySelector('dialog[open]')) return;
    if (event.key === 'Enter') submit();
    else if (event.key === '.') cancel();
    else return;
    event.preventDefault();
  });
  useEffect(() => {
    addEventListener('keydown', onKeyDown);
    return () => removeEventListener('keydown', onKeyDown);
  }, []);
}
