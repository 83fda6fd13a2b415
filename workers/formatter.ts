// The piscina task that formats for a sink with more than one worker.
import { Piscina } from 'piscina';
import { Ring, type RingMemory } from '../src/notices/ring.js';
import { SpanFormatter, type Span } from './delivery/format.js';

export interface FormatterData {
  ring: RingMemory;
  buffers: SharedArrayBuffer[];
}

const data = Piscina.workerData as FormatterData;
const ring = new Ring(data.ring);
const formatters = data.buffers.map((buffer) => new SpanFormatter(ring, buffer));

export default function format({ span, buffer }: { span: Span; buffer: number }): number {
  return formatters[buffer]!.format(span);
}
