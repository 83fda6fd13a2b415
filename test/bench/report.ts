import { figure } from './statistics.js';

type ReportCell = string | number;

export interface Goal {
  what: string;
  value: number;
  unit?: string;
  atMost?: number;
  atLeast?: number;
  /** How far this run's noise may take the value past `atMost`. */
  noise?: number;
}

/** Each peer's median time on one workload, over dblink's. */
export interface Ratios {
  workload: string;
  peers: { name: string; ratio: number }[];
}

/** Prints findings as they come, and keeps them for the Markdown file and the charts. */
export class BenchReport {
  readonly failures: string[] = [];
  readonly ratios: Ratios[] = [];
  /** SVG text, by file name. */
  readonly charts = new Map<string, string>();
  private readonly blocks: string[] = [];
  private section = '';

  /** In a quick run, goals are not judged. Checks always are. */
  constructor(
    private readonly quick: boolean,
    private readonly print: (text: string) => void = console.log,
  ) {}

  heading(name: string, title: string) {
    this.section = name;
    this.print(`\n${name}: ${title}`);
    this.blocks.push(`### \`${name}\`: ${title}`);
  }

  note(text: string) {
    this.print(`  ${text}`);
    const item = `- ${text}`;
    if (this.blocks.at(-1)?.startsWith('- ')) this.blocks[this.blocks.length - 1] += `\n${item}`;
    else this.blocks.push(item);
  }

  table(head: string[], rows: ReportCell[][]) {
    const texts = [head, ...rows].map((row) =>
      row.map((cell) => (typeof cell === 'number' ? figure(cell) : cell)),
    );
    const widths = head.map((_, column) => Math.max(3, ...texts.map((row) => row[column].length)));
    const [top, ...body] = texts.map((row) =>
      row.map((text, column) => (column === 0 ? text.padEnd(widths[0]) : text.padStart(widths[column]))),
    );
    this.print(['', ...[top, ...body].map((row) => `  ${row.join('   ')}`), ''].join('\n'));
    const rule = widths.map((width, column) => (column === 0 ? '-' : ':').padStart(width, '-'));
    this.blocks.push([top, rule, ...body].map((row) => `| ${row.join(' | ')} |`).join('\n'));
  }

  /** Records a claim that must hold at any size and on any machine. */
  check(claim: string, holds: boolean) {
    this.note(`${claim}: ${holds ? 'right' : 'WRONG'}`);
    if (!holds) this.failures.push(`${this.section}: ${claim}`);
  }

  /** Records a shortfall that the scenario has judged itself. */
  miss(text: string) {
    this.note(`MISSED ${text}`);
    this.failures.push(`${this.section}: ${text}`);
  }

  /** Compares a figure with what the project promises. */
  goal({ what, value, unit = '', atMost = Infinity, atLeast = -Infinity, noise }: Goal) {
    const bound = atMost < Infinity ? `at most ${atMost}` : `at least ${atLeast}`;
    const allowance = noise === undefined ? '' : `, plus this run's noise of ${figure(noise)}${unit}`;
    const claim = `${what}: ${figure(value)}${unit}. Must be ${bound}${unit}${allowance}`;
    if (this.quick || Number.isNaN(value)) return this.note(`${claim}: not judged`);

    const met = value <= atMost + (noise ?? 0) && value >= atLeast;
    this.note(`${claim}: ${met ? 'met' : 'MISSED'}`);
    if (!met) this.failures.push(`${this.section}: ${claim}`);
  }

  markdown(): string {
    return `${this.blocks.join('\n\n')}\n`;
  }
}
