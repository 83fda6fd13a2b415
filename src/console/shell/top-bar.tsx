import { useState, type ReactNode } from 'react';
import { login, signOut } from '../api/client.js';
import { Badge } from '../ui/badge.js';
import { Button } from '../ui/button.js';
import { Icon } from '../ui/icon.js';
import { Link } from '../ui/router.js';
import { useStore } from '../ui/store.js';
import { theme, toggleTheme } from '../ui/theme.js';
import logo from './logo.svg';
import { ShortcutsDialog, useShortcuts } from './shortcuts.js';
import { linkTo, VIEWS } from './views.js';

export function TopBar({ path }: { path: string }): ReactNode {
  const current = useStore(login);
  const isDark = useStore(theme) === 'dark';
  const [showsShortcuts, setShowsShortcuts] = useState(false);
  useShortcuts(() => setShowsShortcuts(true));
  return (
    <header className="top-bar">
      <span className="brand">
        <img src={logo} alt="" width={22} height={22} />
        pgfan
      </span>
      <nav aria-label="Views">
        {VIEWS.map((view) => (
          <Link key={view.path} to={linkTo(view)} aria-current={view.path === path ? 'page' : undefined}>
            <Icon name={view.icon} />
            {view.title}
          </Link>
        ))}
      </nav>
      <span className="spacer" />
      {current.state === 'signedIn' && current.hasToken && (
        <>
          <span className="truncate">{current.identity.name}</span>
          <Badge title="What this token may do">{current.identity.access}</Badge>
          <Button variant="ghost" onClick={signOut}>
            Sign out
          </Button>
        </>
      )}
      <Button
        variant="ghost"
        icon="keyboard"
        title="Keyboard shortcuts"
        onClick={() => setShowsShortcuts(true)}
      />
      <Button
        variant="ghost"
        icon={isDark ? 'sun' : 'moon'}
        title={isDark ? 'Light theme' : 'Dark theme'}
        onClick={toggleTheme}
      />
      {showsShortcuts && <ShortcutsDialog onClose={() => setShowsShortcuts(false)} />}
    </header>
  );
}
