import { setImmediate as nextTurn } from 'node:timers/promises';
import { byteLengthOf, memoryOf, SLICE_BYTES, toChunks, type JsonParts } from '../output/json.js';
import { ownCopy } from './job-notices.js';

/** A larger result wastes little of the chunks that it lies in, and stays there. */
export const WORTH_COPYING_BYTES = 32 * 1024;

/** Results that follow one another, with commas between them. */
interface ResultBlock {
  json: JsonParts;
  /** Where each result begins. A block of several results is one buffer. */
  starts: Uint32Array;
}

/** An estimate of a block's own objects. */
const BLOCK_BYTES = 256;

/** A finished job's results in finishing order, kept so that what is counted is what is held. */
export class JobResults {
  count = 0;
  bytes = 0;
  private readonly blocks: ResultBlock[] = [];

  /** Works a slice in each turn of the event loop, and points each result at its copy so that the original is freed. */
  static async compact(results: { json: JsonParts }[]): Promise<JobResults> {
    const kept = new JobResults();
    let small: { json: JsonParts }[] = [];
    let workBytes = 0;
    for (const result of results) {
      const length = byteLengthOf(result.json);
      if (length <= WORTH_COPYING_BYTES) small.push(result);
      workBytes += Math.min(length, WORTH_COPYING_BYTES);
      if (length > WORTH_COPYING_BYTES || workBytes >= SLICE_BYTES) {
        kept.addCopies(small);
        small = [];
      }
      if (length > WORTH_COPYING_BYTES) kept.add({ json: result.json, starts: new Uint32Array(1) });
      if (workBytes < SLICE_BYTES) continue;
      workBytes = 0;
      await nextTurn();
    }
    kept.addCopies(small);
    return kept;
  }

  /** The results after the first `after`, as items that each hold one or more. */
  after(after: number): JsonParts[] {
    const items: JsonParts[] = [];
    let skip = after;
    for (const { json, starts } of this.blocks) {
      if (skip <= 0) items.push(json);
      else if (skip < starts.length) items.push([(json[0] as Buffer).subarray(starts[skip])]);
      skip -= starts.length;
    }
    return items;
  }

  private addCopies(results: { json: JsonParts }[]): void {
    if (results.length === 0) return;
    const copy = ownCopy(toChunks(results.flatMap(({ json }, index) => (index > 0 ? [',', ...json] : json))));
    const starts = new Uint32Array(results.length);
    let at = 0;
    results.forEach((result, index) => {
      starts[index] = at;
      result.json = [copy.subarray(at, (at += byteLengthOf(result.json)))];
      at++;
    });
    this.add({ json: [copy], starts });
  }

  private add(block: ResultBlock): void {
    this.blocks.push(block);
    this.count += block.starts.length;
    this.bytes += BLOCK_BYTES + memoryOf(block.json) + block.starts.byteLength;
  }
}
