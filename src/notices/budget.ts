// Divides notices.bufferBytes among the sinks and their buffers. Each buffer is allocated once, at the size given here.
import type { NoticesConfig } from '../config/types.js';
import { MAX_ESCAPE_GROWTH } from '../values/json-string.js';

const KB = 1024;
const MB = 1024 * KB;

const LARGEST_NOTICE_BYTES = MB;
const LARGEST_BLOCK_BYTES = 64 * KB;
const SMALLEST_BUFFER_BYTES = 64 * KB;
/** The sinks share this much for their overflows, beyond notices.bufferBytes. */
const OVERFLOWS_BYTES = 48 * MB;
const LARGEST_OVERFLOW_BYTES = 16 * MB;
/** Offsets into a ring are 32-bit integers. */
const LARGEST_RING_BYTES = 2047 * MB;
/** A line buffer keeps this much room for the longest source JSON. */
export const SOURCE_ROOM_BYTES = 16 * KB;

/** By severity, how full a queue may be and still take a notice. The last tenth is the reserve for WARNINGs. */
export const FILL_LIMITS = [0.7, 0.8, 0.9, 0.9, 1];

/** One sink's part of the budget. */
export interface SinkBudget {
  /** The size of the queue, which is the ring that the main thread fills. */
  queueBytes: number;
  /** The size of the ring between the spool and the sink, or 0 without a spool. */
  deliveryRingBytes: number;
  /** The size of the ring for what the queue cannot take while the spool's thread lacks CPU. */
  overflowBytes: number;
  /** The size of each worker's buffer for formatted lines. */
  linesBytes: number;
  /** A block takes no further notice past this size. */
  blockBytes: number;
  /** A larger notice is cut, so that its line fits `linesBytes` however much of it needs escaping. */
  noticeBytes: number;
}

export function sinkBudgetOf({ bufferBytes, sinks, workers, spool }: NoticesConfig): SinkBudget {
  const total = bufferBytes / Math.max(sinks.length, 1);
  const linesBytes = bounded(
    total / 4 / workers,
    LARGEST_NOTICE_BYTES * MAX_ESCAPE_GROWTH + SOURCE_ROOM_BYTES,
  );
  const deliveryRingBytes = spool ? bounded(total / 8, LARGEST_RING_BYTES) : 0;
  const queueBytes = bounded(total - linesBytes * workers - deliveryRingBytes, LARGEST_RING_BYTES);
  return {
    queueBytes,
    deliveryRingBytes,
    overflowBytes: bounded(OVERFLOWS_BYTES / sinks.length, LARGEST_OVERFLOW_BYTES),
    linesBytes,
    blockBytes: Math.min(LARGEST_BLOCK_BYTES, Math.floor(queueBytes / 64)),
    noticeBytes: Math.floor((linesBytes - SOURCE_ROOM_BYTES) / MAX_ESCAPE_GROWTH),
  };
}

function bounded(bytes: number, largest: number): number {
  return Math.floor(Math.max(SMALLEST_BUFFER_BYTES, Math.min(bytes, largest)));
}
