import type { ReactNode } from 'react';
import { Tabs, type Choice } from './layout.js';
import { navigate } from './router.js';
import './sections.css';

interface SectionsProps {
  title: string;
  /** Each one's id is its path. */
  sections: readonly Choice<string>[];
  current: string;
  /** A query string that stays from page to page. */
  query?: string;
  actions?: ReactNode;
  children: ReactNode;
}

/** A view with several pages, under a bar of tabs. */
export function Sections({
  title,
  sections,
  current,
  query = '',
  actions,
  children,
}: SectionsProps): ReactNode {
  return (
    <>
      <header className="sections">
        <h1>{title}</h1>
        <Tabs label={title} choices={sections} value={current} onChange={(path) => navigate(path + query)} />
        <span className="spacer" />
        {actions}
      </header>
      <div className="page" key={current}>
        {children}
      </div>
    </>
  );
}
