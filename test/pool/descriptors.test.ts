// The built service under a low limit on open files.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { statusesOf } from '../faults/support.js';
import { openSession } from '../support/jobs.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { runPgfan, serveProcess, tempFolder } from '../support/process.js';
import { copies, eventually } from '../support/service.js';

const cluster = await startPostgres({ settings: { max_connections: '200' } });
afterAll(() => cluster.stop());
const dsn = `postgres://postgres@${cluster.host}:${cluster.port}/postgres`;
const servers = [{ host: cluster.host, port: cluster.port, maxConnections: 180 }];

/** Spawn options that run the command under `ulimit -n`. */
function limitedTo(limit: number) {
  const shell = join(tempFolder(), 'limited');
  writeFileSync(shell, `#!/bin/sh\nulimit -n ${limit}\nexec sh -c "exec $2"\n`, { mode: 0o755 });
  return { shell };
}

async function serveLimited(document: object = {}) {
  const pgfan = await serveProcess({ connections: copies(120, dsn), servers, ...document }, limitedTo(128));
  const logged = (text: string) => pgfan.serviceLog().filter(({ msg }) => msg.includes(text));
  return { ...pgfan, logged, port: Number(new URL(pgfan.url).port) };
}

async function openSockets(port: number, count: number) {
  const sockets = Array.from({ length: count }, () =>
    connect(port, '127.0.0.1')
      .on('error', () => {})
      .resume(),
  );
  onTestFinished(() => sockets.forEach((socket) => socket.destroy()));
  await Promise.all(sockets.map((socket) => once(socket, 'connect')));
  return sockets;
}

describe.skipIf(process.platform !== 'linux')('with few file descriptors', () => {
  test('more targets than descriptors all succeed, the remedy is logged once, and a reload works', async () => {
    const pgfan = await serveLimited();
    for (const sql of ['select pg_sleep(0.05)', 'select 1'])
      expect(statusesOf(await pgfan.query({ sql, concurrency: 120 }))).toEqual(Array(120).fill('ok'));
    expect([await pgfan.metric('pgfan_servers_down'), await pgfan.metric('pgfan_pool_waiting')]).toEqual([
      0, 0,
    ]);
    pgfan.child.kill('SIGHUP');
    await eventually(() => expect(pgfan.logged('reloaded')).toMatchObject([{ msg: 'settings reloaded' }]));
    expect(pgfan.logged('ulimit -n')).toMatchObject([{ level: 40, limit: 128 }]);
  });

  test('idle backends make room for a burst of clients, on both ports', async () => {
    const pgfan = await serveLimited({ wire: { port: 0, auth: 'trust' } });
    await pgfan.query({ sql: 'select 1' });
    const idle = await pgfan.metric('pgfan_pool_idle_backends');
    const { wirePort } = pgfan.logged('listening')[0];
    const sockets = (
      await Promise.all([pgfan.port, wirePort].map((port) => openSockets(port, idle >> 1)))
    ).flat();
    await eventually(async () =>
      expect(await pgfan.metric('pgfan_pool_idle_backends')).toBeLessThan(idle / 2),
    );
    expect((await pgfan.query({ sql: 'select 1' })).status).toBe('ok');
    expect([sockets.filter(({ destroyed }) => destroyed).length, pgfan.logged('turned away for')]).toEqual([
      0,
      [],
    ]);
  });

  test('more clients than descriptors are logged, and leave /metrics working', async () => {
    const pgfan = await serveLimited({ wire: { port: 0, auth: 'trust' } });
    const sockets = await openSockets(pgfan.port, 200);
    expect(await pgfan.call('POST', '/v1/query', { targets: 't1', sql: 'select 1' })).toMatchObject({
      status: 429,
      body: { detail: expect.stringContaining('file descriptors') },
    });
    const { wirePort } = pgfan.logged('listening')[0];
    await expect(queryOnce(`postgres://postgres@127.0.0.1:${wirePort}/t1`, 'select 1')).rejects.toMatchObject(
      { code: '53300' },
    );
    expect(await pgfan.metric('process_resident_memory_bytes')).toBeGreaterThan(0);
    expect(await pgfan.metric('pgfan_descriptor_shortages_total')).toBeGreaterThan(0);
    await eventually(() => expect(pgfan.logged('turned away for')).toHaveLength(1));
    expect(pgfan.logged('ulimit -n')).toHaveLength(1);
    for (const socket of sockets) socket.destroy();
    await eventually(async () => expect((await pgfan.query({ sql: 'select 1' })).status).toBe('ok'));
  });

  test('a login that only sessions could make room for fails with the remedy, and its server is not marked down', async () => {
    const pgfan = await serveLimited({ defaults: { pool: { connectTimeoutMs: '2s' } } });
    const refused = await pgfan.call('POST', '/v1/sessions', { targets: '*' });
    expect(refused.text).toContain('pgfan has run out of file descriptors');
    expect(await pgfan.metric('pgfan_servers_down')).toBe(0);
    const session = await openSession(pgfan, { targets: 't1?' });
    expect((await session.run('select 1')).status).toBe('ok');
  });

  test.skipIf(!readdirSync('/usr/bin').includes('prlimit'))(
    'an EMFILE that comes unforeseen fails no target (prlimit)',
    async () => {
      const pgfan = await serveProcess({ connections: copies(40, dsn), servers });
      const { pid } = pgfan.child;
      await pgfan.query({ targets: 't1?', sql: 'select 1' });
      const open = readdirSync(`/proc/${pid}/fd`).length;
      await promisify(execFile)('prlimit', [`--pid=${pid}`, `--nofile=${open}`]);
      expect(await pgfan.metric('process_resident_memory_bytes')).toBeGreaterThan(0);
      expect(statusesOf(await pgfan.query({ sql: 'select 1' }))).toEqual(Array(40).fill('ok'));
      expect(await pgfan.metric('pgfan_servers_down')).toBe(0);
    },
  );

  test.each([32, 64])('a start under a limit of %i names the remedy, with no stack', async (limit) => {
    const { code, stderr } = await runPgfan(['serve', '--port=0', `db=${dsn}`], limitedTo(limit));
    expect([code, stderr]).toEqual([
      2,
      expect.stringMatching(/^pgfan: there are too few file descriptors.*ulimit -n.*\n$/),
    ]);
  });
});
