// The lines of the live notice log.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import { named } from './common.js';
import { integer, optional, string, union, type Infer, type Schema } from './json-schema.js';
import { diagnosticFields, notice } from './query-answer.js';

const logFields = {
  /** The level as pino numbers it. */
  level: integer(),
  time: integer(),
  target: string(),
  msg: string(),
};

const noticeLine = named('NoticeLine', {
  ...logFields,
  queryId: string(),
  label: optional(string()),
  severity: notice.properties.severity,
  ...diagnosticFields,
});
export interface NoticeLine extends Infer<typeof noticeLine> {}

const gapLine = named(
  'GapLine',
  { ...logFields, dropped: integer() },
  'Stands for notices that the reader was too slow for.',
);
/** Stands for notices that the reader was too slow for. */
export interface GapLine extends Infer<typeof gapLine> {}

export const logLine: Schema = union([noticeLine, gapLine], {
  title: 'LogLine',
  description: "One line of the notice log, in pino's format.",
});
export type LogLine = NoticeLine | GapLine;
