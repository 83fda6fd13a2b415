// How the log's gaps read.
import type { Tone } from '../ui/badge.js';
import { countOf, formatDuration, listOf } from '../ui/format.js';
import type { Scope } from './filter.js';
import type { Gap } from './history.js';

export const GAP_TONES: Record<Gap['kind'], Tone> = {
  dropped: 'danger',
  disconnected: 'danger',
  rescoped: 'neutral',
  evicted: 'neutral',
};

export function gapText(gap: Gap): string {
  switch (gap.kind) {
    case 'dropped':
      return `pgfan dropped ${countOf(gap.count, 'notice')} that this page was too slow for, from ${listOf([...new Set(gap.targets)], 2)}`;
    case 'disconnected': {
      if (gap.until === undefined) return 'Disconnected. Notices from now on are missed';
      const times = gap.count > 1 ? ` ${gap.count} times in` : ' for';
      return `Disconnected${times} ${formatDuration(gap.until - gap.time)}. Any notices meanwhile were missed`;
    }
    case 'rescoped':
      return `The filter changed. From here, the page gets ${scopeText(gap.scope)}`;
    case 'evicted':
      return `The page let go of ${countOf(gap.count, 'notice')} above this line, to bound its memory`;
  }
}

function scopeText({ targets, min }: Scope): string {
  const severities = {
    debug: 'all severities',
    log: 'LOG and up',
    notice: 'INFO and up',
    warning: 'warnings',
  };
  return `${severities[min]} from ${targets.length > 0 ? listOf(targets, 3) : 'all targets'}`;
}
