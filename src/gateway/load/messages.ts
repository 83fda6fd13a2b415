// The wording that a load's errors share.
import type { LoadOptions } from '../../api/load.js';
import { Refusal } from '../../errors.js';

const MAX_QUOTED_CHARACTERS = 70;

/** Names an option both as the command's flag and as the query parameter, since the message may reach either caller. */
export function option(name: keyof LoadOptions, value: string): string {
  return `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)} ${value} (${name}=${value})`;
}

export function quoted(text: string): string {
  return JSON.stringify(
    text.length > MAX_QUOTED_CHARACTERS ? `${text.slice(0, MAX_QUOTED_CHARACTERS)}...` : text,
  );
}

export function counted(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`;
}

export function badFile(cause: string): Refusal {
  return new Refusal('invalid_request', `${cause}; nothing was loaded`);
}
