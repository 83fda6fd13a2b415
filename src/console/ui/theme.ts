import { readStored, writeStored } from '../api/storage.js';
import { Store } from './store.js';

export type Theme = 'light' | 'dark';

const prefersDark = matchMedia('(prefers-color-scheme: dark)');
const systemTheme = (): Theme => (prefersDark.matches ? 'dark' : 'light');

/** The theme in use. A canvas must be drawn again when it changes. */
export const theme = new Store<Theme>(systemTheme());

function applyTheme(): void {
  const stored = readStored('localStorage', 'theme');
  show(stored === 'light' || stored === 'dark' ? stored : systemTheme());
}

function show(next: Theme): void {
  document.documentElement.dataset.theme = next;
  theme.set(next);
}

applyTheme();
prefersDark.addEventListener('change', applyTheme);

/** Choosing the system's own theme goes back to following the system. */
export function toggleTheme(): void {
  const next = theme.get() === 'dark' ? 'light' : 'dark';
  writeStored('localStorage', 'theme', next === systemTheme() ? undefined : next);
  show(next);
}

/** The current value of a color token such as `--series-1`, in a form that a canvas takes. */
export function colorOf(token: string): string {
  const probe = document.body.appendChild(document.createElement('span'));
  probe.style.color = `var(${token})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
