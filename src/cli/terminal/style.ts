export type Paint = (text: string) => string;

/** How text is shown on one stream. */
export interface Style extends Record<'bold' | 'dim' | 'red' | 'green' | 'yellow', Paint> {
  /** Infinity where the stream is not a terminal. */
  readonly width: number;
}

const DEFAULT_WIDTH = 80;

export function styleOf(
  stream: { isTTY?: boolean; columns?: number },
  env: NodeJS.ProcessEnv = process.env,
): Style {
  const coloured = stream.isTTY && !env.NO_COLOR && env.TERM !== 'dumb';
  const paint = (code: number): Paint =>
    coloured ? (text) => `\x1b[${code}m${text}\x1b[0m` : (text) => text;
  return {
    get width(): number {
      return stream.isTTY ? stream.columns || DEFAULT_WIDTH : Infinity;
    },
    bold: paint(1),
    dim: paint(2),
    red: paint(31),
    green: paint(32),
    yellow: paint(33),
  };
}
