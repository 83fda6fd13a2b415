// SQL that gives the journal's times as milliseconds.

/** Since 1970. */
export const msOf = (time: string): string => `floor(extract(epoch FROM ${time}) * 1000)::int8`;

export const msSince = (time: string): string =>
  `(extract(epoch FROM clock_timestamp() - ${time}) * 1000)::float8`;
