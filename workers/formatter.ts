// The piscina task that formats for a sink with more than one worker.
import { Piscina } from 'piscina';
import { RingBuffer, type RingMemory } from '../src/notices/ring-buffer.js';
import { BlockFormatter, type BlockRange } from './delivery/block-formatter.js';

export interface FormatterData {
  ring: RingMemory;
  buffers: SharedArrayBuffer[];
}

const data = Piscina.workerData as FormatterData;
const ring = new RingBuffer(data.ring);
const formatters = data.buffers.map((buffer) => new BlockFormatter(ring, buffer));

export default function format({ range, buffer }: { range: BlockRange; buffer: number }): number {
  return formatters[buffer]!.format(range);
}
