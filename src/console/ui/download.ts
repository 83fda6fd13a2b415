/** The browser reads the file after the click has returned. */
const KEEP_MS = 60_000;

/** A Blob takes its bytes off the page's heap, but is costly to make. */
const CHUNKS_PER_BLOB = 32;

/** Saves a CSV file once all of it has come. If the chunks throw, nothing is saved. */
export async function saveFile(name: string, chunks: AsyncIterable<Uint8Array | string>): Promise<void> {
  const parts: Blob[] = [];
  let pending: BlobPart[] = [];
  for await (const chunk of chunks) {
    if (pending.push(chunk as BlobPart) < CHUNKS_PER_BLOB) continue;
    parts.push(new Blob(pending));
    pending = [];
  }
  const href = URL.createObjectURL(new Blob([...parts, ...pending], { type: 'text/csv' }));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
}
