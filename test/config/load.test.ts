import { dirname, join, resolve } from 'node:path';
import { describe, expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { load, ONE_CONNECTION, writeSettings } from './files.js';

const MB = 2 ** 20;

test('one connection is enough', () => {
  const defaults = {
    notices: { log: 'notice', client: 'notice', verbosity: 'default' },
    pool: {
      max: 10,
      idleMs: 60_000,
      maxLifetimeMs: 3_600_000,
      connectTimeoutMs: 10_000,
      reset: 'discard',
      settings: 'pin',
    },
  };
  expect(loadConfig({ env: {}, connections: ['main=host=db user=app'] })).toStrictEqual({
    instance: undefined,
    console: true,
    processes: 1,
    http: { host: '127.0.0.1', port: 7432, backlog: 4096, allowedHosts: [], tls: undefined },
    auth: { tokens: [], allowAnonymous: false },
    servers: [],
    log: { level: 'info' },
    defaults,
    connections: [{ name: 'main', dsn: 'host=db user=app', groups: [], pooler: 'none', ...defaults }],
    notices: { workers: 1, bufferBytes: 64 * MB, sinks: [{ name: 'stdout', type: 'stdout' }] },
    limits: {
      requestBytes: 16 * MB,
      responseBytes: 256 * MB,
      messageBytes: 256 * MB,
      totalRequestBytes: 256 * 2 ** 20,
      totalResponseBytes: 512 * 2 ** 20,
      reduceBytes: 8 * 2 ** 30,
      loadBytes: 8 * 2 ** 30,
      totalLoadBytes: 16 * 2 ** 30,
      queuedTargets: 100_000,
      drainMs: 30_000,
    },
    jobs: { keepMs: 3_600_000, keepBytes: 512 * MB },
    schedules: [],
  });
});

describe('sources', () => {
  test('a flag beats a variable, which beats the file', () => {
    const { http } = load(`http: { host: "::1", port: 1, backlog: 1 }\n${ONE_CONNECTION}`, {
      env: { PGFAN_HTTP_PORT: '2', PGFAN_HTTP_BACKLOG: '2' },
      flags: { 'http.port': '0', 'http.host': undefined },
    });
    expect(http).toEqual({ host: '::1', port: 0, backlog: 2, allowedHosts: [] });
  });

  test('empty variables, those of other programs and those of Kubernetes are ignored', () => {
    const link = 'tcp://10.0.0.1:80';
    const env = { PGFAN_PORT: link, PGFAN_HTTP_PORT: link, PGFAN_URL: 'x', PGFAN_LOG_LEVEL: '' };
    expect(load(ONE_CONNECTION, { env })).toEqual(load(ONE_CONNECTION));
  });

  test('a connection overrides defaults key by key, wherever those came from', () => {
    const { connections } = load(
      'defaults: { pool: { max: 3 } }\nconnections: [{ name: a, dsn: host=a, pool: { idleMs: 5s } }]',
      {
        env: { PGFAN_DEFAULTS_POOL_IDLE_MS: '9s', PGFAN_DEFAULTS_POOL_RESET: 'none' },
        connections: ['b=postgres://b?x=y'],
      },
    );
    expect(connections).toMatchObject([
      { name: 'a', pool: { max: 3, idleMs: 5000, reset: 'none' } },
      { name: 'b', dsn: 'postgres://b?x=y', pool: { max: 3, idleMs: 9000, reset: 'none' } },
    ]);
  });

  test("paths start at the file's folder, but at the working directory from anywhere else", () => {
    const file = writeSettings(`notices: { spool: { dir: spool } }\n${ONE_CONNECTION}`);
    const spoolOf = (sources: object) => loadConfig({ env: {}, ...sources }).notices.spool;
    expect(spoolOf({ file })).toEqual({ dir: join(dirname(file), 'spool'), maxBytes: 1024 * MB });
    expect(spoolOf({ file, env: { PGFAN_NOTICES_SPOOL_DIR: 'a' } })?.dir).toBe(resolve('a'));
    expect(spoolOf({ document: { notices: { spool: { dir: 'b' } } }, connections: ['a=host=a'] })?.dir).toBe(
      resolve('b'),
    );
  });
});

describe('${NAME}', () => {
  const dsnOf = (dsn: string, env: NodeJS.ProcessEnv) =>
    load(`# \${UNSET}\nconnections:\n  - name: a\n    dsn: ${dsn}`, { env }).connections[0].dsn;

  test('expands after parsing, and once', () => {
    const value = 'a: #b\n- "${C}" $& c';
    expect(dsnOf('password=${A}${EMPTY}', { A: value, EMPTY: '' })).toBe(`password=${value}`);
  });

  test('$${ is a literal ${, and other dollars stay', () => {
    expect(dsnOf('password=$${A}$$b$', {})).toBe('password=${A}$$b$');
  });

  test(':uri makes a password safe inside a URI', () => {
    const password = 'p@ss/w:rd#?%é';
    const url = new URL(dsnOf('postgres://app:${P:uri}@db/app', { P: password }));
    expect([url.host, decodeURIComponent(url.password)]).toEqual(['db', password]);
  });

  test('works for numbers, and not in a document', () => {
    expect(load(`http:\n  port: \${P}\n${ONE_CONNECTION}`, { env: { P: '81' } }).http.port).toBe(81);
    const document = { connections: [{ name: 'a', dsn: 'password=${P}' }] };
    expect(loadConfig({ document, env: { P: 'x' } }).connections[0].dsn).toBe('password=${P}');
  });
});

describe('values', () => {
  test.each(Object.entries({ '65536': 65_536, '64kB': 65_536, '1.5 mb': 1.5 * MB, '2GiB': 2048 * MB }))(
    'the size %s',
    (size, bytes) =>
      expect(load(`notices: { bufferBytes: ${size} }\n${ONE_CONNECTION}`).notices.bufferBytes).toBe(bytes),
  );

  test.each(
    Object.entries({ '0': 0, '1_500': 1500, '250ms': 250, '0.5s': 500, '2min': 120_000, '1d': 86_400_000 }),
  )('the duration %s', (duration, ms) =>
    expect(load(`limits: { drainMs: ${duration} }\n${ONE_CONNECTION}`).limits.drainMs).toBe(ms),
  );

  test('names keep their spelling', () => {
    const { connections } = load(`connections:
      - { name: 007, dsn: host=a, groups: [1.10, true, 1e3, 1.10] }
      - { name: eu.zürich, dsn: host=a, groups: 0x10 }`);
    expect(connections).toMatchObject([
      { name: '007', groups: ['1.10', 'true', '1e3'] },
      { name: 'eu.zürich', groups: ['0x10'] },
    ]);
  });

  test('one anchor can serve hundreds of connections', () => {
    const others = Array.from({ length: 300 }, (_, index) => `  - { <<: *first, name: c${index} }`);
    const { connections } = load(
      ['connections:', '  - &first { name: a, dsn: host=a, pool: { max: 2 } }', ...others].join('\n'),
    );
    expect(connections[300]).toMatchObject({ name: 'c299', dsn: 'host=a', pool: { max: 2 } });
  });
});

test('sinks get unique names, and a transport its options as written', () => {
  const file = writeSettings(`${ONE_CONNECTION}notices:
    sinks:
      - { type: file, path: a.ndjson }
      - { type: FILE, path: b.ndjson }
      - { type: stdout, name: file_2 }
      - { type: postgres, dsn: host=logs }
      - type: transport
        target: pino-pretty
        options: { colorize: true, a.b: { depth: 2, keys: ["\${KEY}", null] } }`);
  const folder = dirname(file);
  expect(loadConfig({ file, env: { KEY: 'k' } }).notices.sinks).toStrictEqual([
    { name: 'file', type: 'file', path: join(folder, 'a.ndjson') },
    { name: 'file_3', type: 'file', path: join(folder, 'b.ndjson') },
    { name: 'file_2', type: 'stdout' },
    { name: 'postgres', type: 'postgres', dsn: 'host=logs', table: 'pgfan_notices' },
    {
      name: 'transport',
      type: 'transport',
      target: 'pino-pretty',
      options: { colorize: true, 'a.b': { depth: 2, keys: ['k', null] } },
      resolveFrom: folder,
    },
  ]);
});

describe('a file as people save it', () => {
  const document = {
    http: { port: 81 },
    defaults: { notices: { log: 'off', client: 'warning' } },
    connections: [{ name: 'é', dsn: 'host=db' }],
  };
  const clean = `http:\n  port: 81\ndefaults:\n  notices:\n    log: off\n    client: warning\nconnections:\n  - name: é\n    dsn: host=db\n`;

  test.each([
    ['clean', clean],
    ['CRLF and a BOM', `\uFEFF${clean.replaceAll('\n', '\r\n')}`],
    ['CR', clean.replaceAll('\n', '\r')],
    ['UTF-16', Buffer.from(clean, 'utf16le')],
    ['tabs after colons', clean.replaceAll(': ', ':\t')],
    ['a quoted number', clean.replace('81', '"81"')],
    ['capitals', clean.replace('warning', 'WARNING')],
    ['off rewritten as false', clean.replace('off', 'false')],
    ['a YAML 1.1 header', `%YAML 1.1\n---\n${clean}`],
    ['a folded DSN', clean.replace('host=db', '>\n      host=db')],
    ['empty sections', `${clean}    groups:\n    pool:\nlimits:\njobs: {}\nnotices:\n  sinks:\n  spool:\n`],
    ['JSON', JSON.stringify(document)],
    ['JSON with tabs', JSON.stringify(document, null, '\t')],
  ])('%s', (_, content) => {
    expect(load(content)).toEqual(loadConfig({ document, env: {} }));
  });
});

test.each(['jdbc:postgresql://h/db', 'postgresql+psycopg://h/db', 'postgis://h/db'])(
  '%s can be an argument',
  (dsn) => {
    expect(loadConfig({ env: {}, connections: [`a=${dsn}`] }).connections).toMatchObject([
      { name: 'a', dsn },
    ]);
  },
);
