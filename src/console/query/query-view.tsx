import { useEffect, useEffectEvent, useMemo, useState, type ReactNode } from 'react';
import { useRights, type QueryRequest } from '../api/client.js';
import { Button } from '../ui/button.js';
import { formatCount } from '../ui/format.js';
import { MODIFIER } from '../ui/keys.js';
import { Panel } from '../ui/layout.js';
import { setParams, useRoute } from '../ui/router.js';
import { Empty, Polled } from '../ui/states.js';
import { useStore } from '../ui/store.js';
import { Composer, type Mode } from './composer.js';
import { RecentQueries } from './recent-queries.js';
import { DEFAULT_WRITE_OPTIONS, readRequest } from './request.js';
import { Results } from './results.js';
import { ALL } from './selection.js';
import { TargetPicker } from './target-picker.js';
import { useTargetList } from './use-target-list.js';
import { draft as draftStore, edit, latest as latestStore, start, type Submission } from './workspace.js';
import { WriteDialog } from './write-dialog.js';
import './query.css';

const TARGETS_MS = 15_000;

/** It works on any database. */
const EXAMPLE = `select relname as table_name, pg_total_relation_size(relid) as bytes
from pg_stat_user_tables where schemaname = current_schema()
order by bytes desc limit 5`;

export default function QueryView(): ReactNode {
  const { mayWrite } = useRights();
  const draft = useStore(draftStore);
  const latest = useStore(latestStore);
  const poll = useTargetList(TARGETS_MS);
  const list = poll.data;
  const names = useMemo(() => list?.resolve(draft.selection) ?? [], [list, draft.selection]);
  const [mode, setMode] = useState<Mode>('read');
  const [pendingWrite, setPendingWrite] = useState<Submission>();
  const [writeOptions, setWriteOptions] = useState(DEFAULT_WRITE_OPTIONS);
  useLinkedDraft();

  const submit = (submission: Submission): void => {
    if (mode === 'write' && mayWrite) return setPendingWrite(submission);
    const selection = list!.selectorsOf(submission.draft.selection);
    start(submission, readRequest({ ...submission.draft, selection }, names));
  };
  const confirmWrite = (request: QueryRequest): void => {
    start(pendingWrite!, request);
    setPendingWrite(undefined);
  };

  const count = list && (
    <span className="muted numeric" role="status">
      <strong className="chosen-count">{formatCount(names.length)}</strong> of{' '}
      {formatCount(list.names.length)}
      <span className="wide-only"> selected</span>
    </span>
  );
  return (
    <div className="query">
      <aside>
        <Panel title="Targets" actions={count}>
          <Polled poll={poll}>
            {(list) => (
              <TargetPicker
                list={list}
                selection={draft.selection}
                names={names}
                onChange={(selection) => edit({ selection })}
              />
            )}
          </Polled>
        </Panel>
        <RecentQueries onChoose={edit} />
      </aside>
      <Composer
        list={list}
        names={names}
        mode={mayWrite ? mode : 'read'}
        onMode={setMode}
        onSubmit={submit}
      />
      <section className="panel results" aria-label="Results">
        {latest ? (
          <Results
            key={latest.key}
            run={latest.run}
            draft={latest.draft}
            onWrite={mayWrite ? () => setPendingWrite(latest) : undefined}
          />
        ) : (
          <Empty icon="terminal" title="One query, every database">
            <p>
              Choose targets, write SQL, and press <kbd>{MODIFIER}</kbd> <kbd>Enter</kbd>. The rows of all
              targets come back as one table.
            </p>
            {draft.sql === '' && (
              <Button className="example" onClick={() => edit({ sql: EXAMPLE })}>
                Fill in an example
              </Button>
            )}
          </Empty>
        )}
      </section>
      {pendingWrite && (
        <WriteDialog
          draft={pendingWrite.draft}
          options={writeOptions}
          onOptions={setWriteOptions}
          onConfirm={confirmWrite}
          onClose={() => setPendingWrite(undefined)}
        />
      )}
    </div>
  );
}

/** A link such as `query?targets=eu&sql=select+1` fills the draft in, and runs nothing. */
function useLinkedDraft(): void {
  const { params } = useRoute();
  const take = useEffectEvent(() => {
    const [sql, targets] = [params.get('sql'), params.getAll('targets').flatMap((each) => each.split(','))];
    if (sql === null && targets.length === 0) return;
    edit({
      selection: targets.length > 0 ? { targets, exclude: [] } : ALL,
      ...(sql !== null && { sql, form: 'rows' }),
    });
    setParams({ sql: undefined, targets: undefined });
  });
  useEffect(() => take(), [params]);
}
