// What the system says about this process's file descriptors.
import { closeSync, openSync, readdirSync, readFileSync } from 'node:fs';
import { devNull } from 'node:os';
import { SetupError } from '../errors.js';

export const DESCRIPTOR_REMEDY = 'raise the limit on open files (ulimit -n, or LimitNOFILE under systemd)';

/** EMFILE is the limit of the process, and ENFILE that of the system. */
export function isOutOfDescriptors(error: unknown): boolean {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return code === 'EMFILE' || code === 'ENFILE';
}

/** The error for a start that the limit does not allow. */
export function tooFewDescriptors(): SetupError {
  return new SetupError(`there are too few file descriptors to start; ${DESCRIPTOR_REMEDY} to 1024 or more`);
}

export function throwIfOutOfDescriptors(): void {
  try {
    closeSync(openSync(devNull, 'r'));
  } catch (error) {
    if (isOutOfDescriptors(error)) throw error;
  }
}

/** Undefined on a system without /proc, and while no descriptor is free to read it with. */
export function openFileLimit(): number | undefined {
  try {
    return (
      Number(/^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'latin1'))?.[1]) || undefined
    );
  } catch {
    return undefined;
  }
}

/** Returns `exhausted` if no descriptor is free to count with, and undefined on a system without /proc. */
export function countOpenFiles(): number | 'exhausted' | undefined {
  try {
    // The listing includes the descriptor through which it is read.
    return readdirSync('/proc/self/fd').length - 1;
  } catch (error) {
    return isOutOfDescriptors(error) ? 'exhausted' : undefined;
  }
}
