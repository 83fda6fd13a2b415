/** The browser reads the file after the click has returned. */
const KEEP_MS = 60_000;

/** Saves a CSV file once all of it has come. If the chunks throw, nothing is saved. */
export async function saveFile(name: string, chunks: AsyncIterable<Uint8Array | string>): Promise<void> {
  const parts: Blob[] = [];
  for await (const chunk of chunks) parts.push(new Blob([chunk as BlobPart]));
  const href = URL.createObjectURL(new Blob(parts, { type: 'text/csv' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
}
