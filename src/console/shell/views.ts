import { lazy } from 'react';

/** Each view is loaded when it is first shown. It reads the rest of its path with `useRoute`. */
export const VIEWS = [
  { path: 'query', title: 'Query', icon: 'terminal', View: lazy(() => import('../query/query-view.js')) },
  { path: 'fleet', title: 'Fleet', icon: 'database', View: lazy(() => import('../fleet/fleet-view.js')) },
  { path: 'work', title: 'Work', icon: 'activity', View: lazy(() => import('../work/work-view.js')) },
  { path: 'notices', title: 'Notices', icon: 'list', View: lazy(() => import('../notices/notices-view.js')) },
] as const;

/** Notices goes on behind the other views, so the way back to it keeps its filter. */
let noticesQuery = '';

export function noteVisit(path: string): void {
  if (path === 'notices') noticesQuery = location.search;
}

export const linkTo = ({ path }: (typeof VIEWS)[number]): string =>
  path === 'notices' ? path + noticesQuery : path;
