import { defaultRangeExtractor, useVirtualizer } from '@tanstack/react-virtual';
import {
  useEffect,
  useId,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
  type KeyboardEvent,
  type PointerEvent,
  type ReactNode,
} from 'react';
import { classes, formatCount } from '../format.js';
import { Icon } from '../icon.js';
import { useSize } from '../use-size.js';
import { sortRows, type Sort } from './sort.js';
import {
  displayOf,
  isNumeric,
  layoutOf,
  TARGET_COLUMN,
  titleOf,
  type GridColumn,
  type GridRow,
  type GridTable,
} from './table.js';
import { copyText, ValueDialog } from './value-dialog.js';
import { fittingWidths, MIN_WIDTH } from './widths.js';
import './grid.css';

const ROW_HEIGHT = 26;
const HEADER_HEIGHT = 30;

/** A cell gets no more text than it could show. */
const CELL_CHARACTERS = 400;

/** The row of the cursor while it is in the header. */
const HEADER = -1;

interface ResultGridProps {
  label: string;
  table: GridTable;
  /** Keeps the last row in view as rows are added, until the user scrolls up. */
  followsEnd?: boolean;
}

/** A sortable grid that draws only the cells in view. It fills a flex column, or any parent with a height. */
export function ResultGrid({ label, table, followsEnd }: ResultGridProps): ReactNode {
  // Other columns get a new grid, since the sort, the widths and the cursor belong to the old ones.
  const key = useMemo(() => layoutOf(table.columns), [table.columns]);
  return <Grid key={key} label={label} table={table} followsEnd={followsEnd} />;
}

function Grid({ label, table: { columns, rows: givenRows }, followsEnd }: ResultGridProps): ReactNode {
  const id = useId();
  const scroller = useRef<HTMLDivElement>(null);
  const [sort, setSort] = useState<Sort>();
  const { rows, isSorting } = useSorted(columns, givenRows, sort);
  const [cursor, setCursor] = useState({ row: HEADER, column: 0 });
  const [opened, setOpened] = useState<{ title: string; text: string | null }>();
  const [dragged, setDragged] = useState<Record<number, number>>({});
  const fitting = useMemo(() => fittingWidths({ columns, rows: givenRows }), [columns, givenRows]);
  const widths = useMemo(() => fitting.map((width, index) => dragged[index] ?? width), [fitting, dragged]);
  const gutter = 20 + 7 * formatCount(rows.length).length;
  const pinsFirst = columns[0] === TARGET_COLUMN;

  const down = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    paddingStart: HEADER_HEIGHT,
    scrollPaddingStart: HEADER_HEIGHT,
    overscan: 6,
  });
  const across = useVirtualizer({
    horizontal: true,
    count: columns.length,
    getScrollElement: () => scroller.current,
    estimateSize: (index) => widths[index]!,
    paddingStart: gutter,
    scrollPaddingStart: gutter + (pinsFirst ? widths[0]! : 0),
    rangeExtractor: (range) => [...new Set([0, ...defaultRangeExtractor(range)])],
    overscan: 2,
  });
  useLayoutEffect(() => across.measure(), [across, widths]);

  const isAtEnd = useRef(true);
  const { height } = useSize(scroller);
  useLayoutEffect(() => {
    if (followsEnd && !sort && isAtEnd.current) scroller.current!.scrollTop = scroller.current!.scrollHeight;
  }, [followsEnd, sort, rows, height]);

  const cycleSort = (column: number): void => {
    setSort(
      sort?.column !== column
        ? { column, descending: false }
        : sort.descending
          ? undefined
          : { column, descending: true },
    );
    scroller.current!.scrollTop = 0;
  };
  const textAt = (row: number, column: number): string | null =>
    displayOf(rows[row]?.[column], columns[column]!);
  const open = (row: number, column: number): void =>
    setOpened({ title: titleOf(columns[column]!), text: textAt(row, column) });

  const onKeyDown = (event: KeyboardEvent): void => {
    const { row, column } = cursor;
    const hasModifier = event.ctrlKey || event.metaKey;
    const [rowStep, columnStep] =
      stepOf(event.key, hasModifier, Math.floor(scroller.current!.clientHeight / ROW_HEIGHT) - 2) ?? [];
    if (rowStep !== undefined && columnStep !== undefined) {
      const next = {
        row: clamp(row + rowStep, HEADER, rows.length - 1),
        column: clamp(column + columnStep, 0, columns.length - 1),
      };
      setCursor(next);
      if (rowStep !== 0 && rows.length > 0) down.scrollToIndex(Math.max(0, next.row));
      if (columnStep !== 0) across.scrollToIndex(next.column);
    } else if (columns.length === 0) return;
    else if (!hasModifier && (event.key === 'Enter' || event.key === ' ')) {
      if (row === HEADER) cycleSort(column);
      else open(row, column);
    } else if (hasModifier && event.key === 'c' && row !== HEADER && !getSelection()?.toString())
      copyText(textAt(row, column) ?? '');
    else return;
    event.preventDefault();
  };

  const resize = (event: PointerEvent<HTMLElement>, column: number): void => {
    const handle = event.currentTarget;
    const origin = event.clientX - widths[column]!;
    handle.setPointerCapture(event.pointerId);
    handle.onpointermove = ({ clientX }) =>
      setDragged((last) => ({ ...last, [column]: Math.max(MIN_WIDTH, clientX - origin) }));
    handle.onlostpointercapture = () => (handle.onpointermove = null);
  };

  const shownColumns = across.getVirtualItems();
  const cellProps = (row: number, { index, start, size }: (typeof shownColumns)[number]): object => {
    const isCursor = row === cursor.row && index === cursor.column;
    return {
      id: isCursor ? id : undefined,
      'aria-colindex': index + 1,
      className: classes(
        'cell',
        isNumeric(columns[index]!) && 'numeric',
        pinsFirst && index === 0 && 'pinned',
        isCursor && 'cursor',
      ),
      style: { left: start, width: size },
      onMouseDown: () => setCursor({ row, column: index }),
    };
  };

  return (
    <>
      <div
        ref={scroller}
        className="grid"
        role="grid"
        tabIndex={0}
        aria-label={label}
        aria-rowcount={rows.length + 1}
        aria-colcount={columns.length}
        aria-activedescendant={id}
        aria-busy={isSorting}
        onKeyDown={onKeyDown}
        onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) =>
          (isAtEnd.current = scrollHeight - scrollTop - clientHeight < ROW_HEIGHT)
        }
      >
        <div className="grid-canvas" style={{ height: down.getTotalSize(), width: across.getTotalSize() }}>
          <div className="grid-header" role="row" aria-rowindex={1} style={{ height: HEADER_HEIGHT }}>
            <span className="gutter" aria-hidden style={{ width: gutter }} />
            {shownColumns.map((item) => {
              const column = columns[item.index]!;
              const direction =
                sort?.column !== item.index ? undefined : sort.descending ? 'descending' : 'ascending';
              return (
                <div key={item.index} role="columnheader" aria-sort={direction} {...cellProps(HEADER, item)}>
                  <span className="title" onClick={() => cycleSort(item.index)}>
                    <span className="truncate">{titleOf(column)}</span>
                    {!column.hidesType && <span className="type truncate">{column.type}</span>}
                    {direction &&
                      (isSorting ? (
                        <span className="spinner" />
                      ) : (
                        <Icon name={sort!.descending ? 'down' : 'up'} />
                      ))}
                  </span>
                  <span className="handle" onPointerDown={(event) => resize(event, item.index)} />
                </div>
              );
            })}
          </div>
          {down.getVirtualItems().map(({ index: row, start }) => (
            <div
              key={row}
              className="grid-row"
              role="row"
              aria-rowindex={row + 2}
              style={{ top: start, height: ROW_HEIGHT }}
            >
              <span className="gutter" aria-hidden style={{ width: gutter }}>
                {formatCount(row + 1)}
              </span>
              {shownColumns.map((item) => (
                <div
                  key={item.index}
                  role="gridcell"
                  onDoubleClick={() => open(row, item.index)}
                  {...cellProps(row, item)}
                >
                  {contentOf(textAt(row, item.index), columns[item.index]!)}
                </div>
              ))}
            </div>
          ))}
        </div>
        {rows.length === 0 && <p className="grid-empty">No rows</p>}
      </div>
      {opened && <ValueDialog {...opened} onClose={() => setOpened(undefined)} />}
    </>
  );
}

function contentOf(text: string | null, { render, hidesType }: GridColumn): ReactNode {
  if (text === null) return !hidesType && <span className="null">NULL</span>;
  if (render) return render(text);
  const start = text.length > CELL_CHARACTERS ? `${text.slice(0, CELL_CHARACTERS)}…` : text;
  return start.replace(/\r?\n/g, '↵');
}

/** While a sort is under way, the rows stay as they were last sorted. */
function useSorted(
  columns: GridTable['columns'],
  rows: GridTable['rows'],
  sort: Sort | undefined,
): { rows: readonly GridRow[]; isSorting: boolean } {
  const [done, setDone] = useState<{ of: GridTable['rows']; sort: Sort; rows: GridRow[] }>();
  useEffect(() => {
    if (!sort) return setDone(undefined);
    const stop = new AbortController();
    sortRows({ columns, rows }, sort, stop.signal).then(
      (sorted) => stop.signal.aborted || setDone({ of: rows, sort, rows: sorted }),
      (error) => stop.signal.aborted || reportError(error),
    );
    return () => stop.abort();
  }, [columns, rows, sort]);
  if (!sort) return { rows, isSorting: false };
  return { rows: done?.rows ?? rows, isSorting: done?.of !== rows || done.sort !== sort };
}

/** How far a key moves the cursor, in rows and columns. */
function stepOf(key: string, hasModifier: boolean, page: number): [number, number] | undefined {
  const steps: Record<string, [number, number]> = {
    ArrowUp: [-1, 0],
    ArrowDown: [1, 0],
    ArrowLeft: [0, -1],
    ArrowRight: [0, 1],
    PageUp: [-page, 0],
    PageDown: [page, 0],
    Home: hasModifier ? [-Infinity, 0] : [0, -Infinity],
    End: hasModifier ? [Infinity, 0] : [0, Infinity],
  };
  return steps[key];
}

const clamp = (value: number, least: number, most: number): number => Math.max(least, Math.min(most, value));
