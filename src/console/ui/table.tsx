import { useState, type ReactNode } from 'react';
import { Button } from './button.js';
import { classes, formatCount } from './format.js';

export interface TableColumn<Row> {
  header: string;
  cell: (row: Row) => ReactNode;
  numeric?: boolean;
  /** A CSS width. */
  width?: string;
}

interface TableProps<Row> {
  label: string;
  columns: readonly TableColumn<Row>[];
  rows: readonly Row[];
  keyOf: (row: Row) => string;
  /** How many rows are shown at first, and added by each "Show more". */
  pageSize?: number;
}

/** A table of things. A query's rows belong in the ResultGrid. */
export function Table<Row>({ label, columns, rows, keyOf, pageSize = 100 }: TableProps<Row>): ReactNode {
  const [shown, setShown] = useState(pageSize);
  return (
    <div className="table">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ header, numeric, width }, index) => (
              <th key={index} scope="col" className={classes(numeric && 'numeric')} style={{ width }}>
                {header}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ cell, numeric }, index) => (
                <td key={index} className={classes(numeric && 'numeric')}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <footer>
          {formatCount(shown)} of {formatCount(rows.length)}
          <Button small onClick={() => setShown(shown + pageSize)}>
            Show more
          </Button>
        </footer>
      )}
    </div>
  );
}
