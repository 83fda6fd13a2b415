import type { ReactNode } from 'react';
import { Button } from '../button.js';
import { Dialog } from '../dialog.js';
import { countOf, formatCount } from '../format.js';

/** Laying out more text than this would stall the page. */
const MAX_CHARACTERS = 100_000;

/** The Clipboard API is missing on plain HTTP, but a copy event may always set the clipboard. */
export function copyText(text: string): void {
  const fill = (event: ClipboardEvent): void => {
    event.clipboardData?.setData('text/plain', text);
    event.preventDefault();
  };
  document.addEventListener('copy', fill);
  document.execCommand('copy');
  document.removeEventListener('copy', fill);
}

export function ValueDialog({
  title,
  text,
  onClose,
}: {
  title: string;
  text: string | null;
  onClose: () => void;
}): ReactNode {
  const actions = (
    <>
      <Button onClick={() => copyText(text ?? '')}>Copy</Button>
      <Button data-autofocus onClick={onClose}>
        Close
      </Button>
    </>
  );
  return (
    <Dialog wide title={title} onClose={onClose} actions={actions}>
      <pre className="code-block whole-value" tabIndex={0}>
        {text?.slice(0, MAX_CHARACTERS) ?? <span className="null">NULL</span>}
      </pre>
      {text !== null && text.length > MAX_CHARACTERS && (
        <p className="muted">
          These are the first {formatCount(MAX_CHARACTERS)} of {countOf(text.length, 'character')}. Copy takes
          them all.
        </p>
      )}
    </Dialog>
  );
}
