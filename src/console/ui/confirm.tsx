import { useState, type ReactNode } from 'react';
import { Button } from './button.js';
import { Dialog } from './dialog.js';
import { Banner } from './states.js';

export interface Question {
  title: string;
  /** The text of the button that goes ahead. */
  verb: string;
  body: ReactNode;
  danger?: boolean;
  act: () => Promise<unknown>;
}

/** Asks before an action, and stays open until that has succeeded. */
export function Confirm({
  title,
  verb,
  body,
  danger,
  act,
  onClose,
}: Question & { onClose: () => void }): ReactNode {
  const [isBusy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();
  const goAhead = (): void => {
    if (isBusy) return;
    setBusy(true);
    setError(undefined);
    act().then(onClose, (error: Error) => {
      setError(error);
      setBusy(false);
    });
  };
  const actions = (
    <>
      <Button data-autofocus onClick={onClose}>
        {isBusy || error ? 'Close' : 'Back'}
      </Button>
      <Button variant={danger ? 'danger' : 'primary'} aria-disabled={isBusy} onClick={goAhead}>
        {isBusy && <span className="spinner" />}
        {verb}
      </Button>
    </>
  );
  return (
    <Dialog title={title} onClose={onClose} actions={actions}>
      {body}
      {error && <Banner tone="danger">{error.message}</Banner>}
    </Dialog>
  );
}

/** Render `dialog` outside any list, since a poll may remove the row that asked. */
export function useConfirm(): { ask: (question: Question) => void; dialog: ReactNode } {
  const [question, setQuestion] = useState<Question>();
  // An action may end after its dialog was closed, and must not close a later one.
  const close = (): void => setQuestion((open) => (open === question ? undefined : open));
  return { ask: setQuestion, dialog: question && <Confirm {...question} onClose={close} /> };
}
