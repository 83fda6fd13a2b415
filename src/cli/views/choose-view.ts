import type { ResultFormat } from '../query/request.js';
import type { Terminal } from '../terminal/terminal.js';
import { CsvFormat } from './csv-format.js';
import { DriftView } from './drift-view.js';
import { JsonView, NdjsonView } from './json-views.js';
import { RowsView } from './rows-view.js';
import { TableFormat } from './table-format.js';
import type { ResultView } from './view.js';

interface ViewOptions {
  format?: ResultFormat | undefined;
  escapeFormulas?: boolean | undefined;
  bom?: boolean | undefined;
  /** NDJSON includes the `running` and `complete` events. */
  progress?: boolean | undefined;
  compares: boolean;
  reduces: boolean;
}

export function chooseView(terminal: Terminal, options: ViewOptions): ResultView {
  const { format = 'table', escapeFormulas = true, bom, progress, compares, reduces } = options;
  switch (format) {
    case 'json':
      return new JsonView(terminal);
    case 'ndjson':
      return new NdjsonView(terminal, progress);
    case 'csv':
      return new RowsView(
        new CsvFormat({ escapeFormulas, bom, forScreen: terminal.outIsScreen }),
        terminal,
        reduces,
      );
    case 'table':
      if (compares && !reduces) return new DriftView(terminal);
      return new RowsView(new TableFormat(terminal.outStyle), terminal, reduces);
  }
}
