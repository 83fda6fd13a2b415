export type Colorize = (text: string) => string;

/** How text is shown on one stream. */
export interface TerminalStyle extends Record<'bold' | 'dim' | 'red' | 'green' | 'yellow', Colorize> {
  /** The width in columns, or Infinity if the stream is not a terminal. */
  readonly width: number;
  readonly isScreen: boolean;
}

const DEFAULT_WIDTH = 80;

export function styleOf(
  stream: { isTTY?: boolean; columns?: number },
  env: NodeJS.ProcessEnv = process.env,
): TerminalStyle {
  const coloured = stream.isTTY && !env.NO_COLOR && env.TERM !== 'dumb';
  const colorize = (code: number): Colorize =>
    coloured ? (text) => `\x1b[${code}m${text}\x1b[0m` : (text) => text;
  return {
    get width(): number {
      return stream.isTTY ? stream.columns || DEFAULT_WIDTH : Infinity;
    },
    isScreen: stream.isTTY === true,
    bold: colorize(1),
    dim: colorize(2),
    red: colorize(31),
    green: colorize(32),
    yellow: colorize(33),
  };
}
