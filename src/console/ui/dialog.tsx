import { useId, useLayoutEffect, useRef, type ReactNode } from 'react';
import { classes } from './format.js';

interface DialogProps {
  title: string;
  /** Called for Escape. */
  onClose: () => void;
  /** The buttons at the foot. */
  actions: ReactNode;
  wide?: boolean;
  children: ReactNode;
}

/** A modal dialog, open for as long as it is rendered. The focus goes to the element with `data-autofocus`, if any. */
export function Dialog({ title, onClose, actions, wide, children }: DialogProps): ReactNode {
  const ref = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const dialog = ref.current!;
    dialog.showModal();
    dialog.querySelector<HTMLElement>('[data-autofocus]')?.focus();
    return () => dialog.close();
  }, []);
  return (
    <dialog
      ref={ref}
      className={classes('dialog', wide && 'wide')}
      aria-labelledby={titleId}
      onCancel={onClose}
    >
      <h2 id={titleId}>{title}</h2>
      <div className="dialog-body">{children}</div>
      <footer>{actions}</footer>
    </dialog>
  );
}
