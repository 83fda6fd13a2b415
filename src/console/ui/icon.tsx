import type { ReactNode } from 'react';

/** Strokes on a grid of 16 by 16. */
const PATHS = {
  play: 'M4.5 2.8v10.4L13 8z',
  stop: 'M4 4h8v8H4z',
  pause: 'M5.5 3v10M10.5 3v10',
  check: 'M3 8.5l3.2 3.2L13 4.5',
  close: 'M4 4l8 8M12 4l-8 8',
  alert: 'M8 2.2l6.3 11.3H1.7zM8 6.5v3.2M8 11.6v.1',
  info: 'M8 1.8a6.2 6.2 0 1 0 0 12.4A6.2 6.2 0 0 0 8 1.8zM8 7.5V11M8 5.1v.1',
  clock: 'M8 1.8a6.2 6.2 0 1 0 0 12.4A6.2 6.2 0 0 0 8 1.8zM8 4.5V8l2.3 1.5',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.4 10.4l3.3 3.3',
  download: 'M8 2.5v8M4.7 7.3L8 10.5l3.3-3.2M2.8 13.5h10.4',
  refresh: 'M13.3 8a5.3 5.3 0 1 1-1.7-3.9M12.3 1.7v2.9H9.4',
  lock: 'M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2',
  pencil: 'M2.5 13.5l.7-3.2 7.8-7.8 2.5 2.5-7.8 7.8z',
  database: 'M3 4c0-2.4 10-2.4 10 0s-10 2.4-10 0v8c0 2.4 10 2.4 10 0V4M3 8c0 2.4 10 2.4 10 0',
  terminal: 'M3 4l4 4-4 4M8.5 12.5H13',
  activity: 'M1.5 8h3l2-5 3 10 2-5h3',
  list: 'M2.5 4h11M2.5 8h11M2.5 12h7',
  sun: 'M8 5.3a2.7 2.7 0 1 0 0 5.4 2.7 2.7 0 0 0 0-5.4zM8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7',
  moon: 'M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a4.9 4.9 0 0 0 7 7z',
  keyboard: 'M1.5 4h13v8.5h-13zM4.5 6.8h.1M8 6.8h.1M11.5 6.8h.1M5 9.8h6',
  up: 'M4 10l4-4 4 4',
  down: 'M4 6l4 4 4-4',
  left: 'M10 4L6 8l4 4',
  right: 'M6 4l4 4-4 4',
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): ReactNode {
  return (
    <svg className="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
