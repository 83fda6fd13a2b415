import { request, type IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';

const QUERY = {
  targets: 'shards',
  sql: ['call audit_orders()', 'select count(*) as orders, sum(total) as sales from orders'],
};

/** The parts of an answer that the demo shows. */
interface Answer {
  status: string;
  durationMs: number;
  results: {
    target: string;
    status: string;
    columns: { name: string }[];
    rows: string[][];
    notices: { severity: string; message: string }[];
  }[];
}

/** Runs the first fan-out, and gives it as text for an 80-column terminal: the curl line, then the answer. */
export async function showFanOut(serviceUrl: string, signal: AbortSignal): Promise<string> {
  const url = new URL('/v1/query', serviceUrl);
  // The log shares this terminal, and its lines would land in the middle of the answer.
  const answer = await post(url, { ...QUERY, notices: { log: 'off' } }, signal);
  if (answer.status !== 'ok') throw new Error(`the demo's fan-out failed: ${JSON.stringify(answer)}`);

  return [
    'One request runs SQL on all of them at once:',
    indent(curlLines(url)),
    `The answer came in ${Math.ceil(answer.durationMs)} ms, as JSON, with each shard's rows and notices:`,
    indent(rowLines(answer)),
    indent(noticeLines(answer)),
  ].join('\n\n');
}

async function post(url: URL, body: unknown, signal: AbortSignal): Promise<Answer> {
  // Not fetch, which refuses to call some ports.
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request(url, { method: 'POST', agent: false, signal }, resolve)
      .on('error', reject)
      .end(JSON.stringify(body));
  });
  return (await json(response)) as Answer;
}

function curlLines(url: URL): string[] {
  return [
    `curl -s ${url.href} -d '{`,
    `  "targets": "${QUERY.targets}",`,
    `  "sql": ["${QUERY.sql[0]}",`,
    `          "${QUERY.sql[1]}"]}'`,
  ];
}

function rowLines({ results }: Answer): string[] {
  const line = (target: string, status: string, values: string[]): string =>
    target.padEnd(8) + status.padEnd(6) + values.map((value) => value.padStart(12)).join('');
  const names = results[0]?.columns.map(({ name }) => name) ?? [];
  return [
    line('target', 'status', names),
    ...results.flatMap(({ target, status, rows }) => rows.map((row) => line(target, status, row))),
  ];
}

function noticeLines({ results }: Answer): string[] {
  return results.flatMap(({ target, notices }) =>
    notices.map(({ severity, message }) => `${target.padEnd(8)}${severity}: ${message}`),
  );
}

function indent(lines: string[]): string {
  return lines.map((line) => `  ${line}`).join('\n');
}
