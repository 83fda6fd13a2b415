// Paths here are relative to the console's root, such as `work/jobs/ID?failed=true`.
import type { AnchorHTMLAttributes, MouseEvent, ReactNode } from 'react';
import { CONSOLE_URL } from '../api/urls.js';
import { Store, useStore } from './store.js';

export interface Route {
  /** The path's parts, decoded. The first names the view. */
  segments: string[];
  params: URLSearchParams;
}

const route = new Store(readRoute());
addEventListener('popstate', () => route.set(readRoute()));

function readRoute(): Route {
  const segments = location.pathname.slice(CONSOLE_URL.pathname.length).split('/').filter(Boolean);
  return { segments: segments.map(decodeSegment), params: new URLSearchParams(location.search) };
}

function decodeSegment(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export function useRoute(): Route {
  return useStore(route);
}

export function navigate(to: string, { replace = false } = {}): void {
  history[replace ? 'replaceState' : 'pushState'](null, '', new URL(to, CONSOLE_URL));
  route.set(readRoute());
}

/** Changes parameters of the current URL without a new entry in the history. An empty value removes one. */
export function setParams(changes: Record<string, string | undefined>): void {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  navigate(url.href, { replace: true });
}

export function Link({ to, ...rest }: { to: string } & AnchorHTMLAttributes<HTMLAnchorElement>): ReactNode {
  const follow = (event: MouseEvent): void => {
    if (event.button !== 0 || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(to);
  };
  return <a {...rest} href={new URL(to, CONSOLE_URL).href} onClick={follow} />;
}
