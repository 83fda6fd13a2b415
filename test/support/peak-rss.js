import { existsSync, readFileSync } from 'node:fs';

const STATUS = '/proc/self/status';

/** This process's peak RSS. On Linux, `maxRSS` starts at the size of the process that started this one. */
export function ownPeakRssKb() {
  if (!existsSync(STATUS)) return process.resourceUsage().maxRSS;
  return Number(/^VmHWM:\s*(\d+) kB/m.exec(readFileSync(STATUS, 'utf8'))[1]);
}
