import { createReadStream } from 'node:fs';
import { createInterface } from 'node:readline';

/** Counts the lines that hold the whole of `message`, and the most bytes that one has beside it. */
export async function tallyLog(file: string, message: string) {
  let lines = 0;
  let longestBytes = 0;
  for await (const line of createInterface({ input: createReadStream(file) })) {
    if (!line.includes(message)) continue;
    lines++;
    longestBytes = Math.max(longestBytes, Buffer.byteLength(`${line}\n`));
  }
  return { lines, extraBytes: lines > 0 ? longestBytes - Buffer.byteLength(message) : NaN };
}
