import { readFile, stat } from 'node:fs/promises';
import type { Conninfo } from './conninfo.js';
import { defaultHost, type Host } from './hosts.js';

/** Returns the DSN's password, or else reads the host's from the password file. Throws if there is none. */
export async function findPassword(conninfo: Conninfo, { host, port }: Host): Promise<string> {
  const { passwordFile, database, user } = conninfo;
  let { password } = conninfo;
  if (password === undefined && passwordFile) {
    const name = host === defaultHost() ? 'localhost' : host;
    password = matchPassword(await readPasswordFile(passwordFile), [name, String(port), database, user]);
  }
  if (!password) throw new Error('the server asks for a password, and none was given');
  return password;
}

async function readPasswordFile(path: string): Promise<string> {
  const ignored = (why: string): Error =>
    new Error(`the server asks for a password, and the password file ${path} is ignored: ${why}`);
  const stats = await stat(path).catch(() => undefined);
  if (!stats) return '';
  if (!stats.isFile()) throw ignored('it is not a plain file');
  if (process.platform !== 'win32' && (stats.mode & 0o077) !== 0) {
    throw ignored('it has group or world access (use chmod 600)');
  }
  return readFile(path, 'utf8');
}

/** Lines are `host:port:database:user:password`, and the first that matches wins. */
function matchPassword(text: string, wanted: string[]): string | undefined {
  for (const line of text.replace(/^\uFEFF/, '').split(/\r*\n/)) {
    if (line.startsWith('#')) continue;
    const fields = splitFields(line);
    if (fields.length <= wanted.length) continue;
    if (wanted.every((value, index) => fields[index] === '*' || unescapeField(fields[index]!) === value)) {
      return unescapeField(fields[wanted.length]!);
    }
  }
  return undefined;
}

/** Escapes stay in the fields, since `\*` is no wildcard. */
function splitFields(line: string): string[] {
  const fields: string[] = [];
  let start = 0;
  for (let at = 0; at < line.length; at++) {
    if (line[at] === '\\') at++;
    else if (line[at] === ':') {
      fields.push(line.slice(start, at));
      start = at + 1;
    }
  }
  return [...fields, line.slice(start)];
}

function unescapeField(field: string): string {
  return field.replace(/\\(.)/gs, '$1');
}
