// The benchmark's own checks must be able to fail. Nothing here is timed.
import { once } from 'node:events';
import { mkdtempSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startNode } from './child.js';
import { keepRatios, tryPeer } from './compare-peers.js';
import { HttpClient } from './http-client.js';
import { missesOf } from './isolation/misses.js';
import { takeLines } from './log-file.js';
import { readOptions } from './options.js';
import { PeerMissing } from './peer.js';
import { readResults } from './peers/over-http.js';
import { mostSpeedUp } from './processes/cpu.js';
import { BenchReport } from './report.js';
import type { PeerTiming } from './timing.js';
import { cpuMs, cpuSplit, peakRssMb } from './usage.js';
import type { BenchContext } from './context.js';

const silent = () => undefined;

test('the client finds the end of sized, chunked and empty replies, and keeps those it is told to', async () => {
  const server = createServer((request, response) => {
    if (request.url === '/empty') return void response.writeHead(204).end();
    if (request.url === '/chunked') response.write('first\r\n\r\n');
    response.end('last');
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = await HttpClient.open((server.address() as AddressInfo).port, 4096);
  onTestFinished(() => {
    client.close();
    server.close();
  });

  const replies = [];
  for (const path of ['/chunked', '/empty', '/sized']) {
    replies.push(await client.send(client.prepare('GET', path), path !== '/sized'));
  }
  expect(replies.map((reply) => `${reply.status} ${reply.body()}`)).toEqual([
    '200 first\r\n\r\nlast',
    '204 ',
    '200 last',
  ]);
  for (let left = 100; left > 0; left--) expect(await client.text('GET', '/sized')).toBe('last');
});

test('only exactly the expected rows pass for them', () => {
  const results = [[[1]], [[2]], [[1], [1]], []].map((rows) => ({ rows }));
  const read = readResults(Buffer.from(JSON.stringify({ results })), Buffer.from('[[1]]'));
  expect(read.map(({ rows }) => rows)).toEqual([true, [[2]], [[1], [1]], []]);
});

test('a log must hold exactly the notices raised', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'pgfan-bench-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'log');
  writeFileSync(file, '1 hello\n2 hello\n');
  await expect(takeLines(file, 'hello', 1)).rejects.toThrow('has 2 notices, and 1 were raised');
  expect((await takeLines(file, 'hello', 2)).bytesPerNotice).toBe(8);
  expect(statSync(file).size).toBe(0);
});

test.each([
  [false, ['too slow', 'too few', 'lost rows']],
  [true, ['lost rows']],
])('with quick %s, the failures are %j', (quick, expected) => {
  const report = new BenchReport(quick, silent);
  report.goal({ what: 'within the noise', value: 0.72, atMost: 0.7, noise: 0.05 });
  report.goal({ what: 'too slow', value: 0.8, atMost: 0.7, noise: 0.05 });
  report.goal({ what: 'too few', value: 1.4, atLeast: 1.5 });
  report.check('lost rows', false);
  expect(report.failures).toEqual(expected.map((what) => expect.stringContaining(what)));
});

test.each([
  [{ answerMs: 10, backToBackMs: 16 }, 'select 1, back to back', 1.6],
  [{ answerMs: 12, backToBackMs: 9 }, 'select 1, between pauses', 1.2],
])('with times of %j, the chart shows "%s"', (times: Record<string, number>, workload, ratio) => {
  const report = new BenchReport(false, silent);
  const timings: PeerTiming[] = [
    { name: 'pgfan', peakRssMb: 0, measurements: (measure) => [times[measure]] },
    { name: 'dblink', peakRssMb: 0, measurements: () => [10] },
  ];
  keepRatios(report, 'select 1', timings, ['answerMs', 'backToBackMs']);
  expect(report.ratios).toMatchObject([{ workload, peers: [{ ratio }, { ratio: 1 }] }]);
});

test.runIf(process.platform === 'linux')("a process's CPU time and RSS include its children's", async () => {
  const before = cpuSplit(process.pid).descendants;
  const script = 'globalThis.held = Buffer.alloc(200e6, 1); console.log(); process.stdin.resume()';
  const { child, stop } = startNode(['--eval', script], 'pipe');
  onTestFinished(stop);
  await once(child.stdout!, 'data');

  const childMs = cpuMs(child.pid!);
  expect(childMs).toBeGreaterThan(0);
  expect(cpuSplit(process.pid).descendants - before).toBeGreaterThan(childMs * 0.99);
  const ownMb = process.memoryUsage.rss() / 2 ** 20;
  expect(peakRssMb(process.pid)).toBeGreaterThan(ownMb + 190);
});

test.each([
  ["the primary's main thread", { mainThread: 25, otherThreads: 0, descendants: 100 }, 4],
  ['the cores', { mainThread: 1, otherThreads: 9, descendants: 150 }, 10],
])('the estimate for 16 cores can be limited by %s', (_, several, expected) => {
  expect(mostSpeedUp({ mainThread: 100, otherThreads: 20, descendants: 0 }, several, 16)).toBe(expected);
});

test('a missing peer is named with its install command', async () => {
  const report = new BenchReport(false, silent);
  const context = { options: readOptions(['--peers', 'plproxy']) } as BenchContext;
  const open = () => Promise.reject(new PeerMissing('apt-get install it'));
  expect(await tryPeer(context, report, 'plproxy', open)).toBeUndefined();
  expect(await tryPeer(context, report, 'dblink', open)).toBeUndefined();
  expect(report.markdown()).toBe('- plproxy is skipped, since it is not installed: apt-get install it\n');
});

test('bad options are refused by name', () => {
  expect(() => readOptions(['--peers', 'dblink,nope'])).toThrow('there is no peer "nope"');
  expect(() => readOptions(['--rounds', '0'])).toThrow('--rounds');
  expect(() => readOptions(['--inputs', 'spool,nope'])).toThrow('there is no input "nope"');
  expect(() => readOptions(['--seed', 'x'])).toThrow('--seed');
});

const probe = { calls: 9, failures: 0, slowestMs: 250 };
const failing = { ...probe, failures: 1, firstFailure: '54000' };
test.each([
  [{}, [], []],
  [{ peakRssMb: 700 }, ['peak RSS was 700 MB'], []],
  [{ health: { ...probe, slowestMs: 251 } }, ['/healthz took 251 ms'], []],
  [{ death: 'out of memory' }, ['the process died: out of memory']],
  [{ wrongOutcome: 'no end' }, ['its outcome was wrong: no end']],
  [{ query: failing }, ['the 400 kB query failed 1 of 9 times: 54000']],
  [{ pooler: failing }, ['the pooler client failed 1 of 9 times: 54000']],
])('an input measured with %j misses %j', (change, misses, quickMisses = misses) => {
  const measurement = { seconds: 1, peakRssMb: 699, health: probe, query: probe, pooler: probe, ...change };
  expect([missesOf(measurement, false), missesOf(measurement, true)]).toEqual([misses, quickMisses]);
});
