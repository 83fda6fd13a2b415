import { symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { SetupError } from '../../src/errors.js';
import { ONE_CONNECTION, problemsOf, writeSettings } from './files.js';

const containing = (...texts: string[]) => texts.map((text) => expect.stringContaining(text));

test('all problems come at once, in order, each with its place and cause', () => {
  const content = `connections:
  - name: a
    dsn: host=\${DB_HOST} user=\${DB_USER}
    pool: { idle: 5s }
  - name: a
    dsn: bad
  - groups: [a]
    name: b
defaults:
  pool:
    max: 0
`;
  const checkDsn = (dsn: string) => {
    if (dsn !== 'host=b') throw new Error('is no DSN');
  };
  const sources = {
    env: { PGFAN_HTTP_PORT: '80x' },
    flags: { 'log.level': 'loud' },
    connections: ['c=x=y'],
    checkDsn,
  };
  expect(problemsOf(content, sources)).toEqual([
    'pgfan.yaml:3: connections[0].dsn: the environment variable DB_HOST is not set; the environment variable DB_USER is not set',
    'pgfan.yaml:4: connections[0].pool.idle: unknown key; the nearest known key is "idleMs"',
    'pgfan.yaml:5: connections[1].name: "a" is already the name of a connection (pgfan.yaml:2: connections[0].name)',
    'pgfan.yaml:6: connections[1].dsn: is no DSN',
    'pgfan.yaml:7: connections[2].dsn: is missing',
    'pgfan.yaml:7: connections[2].groups[0]: "a" is already the name of a connection (pgfan.yaml:2: connections[0].name)',
    'pgfan.yaml:11: defaults.pool.max: must be a whole number from 1 to 10000',
    'variable PGFAN_HTTP_PORT: http.port: must be a whole number from 0 to 65535',
    'command line: log.level: must be one of debug, info, warn, error, silent',
    'connection argument 1: is no DSN',
  ]);
});

test.each([
  ['htpp: {}', 'htpp: unknown key; the nearest known key is "http"'],
  ['http.port: 1', 'http.port: unknown key; the nearest known key is "http"'],
  [
    'notices: { buffer_bytes: 1 }',
    'notices.buffer_bytes: unknown key; the nearest known key is "bufferBytes"',
  ],
  ['__proto__: { a: 1 }', '__proto__: unknown key'],
  ['constructor: { prototype: 1 }', 'constructor: unknown key'],
  ['log: off', 'log: must be a map, with keys among: level'],
  ['http: { port: [1] }', 'http.port: must be a single value'],
  ['http: { port: 65536 }', 'http.port: must be a whole number'],
  ['http: { host: "localhost:80" }', 'http.host: must be a host name or an IP address, without a port'],
  ['http: { host: "${A:-b}" }', 'http.host: a ${ must start ${NAME}'],
  ['limits: { queuedTargets: 10.000 }', 'limits.queuedTargets: must be a whole number'],
  ['limits: { drainMs: 25d }', 'limits.drainMs: must be a duration from 0ms to 24d'],
  ['limits: { drainMs: -1 }', 'limits.drainMs: must be a duration'],
  ['limits: { drainMs: 1MB }', 'limits.drainMs: must be a duration'],
  ['notices: { bufferBytes: 65535 }', 'notices.bufferBytes: must be a size from 64kB'],
  ['notices: { spool: { maxBytes: 1GB } }', 'notices.spool.dir: is missing'],
  ['notices: { sinks: [] }', 'notices.sinks: needs at least one sink'],
  ['notices: { sinks: { type: stdout } }', 'notices.sinks: must be a list'],
  ['notices: { sinks: [stdout] }', 'notices.sinks[0]: must be a map'],
  [
    'notices: { sinks: [{ type: kafka }] }',
    'notices.sinks[0].type: must be one of stdout, file, postgres, transport',
  ],
  ['notices: { sinks: [{ type: file }] }', 'notices.sinks[0].path: is missing'],
  ['notices: { sinks: [{ type: stdout, path: a }] }', 'notices.sinks[0].path: unknown key'],
  [
    'notices: { sinks: [{ type: transport, target: a, options: [] }] }',
    'notices.sinks[0].options: must be a map',
  ],
  ['notices: { sinks: [{ type: stdout }, { type: stdout }] }', 'notices.sinks[1]: writes to the same file'],
  [
    'notices: { sinks: [{ type: stdout, name: a }, { type: file, path: a, name: a }] }',
    'notices.sinks[1]: has the same name',
  ],
  ['connections: []', 'this key is given twice'],
  ['\thttp: {}', 'YAML is indented with spaces, but this line has a tab'],
  ['---\nhttp: {}', 'a second document starts here'],
  ['// a note\nhttp: {}', 'comments start with #'],
  ['```', 'this is a Markdown code fence'],
  ['log:\u00A0{}\nhttp: {}', 'this line has a non-breaking or wide space'],
  ['http: *missing', 'no anchor above has this name'],
  ['http: &a { port: *a }', 'this alias stands inside its own anchor'],
])('%j', (line, message) => {
  expect(problemsOf(`${ONE_CONNECTION}${line}\n`)).toEqual(containing(`pgfan.yaml:2: ${message}`));
});

test('a // comment above one line of JSON is named', () => {
  expect(problemsOf('// exported\n{"instance":"a"}')).toEqual(
    containing('pgfan.yaml:1: comments start with #'),
  );
});

test.each(['', '..', 'a b', 'a,b', 'a/b', 'a*', 'a?', '[a]', 'a\n', 'a\x1b', 'a\u200B'])(
  'the name %j',
  (name) => {
    expect(
      problemsOf(undefined, { document: { connections: [{ name, dsn: 'host=a', groups: [name] }] } }),
    ).toEqual(containing('connections[0].name: must be a name', 'connections[0].groups[0]: must be a name'));
  },
);

test.each([undefined, '', '# nothing yet\n', 'connections:\n'])(
  'no connections in %j shows how to give one',
  (content) => {
    expect(problemsOf(content)).toEqual(containing('give one as an argument, main=postgres://'));
  },
);

test('two sinks on one file are found through a symbolic link', () => {
  const file = writeSettings(
    `${ONE_CONNECTION}notices: { sinks: [{ type: file, path: a }, { type: file, path: link/a }] }`,
  );
  symlinkSync(dirname(file), join(dirname(file), 'link'));
  expect(() => loadConfig({ file, env: {} })).toThrow('writes to the same file as another sink');
});

test("a sink's DSN is checked too", () => {
  const checkDsn = (dsn: string) => {
    if (dsn === 'bad') throw new Error('is no DSN');
  };
  expect(
    problemsOf(`${ONE_CONNECTION}notices: { sinks: [{ type: postgres, dsn: bad }] }`, { checkDsn }),
  ).toEqual(['pgfan.yaml:2: notices.sinks[0].dsn: is no DSN']);
});

test('aliases of aliases are refused before they fill the memory', () => {
  const levels = Array.from(
    { length: 30 },
    (_, level) => `k${level + 1}: &k${level + 1} [*k${level}, *k${level}]`,
  );
  expect(problemsOf(['k0: &k0 [a]', ...levels].join('\n'))).toEqual(containing('its aliases expand too far'));
});

test('a long list of problems is cut', () => {
  const problems = problemsOf(undefined, { connections: Array(60).fill('a') });
  expect(problems.slice(49)).toEqual(containing('connection argument 50', 'and 10 more'));
});

describe('no message shows a password', () => {
  const DSN = 'postgres://app:hunter2@db/app?sslmode=require';

  test.each([DSN, 'host=db password=hunter2', 'password=hunter2', `a b=${DSN}`, `=${DSN}`])(
    'the argument %s',
    (arg) => {
      const problems = problemsOf(undefined, { connections: [arg] });
      expect(problems).toEqual(containing('connection argument 1: must be NAME=DSN'));
      expect(problems[0]).not.toContain('hunter2');
    },
  );

  test.each([
    DSN,
    `connections: [${DSN}]`,
    `connections: [{ name: "${DSN}", "${DSN}": 1 }]`,
    'connections: [{ name: a, dsn: password=a,hunter2 }]',
    `http: { port: "${DSN}" }`,
    'dsn: !hunter2 a',
    'dsn: *hunter2',
    'dsn: |hunter2',
    'dsn: "\\Uhunter2!"',
    'dsn: "a" hunter2',
  ])('the file %s', (content) => {
    const message = problemsOf(content).join('\n');
    expect(message).toMatch(/^pgfan\.yaml:1: /);
    expect(message).not.toContain('hunter2');
  });

  test('a file damaged at random loads, or fails with a SetupError that names it', () => {
    const clean = `http: { port: 1 }\nconnections:\n  - name: a\n    dsn: "${DSN}"\n    groups: [b]\n  - { name: c, dsn: ${DSN} }\n`;
    const file = writeSettings('');
    const edit = fc.tuple(
      fc.nat(clean.length),
      fc.nat(2),
      fc.constantFrom('', '${', '<<: ', ...'\n\t :-,"\'[]{}&*!|#?%'),
    );
    let refused = 0;
    fc.assert(
      fc.property(fc.array(edit, { minLength: 1, maxLength: 3 }), (edits) => {
        writeFileSync(
          file,
          edits.reduce((text, [at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut), clean),
        );
        try {
          loadConfig({ file, env: {} });
        } catch (error: any) {
          refused++;
          expect(error).toBeInstanceOf(SetupError);
          expect(error.message).toContain(file);
          expect(error.message).not.toContain('hunter2');
        }
      }),
      { seed: 4, numRuns: 1000 },
    );
    expect(refused).toBeGreaterThan(100);
  });
});
