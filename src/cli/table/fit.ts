export interface Heading {
  name: string;
  numeric?: boolean;
}

export const GAP = 2;
/** Of the sign after a value that goes on below. It stands in the gap, or after the last column. */
export const MARK_WIDTH = 1;

/** Text narrower than this is hard to read, and a wrapped number is easy to misread. */
const NARROWEST = { text: 16, number: 40 };

/** In a file or a pipe, a longer value overhangs its column, and the other rows are not padded to it. */
const WIDEST_PADDING = 500;

/** The columns' widths, with the widest narrowed until all fit. Undefined if they cannot stand side by side. */
export function fitWidths(headings: Heading[], needed: number[], screenWidth: number): number[] | undefined {
  if (screenWidth === Infinity) return needed.map((width) => Math.min(width, WIDEST_PADDING));
  const room = screenWidth - GAP * (needed.length - 1) - MARK_WIDTH;
  for (let cap = Math.max(room, NARROWEST.text); cap >= NARROWEST.text; cap--) {
    const widths = needed.map((width, column) =>
      Math.min(width, headings[column]!.numeric ? Math.max(cap, NARROWEST.number) : cap),
    );
    if (widths.reduce((sum, width) => sum + width, 0) <= room) return widths;
  }
  return undefined;
}
