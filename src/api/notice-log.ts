// The lines of the live notice log.
/* eslint @typescript-eslint/no-empty-object-type: ['error', { allowInterfaces: 'with-single-extends' }] */
import Type, { type Static, type TSchema } from 'typebox';
import { diagnosticFields, notice } from './query-answer.js';
import { named } from './schema.js';

const { Optional, Integer, Union, String: Text } = Type;

const logFields = {
  /** The level as pino numbers it. */
  level: Integer(),
  time: Integer(),
  target: Text(),
  msg: Text(),
};

const noticeLine = named('NoticeLine', {
  ...logFields,
  queryId: Text(),
  label: Optional(Text()),
  severity: notice.properties.severity,
  ...diagnosticFields,
});
export interface NoticeLine extends Static<typeof noticeLine> {}

const gapLine = named(
  'GapLine',
  { ...logFields, dropped: Integer() },
  'Stands for notices that the reader was too slow for.',
);
/** Stands for notices that the reader was too slow for. */
export interface GapLine extends Static<typeof gapLine> {}

export const logLine: TSchema = Union([noticeLine, gapLine], {
  title: 'LogLine',
  description: "One line of the notice log, in pino's format.",
});
export type LogLine = NoticeLine | GapLine;
