import { useEffect, useEffectEvent, type ReactNode } from 'react';
import { CONSOLE_URL } from '../api/urls.js';
import { Button } from '../ui/button.js';
import { Dialog } from '../ui/dialog.js';
import { MODIFIER } from '../ui/keys.js';
import { navigate } from '../ui/router.js';
import { linkTo, VIEWS } from './views.js';

const SHORTCUTS: [action: string, ...keys: string[]][] = [
  ...VIEWS.map(({ title }, index): [string, string] => [`Go to ${title}`, String(index + 1)]),
  ["Go to the view's search box", '/'],
  ['Run the query, or the selected part', MODIFIER, 'Enter'],
  ['Cancel the query', MODIFIER, '.'],
  ['Complete a name in the editor', 'Ctrl', 'Space'],
  ['Show the whole value of a cell', 'Enter'],
  ['Copy a cell', MODIFIER, 'C'],
  ['Pause or resume, in the list of notices', 'Space'],
  ['Show this list', '?'],
];

/** The shortcuts of one key. They are off while the user types, and in a dialog. */
export function useShortcuts(showHelp: () => void): void {
  const onKeyDown = useEffectEvent((event: KeyboardEvent) => {
    const [source] = event.composedPath();
    const isTyping =
      source instanceof HTMLElement &&
      (source.isContentEditable || source.matches('input, select, textarea'));
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog[open]'))
      return;
    const view = VIEWS[Number(event.key) - 1];
    if (view) navigate(linkTo(view));
    else if (event.key === '/') document.querySelector<HTMLElement>('main input[type=search]')?.focus();
    else if (event.key === '?') showHelp();
    else return;
    event.preventDefault();
  });
  useEffect(() => {
    addEventListener('keydown', onKeyDown);
    return () => removeEventListener('keydown', onKeyDown);
  }, []);
}

export function ShortcutsDialog({ onClose }: { onClose: () => void }): ReactNode {
  const actions = (
    <>
      <a className="licenses small" href={new URL('licenses.txt', CONSOLE_URL).href} target="_blank">
        Third-party licenses
      </a>
      <Button data-autofocus onClick={onClose}>
        Close
      </Button>
    </>
  );
  return (
    <Dialog title="Keyboard shortcuts" onClose={onClose} actions={actions}>
      <dl className="shortcuts">
        {SHORTCUTS.map(([action, ...keys]) => (
          <div key={action}>
            <dt>{action}</dt>
            <dd>
              {keys.map((key) => (
                <kbd key={key}>{key}</kbd>
              ))}
            </dd>
          </div>
        ))}
      </dl>
    </Dialog>
  );
}
