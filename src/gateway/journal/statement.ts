// Runs one prepared statement on a backend of the journal. Bytes go both ways in binary, so results are never escaped.
import { serialize } from 'pg-protocol';
import type { Backend } from '../../connection/backend.js';
import { protocolViolation, type SqlError } from '../../errors.js';

export type Param = string | number | boolean | Buffer | null | undefined;

/** Gives each row as an object, by its columns' names. Cast a column of a type not in `DECODERS` to text. */
export type Query = <Row = object>(sql: string, params?: Param[]) => Promise<Row[]>;

type Decoder = (bytes: Buffer) => unknown;

/** By the OIDs of bool, bytea, int8, int2, int4, json and float8. */
const DECODERS: Record<number, Decoder> = {
  16: (bytes) => bytes[0] === 1,
  17: (bytes) => Buffer.from(bytes),
  20: (bytes) => Number(bytes.readBigInt64BE()),
  21: (bytes) => bytes.readInt16BE(),
  23: (bytes) => bytes.readInt32BE(),
  114: (bytes) => JSON.parse(bytes.toString()) as unknown,
  701: (bytes) => bytes.readDoubleBE(),
};

const asText: Decoder = (bytes) => bytes.toString();

const RUN = Buffer.concat([serialize.describe({ type: 'P' }), serialize.execute(), serialize.sync()]);

/** The name of each statement that a backend has prepared, by its text. */
const prepared = new WeakMap<Backend, Map<string, string>>();

/** `sql` must be one of a fixed set of texts, since each stays prepared. Rejects with a SqlError. */
export function runStatement<Row>(backend: Backend, sql: string, params: Param[] = []): Promise<Row[]> {
  const names = prepared.get(backend) ?? new Map<string, string>();
  prepared.set(backend, names);
  const name = names.get(sql) ?? `journal_${names.size}`;
  const values = params.map((param) => (Buffer.isBuffer(param) ? param : (param?.toString() ?? null)));
  const request = [serialize.bind({ statement: name, values, binary: true }), RUN];
  if (!names.has(sql)) request.unshift(serialize.parse({ name, text: sql }));

  return new Promise((resolve, reject) => {
    const rows: Row[] = [];
    let columns: { name: string; decode: Decoder }[] = [];
    let failure: SqlError | undefined;
    backend.send(request, {
      row(bytes, start) {
        const row: Record<string, unknown> = {};
        let at = start + 2;
        for (const { name, decode } of columns) {
          const length = bytes.readInt32BE(at);
          at += 4;
          row[name] = length < 0 ? null : decode(bytes.subarray(at, (at += length)));
        }
        rows.push(row as Row);
      },
      oversizedRow(bodyBytes) {
        throw protocolViolation(`a row of ${bodyBytes} bytes`);
      },
      message(message) {
        if (message.name === 'parseComplete') names.set(sql, name);
        else if (message.name === 'error') failure = message.error;
        else if (message.name === 'rowDescription')
          columns = message.fields.map(({ name, dataTypeID }) => ({
            name,
            decode: DECODERS[dataTypeID] ?? asText,
          }));
      },
      ready: () => (failure ? reject(failure) : resolve(rows)),
      lost: (reason) => reject(failure ?? reason),
    });
  });
}
