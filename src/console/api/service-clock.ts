// The service's time. What it has started is measured by this, since a browser's clock may be off by any amount.

/** The Date header is rounded down to this. */
const RESOLUTION_MS = 1000;

let offsetMs = 0;

export const serviceNow = (): number => Date.now() + offsetMs;

/** An answer's date bounds the offset, which moves only as far as it must. `sentAt` is by the browser's clock. */
export function noteServiceDate(header: string | null, sentAt: number): void {
  const date = Date.parse(header ?? '');
  if (Number.isNaN(date)) return;
  offsetMs = Math.min(Math.max(offsetMs, date - Date.now()), date + RESOLUTION_MS - sentAt);
}
