import type { ComponentProps, ReactNode } from 'react';
import { classes } from './format.js';
import { Icon } from './icon.js';
import { setParams, useRoute } from './router.js';

interface SearchProps extends ComponentProps<'input'> {
  /** It is the placeholder too, unless there is another. */
  label: string;
}

export function SearchInput({ label, className, ...rest }: SearchProps): ReactNode {
  return (
    <span className={classes('search-box', className)}>
      <Icon name="search" />
      <input type="search" aria-label={label} placeholder={label} {...rest} />
    </span>
  );
}

/** A search whose text is the URL's `q`. */
export function SearchBox(props: SearchProps): ReactNode {
  const value = useRoute().params.get('q') ?? '';
  return <SearchInput {...props} value={value} onChange={({ target }) => setParams({ q: target.value })} />;
}
