// Calls pgfan as another caller and a pooler client would. A message makes it send its findings.
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import pg from 'pg';
import { repeat } from './repeat.js';

const { url, token, target, poolerDsn } = JSON.parse(process.argv[2]);
const ANSWER_BYTES = 400 * 1024;
const PAUSE_MS = 100;
const TIMEOUT_MS = 10_000;

const agent = new Agent({ keepAlive: true });
const client = new pg.Client({ connectionString: poolerDsn, query_timeout: TIMEOUT_MS }).on(
  'error',
  () => {},
);
await client.connect();

async function call(method, path, body) {
  const headers = { authorization: `Bearer ${token}` };
  const sent = request(url + path, { method, headers, agent, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const [response] = await once(sent.on('error', () => {}).end(body), 'response');
  const text = Buffer.concat(await response.toArray()).toString();
  if (response.statusCode !== 200) throw new Error(`HTTP ${response.statusCode}: ${text}`);
  return text;
}

async function query() {
  const body = JSON.stringify({ targets: target, sql: `select repeat('x', ${ANSWER_BYTES})` });
  const [result] = JSON.parse(await call('POST', '/v1/query', body)).results;
  if (result.rows?.[0]?.[0].length !== ANSWER_BYTES) throw new Error(JSON.stringify(result).slice(0, 300));
}

const PROBES = { query, pooler: () => client.query('select 1') };

for (const send of Object.values(PROBES)) await send();
let stopping = false;
process.on('disconnect', () => process.exit());
process.once('message', () => (stopping = true));
process.send('ready');
const findings = Object.entries(PROBES).map(async ([name, send]) => [
  name,
  await repeat(send, PAUSE_MS, () => stopping),
]);
process.send(Object.fromEntries(await Promise.all(findings)));
