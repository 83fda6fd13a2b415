export function quantile(values: number[], fraction: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const position = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(position)];
  return below + (sorted[Math.ceil(position)] - below) * (position % 1);
}

export const median = (values: number[]) => quantile(values, 0.5);
export const worst = (values: number[]) => quantile(values, 1);
export const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
export const mean = (values: number[]) => sum(values) / values.length;

/** Half the width of the median's 95% confidence interval, as in the notch of a box plot. */
export function noiseOfMedian(values: number[]): number {
  return (1.57 * (quantile(values, 0.75) - quantile(values, 0.25))) / Math.sqrt(values.length);
}

/** Whole numbers and those from 100 up have no decimals; the rest have about three digits. */
export function figure(value: number): string {
  if (!Number.isFinite(value)) return 'n/a';
  const decimals = Number.isInteger(value) || value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return value.toLocaleString('en', { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}
