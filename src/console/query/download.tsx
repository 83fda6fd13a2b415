import { useEffect, useRef, useState, type ReactNode } from 'react';
import { client, type QueryRequest } from '../api/client.js';
import { Button } from '../ui/button.js';
import { Dialog } from '../ui/dialog.js';
import { saveFile } from '../ui/download.js';
import { countOf } from '../ui/format.js';
import type { GridTable } from '../ui/grid/table.js';
import { Banner } from '../ui/states.js';
import { csvOf } from './csv.js';
import { wholeTableRequest } from './request.js';

const MB = 1024 * 1024;
const MAX_FILE_BYTES = 1024 * MB;

interface DownloadProps {
  table: GridTable;
  isComplete: boolean;
  /** Set if the console cut the result. */
  request: QueryRequest | undefined;
}

/** Saves the rows in hand. For an incomplete table it asks first, and the file's name says so. */
export function Download({ table, isComplete, request }: DownloadProps): ReactNode {
  const [isAsking, setAsking] = useState(false);
  const saveTable = async (): Promise<void> => {
    setAsking(false);
    await saveFile(fileName(isComplete), csvOf(table));
  };
  return (
    <>
      <Button
        small
        icon="download"
        title="Download these rows"
        onClick={() => (isComplete ? void saveTable() : setAsking(true))}
      >
        CSV
      </Button>
      {isAsking && (
        <IncompleteDialog
          rowCount={table.rows.length}
          read={request && wholeTableRequest(request)}
          onSave={() => void saveTable()}
          onClose={() => setAsking(false)}
        />
      )}
    </>
  );
}

interface IncompleteDialogProps {
  rowCount: number;
  read: QueryRequest | undefined;
  onSave: () => void;
  onClose: () => void;
}

function IncompleteDialog({ rowCount, read, onSave, onClose }: IncompleteDialogProps): ReactNode {
  const [megabytes, setMegabytes] = useState<number>();
  const [problem, setProblem] = useState<string>();
  const stop = useRef<AbortController>(null);
  useEffect(() => () => stop.current?.abort(), []);

  async function* counted(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    let bytes = 0;
    for await (const chunk of chunks) {
      if ((bytes += chunk.length) > MAX_FILE_BYTES)
        throw new Error('the file is over 1 GB; use pgfan query --format csv');
      setMegabytes(Math.floor(bytes / MB));
      yield chunk;
    }
  }

  async function fetchAll(): Promise<void> {
    const { signal } = (stop.current = new AbortController());
    setProblem(undefined);
    setMegabytes(0);
    try {
      await saveFile(fileName(true), counted(client.csv(read!, { signal })));
      onClose();
    } catch (error) {
      setProblem((error as Error).message);
      setMegabytes(undefined);
    }
  }

  const actions = (
    <>
      <Button data-autofocus onClick={onClose}>
        Cancel
      </Button>
      <span className="spacer" />
      <Button variant={read ? undefined : 'primary'} onClick={onSave}>
        Download {countOf(rowCount, 'row')}
      </Button>
      {read && (
        <Button variant="primary" disabled={megabytes !== undefined} onClick={() => void fetchAll()}>
          {megabytes === undefined ? 'Fetch all rows' : `Fetching… ${megabytes} MB`}
        </Button>
      )}
    </>
  );
  return (
    <Dialog title="This table is incomplete" onClose={onClose} actions={actions}>
      <p>It does not hold every row of every target. Its file will have “incomplete” in its name.</p>
      {read && (
        <p>
          To fetch all rows, the console runs the query again, read-only, and saves the answer without showing
          it.
        </p>
      )}
      {problem && <Banner tone="danger">Nothing was saved: {problem}</Banner>}
    </Dialog>
  );
}

function fileName(isComplete: boolean): string {
  return `pgfan-${new Date().toISOString().slice(0, 19).replaceAll(':', '')}${isComplete ? '' : '-incomplete'}.csv`;
}
