// What the pages of migrations and drift share: each reads the selected targets once, when asked.
import { useEffect, useRef, useState, type ReactNode } from 'react';
import type { StreamEvent } from '../api/client.js';
import { Button } from '../ui/button.js';
import { countOf, formatClock, formatCount, listOf } from '../ui/format.js';
import { setParams, useRoute } from '../ui/router.js';
import { SearchBox } from '../ui/search-box.js';
import { Banner, Failure, Loading } from '../ui/states.js';
import { ShareBar } from '../ui/summaries.js';
import type { Fleet } from './fleet.js';

export const TARGET_TIMEOUT_MS = 60_000;
const PROGRESS_MS = 200;

export interface SurveyContext {
  targets: string[];
  /** The paused targets, for which a survey would wait for ever. */
  exclude: string[] | undefined;
  signal: AbortSignal;
  /** Counts a fan-out's events towards the progress that is shown. */
  count: (event: StreamEvent) => void;
}

type SurveyState<Report> =
  | { phase: 'idle' }
  | { phase: 'running'; done: number; total: number }
  | { phase: 'failed'; error: Error }
  | { phase: 'done'; report: Report; paused: string[]; at: number };

export interface Survey<Report> {
  state: SurveyState<Report>;
  start: (read: (context: SurveyContext) => Promise<Report>) => void;
  stop: () => void;
}

/** The targets are those of the URL. Leaving the page cancels the survey. */
export function useSurvey<Report>(fleet: Fleet): Survey<Report> {
  const [state, setState] = useState<SurveyState<Report>>({ phase: 'idle' });
  const running = useRef<AbortController>(null);
  const selectors = (useRoute().params.get('targets') ?? '').split(/[\s,]+/).filter(Boolean);
  useEffect(() => () => running.current?.abort(), []);

  async function run(read: (context: SurveyContext) => Promise<Report>): Promise<void> {
    running.current?.abort();
    const { signal } = (running.current = new AbortController());
    const show = (next: SurveyState<Report>): void => void (signal.aborted || setState(next));
    let progress = { done: 0, total: 0 };
    const count = (event: StreamEvent): void => {
      if (event.type === 'start') progress = { done: 0, total: event.targets.length };
      else if (event.type === 'result') progress.done++;
    };
    const showProgress = (): void => show({ phase: 'running', ...progress });
    showProgress();
    const timer = setInterval(showProgress, PROGRESS_MS);
    const paused = fleet.targets.filter((target) => target.paused).map(({ name }) => name);
    try {
      const targets = selectors.length > 0 ? selectors : ['*'];
      const report = await read({ targets, exclude: paused.length > 0 ? paused : undefined, signal, count });
      show({ phase: 'done', report, paused, at: Date.now() });
    } catch (error) {
      show({ phase: 'failed', error: error as Error });
    } finally {
      clearInterval(timer);
    }
  }
  return {
    state,
    start: (read) => void run(read),
    stop(): void {
      running.current?.abort();
      setState({ phase: 'idle' });
    },
  };
}

interface SurveyPageProps<Report> {
  survey: Survey<Report>;
  verb: string;
  onStart: () => void;
  /** More controls for the form. */
  options: ReactNode;
  /** What is shown before the first run. */
  intro: ReactNode;
  /** `narrow` keeps the names that match the search. */
  children: (report: Report, narrow: (names: string[]) => string[]) => ReactNode;
}

export function SurveyPage<Report>({
  survey,
  verb,
  onStart,
  options,
  intro,
  children,
}: SurveyPageProps<Report>): ReactNode {
  const { params } = useRoute();
  const { state } = survey;
  const search = params.get('q') ?? '';
  const narrow = (names: string[]): string[] =>
    names.filter((name) => name.toLowerCase().includes(search.trim().toLowerCase()));
  return (
    <>
      <div className="toolbar">
        <form
          className="toolbar"
          onSubmit={(event) => {
            event.preventDefault();
            onStart();
          }}
        >
          <label>
            <span className="muted">Targets</span>
            <input
              className="fleet-input"
              placeholder="All, or names, groups, globs"
              spellCheck={false}
              value={params.get('targets') ?? ''}
              onChange={({ target }) => setParams({ targets: target.value })}
            />
          </label>
          <Button type="submit" variant="primary">
            {verb}
          </Button>
          {options}
        </form>
        <span className="spacer" />
        {state.phase === 'done' && (
          <div className="toolbar">
            <span className="muted small">As of {formatClock(state.at)}</span>
            <SearchBox label="Find a target" />
          </div>
        )}
      </div>
      {state.phase === 'idle' && intro}
      {state.phase === 'running' && (
        <Loading>
          <ShareBar shares={[{ tone: 'info', count: state.done }]} total={state.total} />
          <span className="numeric">
            Read {formatCount(state.done)} of {countOf(state.total, 'target')}
          </span>
          <Button small onClick={survey.stop}>
            Stop
          </Button>
        </Loading>
      )}
      {state.phase === 'failed' && <Failure error={state.error} />}
      {state.phase === 'done' && (
        <>
          {state.paused.length > 0 && (
            <Banner tone="neutral">Paused targets are left out: {listOf(state.paused)}.</Banner>
          )}
          {children(state.report, narrow)}
        </>
      )}
    </>
  );
}
