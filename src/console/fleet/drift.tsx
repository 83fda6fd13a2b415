// Groups the targets by their schema, as `pgfan drift` does.
import type { ReactNode } from 'react';
import { CatalogReader } from '../../analysis/drift/catalog-reader.js';
import { driftGroups, type DriftGroup } from '../../analysis/drift/groups.js';
import { client } from '../api/client.js';
import { Badge } from '../ui/badge.js';
import { countOf, formatCount } from '../ui/format.js';
import { Panel } from '../ui/layout.js';
import { setParams, useRoute } from '../ui/router.js';
import { Banner, Empty } from '../ui/states.js';
import {
  TargetMessages,
  errorsOf,
  NameList,
  ShareBar,
  ShortList,
  type TargetMessage,
} from '../ui/summaries.js';
import type { Fleet } from './fleet.js';
import { SurveyPage, TARGET_TIMEOUT_MS, useSurvey, type SurveyContext } from './survey.js';

interface Report {
  groups: DriftGroup[];
  failures: TargetMessage[];
  /** The targets of the groups past MAX_GROUPS. */
  others: string[];
}

const MAX_GROUPS = 50;

async function compare(
  columnOrder: boolean,
  { targets, exclude, signal, count }: SurveyContext,
): Promise<Report> {
  const options = { target: targets, exclude, columnOrder, targetTimeout: TARGET_TIMEOUT_MS };
  const reader = new CatalogReader(client, options, signal, () => ({ accept: count, close() {} }));
  const groups: DriftGroup[] = [];
  for await (const group of driftGroups(reader, await reader.survey()))
    if (groups.push(group) === MAX_GROUPS) break;
  const grouped = new Set(groups.flatMap((group) => group.targets));
  const others = reader.targets.filter((name) => !grouped.has(name) && !reader.failures.has(name));
  return { groups, failures: errorsOf(reader.failures.values()), others };
}

export function DriftPage({ fleet }: { fleet: Fleet }): ReactNode {
  const survey = useSurvey<Report>(fleet);
  const columnOrder = useRoute().params.has('columnOrder');
  const options = (
    <label>
      <input
        type="checkbox"
        checked={columnOrder}
        onChange={({ target }) => setParams({ columnOrder: target.checked ? 'true' : undefined })}
      />
      Count the order of columns
    </label>
  );
  const intro = (
    <Empty icon="database" title="Find the targets whose schema differs">
      A comparison reads the catalog of each target, and writes nothing. It says how each group of targets
      differs from the largest.
    </Empty>
  );
  return (
    <SurveyPage
      survey={survey}
      verb="Compare"
      onStart={() => survey.start((context) => compare(columnOrder, context))}
      options={options}
      intro={intro}
    >
      {(report, narrow) => <Groups {...report} narrow={narrow} />}
    </SurveyPage>
  );
}

function Groups({
  groups,
  failures,
  others,
  narrow,
}: Report & { narrow: (names: string[]) => string[] }): ReactNode {
  const compared = groups.reduce((sum, { targets }) => sum + targets.length, others.length);
  const panels = groups.flatMap(({ targets, differences }, index) => {
    const names = narrow(targets);
    if (names.length === 0) return [];
    const summary = (
      <span className="status-shares">
        {index === 0 ? (
          <Badge tone="ok">largest</Badge>
        ) : (
          <Badge tone="warn">{countOf(differences.length, 'difference')}</Badge>
        )}
        <ShareBar shares={[{ tone: index === 0 ? 'ok' : 'warn', count: targets.length }]} total={compared} />
      </span>
    );
    return (
      <Panel key={index} title={`Group ${index + 1}, ${countOf(targets.length, 'target')}`} actions={summary}>
        <div className="panel-body">
          <NameList names={names} most={12} />
        </div>
        {differences.length > 0 && (
          <div className="fleet-differences mono">
            <ShortList
              most={12}
              items={differences.map((text, place) => (
                <li key={place}>{text}</li>
              ))}
            />
          </div>
        )}
      </Panel>
    );
  });
  return (
    <>
      <Verdict
        compared={compared}
        drifted={compared - (groups[0]?.targets.length ?? 0)}
        failed={failures.length}
      />
      {failures.length > 0 && (
        <Panel title="Not compared">
          <TargetMessages messages={failures} />
        </Panel>
      )}
      {panels}
      {narrow(others).length > 0 && (
        <Panel title="In further groups">
          <div className="panel-body stack">
            <NameList names={narrow(others)} most={12} />
            <p>
              Only the {MAX_GROUPS} largest groups are described here. Choose fewer targets, or run{' '}
              <code>pgfan drift</code>.
            </p>
          </div>
        </Panel>
      )}
      {compared > 0 && panels.length + narrow(others).length === 0 && (
        <Empty icon="search" title="No target matches" />
      )}
    </>
  );
}

function Verdict({
  compared,
  drifted,
  failed,
}: Record<'compared' | 'drifted' | 'failed', number>): ReactNode {
  const rest = failed > 0 && ` ${countOf(failed, 'target')} could not be compared.`;
  if (drifted > 0)
    return (
      <Banner tone="warn">
        <strong>Drift:</strong> {formatCount(drifted)} of {countOf(compared, 'target')}{' '}
        {drifted === 1 ? 'is' : 'are'} not like the largest group.{rest}
      </Banner>
    );
  if (compared < 2)
    return (
      <Banner tone={failed > 0 ? 'warn' : 'neutral'}>A comparison takes at least two targets.{rest}</Banner>
    );
  return (
    <Banner tone={failed > 0 ? 'warn' : 'ok'}>
      <strong>No drift</strong> among {countOf(compared, 'target')}.{rest}
    </Banner>
  );
}
