import type { ReactNode } from 'react';
import { Tabs, type Choice } from './layout.js';
import { navigate } from './router.js';
import './sections.css';

interface SectionsProps {
  title: string;
  /** Each one's id is its path. A view of one page has none. */
  sections?: readonly Choice<string>[];
  current?: string;
  /** A query string that stays from page to page. */
  query?: string;
  actions?: ReactNode;
  children: ReactNode;
}

/** A view under a bar with its title, its actions, and a tab for each of its pages. */
export function Sections({
  title,
  sections,
  current = '',
  query = '',
  actions,
  children,
}: SectionsProps): ReactNode {
  return (
    <>
      <header className="sections">
        <h1>{title}</h1>
        {sections && (
          <Tabs
            label={title}
            choices={sections}
            value={current}
            onChange={(path) => navigate(path + query)}
          />
        )}
        <span className="spacer" />
        <div className="toolbar">{actions}</div>
      </header>
      <div className="page" key={current}>
        {children}
      </div>
    </>
  );
}
