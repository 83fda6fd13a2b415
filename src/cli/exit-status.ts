export const Exit = {
  ok: 0,
  /** A target failed, a reduce was refused, or the outcome is unknown. */
  failed: 1,
  /** Nothing ran. */
  badCall: 2,
  drift: 3,
  // What a shell reports for a program that these signals ended.
  SIGHUP: 129,
  SIGINT: 130,
  SIGPIPE: 141,
  SIGTERM: 143,
} as const;
