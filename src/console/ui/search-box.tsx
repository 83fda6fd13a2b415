import type { ReactNode } from 'react';
import { setParams, useRoute } from './router.js';

/** A search whose text is the URL's `q`. */
export function SearchBox({ label, className }: { label: string; className?: string }): ReactNode {
  return (
    <input
      type="search"
      className={className}
      aria-label={label}
      placeholder={label}
      value={useRoute().params.get('q') ?? ''}
      onChange={({ target }) => setParams({ q: target.value })}
    />
  );
}
