import type { ReactNode } from 'react';
import { useRights } from '../api/client.js';
import { Segmented } from '../ui/layout.js';
import { setParams, useRoute } from '../ui/router.js';
import { Sections } from '../ui/sections.js';
import { NoSuchPage } from '../ui/states.js';
import { JobPage } from './job.js';
import { JobsPage } from './jobs.js';
import { RunningPage } from './running.js';
import { SchedulesPage } from './schedules.js';
import './work.css';

const SECTIONS = [
  { id: 'work', label: 'Running', Page: RunningPage },
  { id: 'work/jobs', label: 'Jobs', Page: JobsPage },
  { id: 'work/schedules', label: 'Schedules', Page: SchedulesPage },
];

const OWNERS = [
  { id: 'all', label: "Everyone's" },
  { id: 'mine', label: 'Mine' },
];

export default function WorkView(): ReactNode {
  const { segments, params } = useRoute();
  const { isAdmin, hasToken } = useRights();
  const [, page, jobId, jobTab] = segments;
  if (page === 'jobs' && jobId !== undefined)
    return (
      <Sections title="Work" sections={SECTIONS} current="work/jobs">
        <JobPage key={jobId} id={jobId} tab={jobTab} all={isAdmin} />
      </Sections>
    );

  const isMine = params.has('mine');
  const path = segments.join('/');
  const Page = SECTIONS.find(({ id }) => id === path)?.Page;
  const owners = isAdmin && hasToken && (
    <Segmented
      label="Whose work"
      choices={OWNERS}
      value={isMine ? 'mine' : 'all'}
      onChange={(id) => setParams({ mine: id === 'mine' ? 'true' : undefined })}
    />
  );
  return (
    <Sections
      title="Work"
      sections={SECTIONS}
      current={path}
      query={isMine ? '?mine=true' : ''}
      actions={owners}
    >
      {Page ? <Page all={isAdmin && !isMine} /> : <NoSuchPage home="work" title="Work" />}
    </Sections>
  );
}
