import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { copies, serve, serveForFile } from '../support/service.js';

const db = await createDatabase();
const token = 'the-token-of-a-reader';
const connections = copies(1, db.dsn);
const { call } = await serveForFile({
  connections,
  auth: { tokens: [{ name: 'ann', token, targets: ['t*'] }] },
});
const get = (path: string, headers: Record<string, string> = {}) => call('GET', path, undefined, { headers });
const BROWSER = { accept: 'text/html,application/xhtml+xml,*/*;q=0.8' };

test('only a browser is sent from / to the console', async () => {
  expect(await get('/', BROWSER)).toMatchObject({ status: 302, headers: { location: 'console' } });
  expect((await get('/', { accept: '*/*' })).status).toBe(401);
  expect((await get('/', { authorization: `Bearer ${token}` })).body.code).toBe('not_found');
});

test.each(['/console', '/console/', '/console/work/jobs/a%2Fb?failed=true'])(
  '%s is the page, and leads to its files under any prefix',
  async (path) => {
    const { status, headers, text } = await get(path);
    expect(status).toBe(200);
    expect(headers['content-security-policy']).toMatch(
      /^default-src 'none'; script-src 'self'; style-src 'self';/,
    );
    const base = new URL(/<base href="(.*?)"/.exec(text)![1]!, `http://host/prefix${path}`);
    expect(base.pathname).toBe('/prefix/console/');
    const script = await get(`/console/${/src="\.\/(.*?)"/.exec(text)![1]}`, { 'accept-encoding': 'gzip' });
    expect(script.headers).toMatchObject({
      'content-type': 'text/javascript; charset=utf-8',
      'content-encoding': 'gzip',
    });
  },
);

test('it serves the licenses, and no file beside its own', async () => {
  expect((await get('/console/licenses.txt')).text).toContain('@codemirror/view');
  for (const name of ['gone.js', '..%2F..%2F..%2Fpackage.json'])
    expect((await get(`/console/assets/${name}`)).status).toBe(404);
});

test('console: false turns it off', async () => {
  const off = await serve({ connections, console: false });
  for (const path of ['/', '/console'])
    expect((await off.call('GET', path, undefined, { headers: BROWSER })).status).toBe(404);
});

test('whoami gives a token its rights, and never its secret', async () => {
  expect((await get('/v1/whoami')).status).toBe(401);
  const { body } = await get('/v1/whoami', { authorization: `Bearer ${token}` });
  expect(body).toEqual({ name: 'ann', access: 'read', targets: ['t*'], journal: false });
});
