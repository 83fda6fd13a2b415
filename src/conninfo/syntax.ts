// Parses libpq's two forms of DSN, the URI and the keyword string. A badly quoted password spills into the
// neighbouring values, so errors quote only text that cannot be part of one.
import { adviceOnFormat, adviceOnKeyword } from './foreign-dsns.js';
import { DsnParameters, invalidDsn, isKeyword, SECRET_KEYWORDS } from './keywords.js';

/** The URI schemes of libpq, JDBC, SQLAlchemy (with its driver's name), Django and PHP. */
const URI_SCHEME = /^(?:jdbc:postgresql|(?:postgres(?:ql)?|postgis|pgsql)(?:\+\w+)?):\/\//;
const LIBPQ_SCHEME = /^postgres(?:ql)?:/;
const SPACE = ' \t\n\v\f\r';

export function parseDsn(dsn: string): DsnParameters {
  if (dsn.includes('\0')) throw invalidDsn('it contains a NUL character');
  const trimmed = trim(dsn, SPACE);
  const scheme = URI_SCHEME.exec(trimmed)?.[0];
  if (scheme) return parseUri(trimmed.slice(scheme.length), scheme);
  const advice = adviceOnFormat(trimmed);
  if (advice) throw invalidDsn(advice);
  if (/^[\w+:.-]+:\/\//.test(trimmed)) throw invalidDsn('a URI must start with postgres:// or postgresql://');
  return parseKeywordString(dsn);
}

function store(parameters: DsnParameters, word: string, value: string, mayBeSecret: boolean): void {
  if (word === 'requiressl') parameters.set('sslmode', value.startsWith('1') ? 'require' : 'prefer');
  else if (isKeyword(word)) parameters.set(word, value);
  else throw invalidDsn(adviceOnKeyword(word) ?? unknownKeyword(word, mayBeSecret));
}

function unknownKeyword(word: string, mayBeSecret: boolean): string {
  return mayBeSecret || !/^[\w-]{1,40}$/.test(word)
    ? 'it has an unknown keyword (not shown, since it may be part of a password)'
    : `unknown keyword "${word}"`;
}

const isSecret = (word: string): boolean => isKeyword(word) && SECRET_KEYWORDS.includes(word);

function parseKeywordString(dsn: string): DsnParameters {
  const parameters = new DsnParameters();
  let afterSecret = false;
  let at = skipSpace(dsn, 0);
  while (at < dsn.length) {
    const wordStart = at;
    while (at < dsn.length && dsn[at] !== '=' && !SPACE.includes(dsn[at]!)) at++;
    const word = dsn.slice(wordStart, at);
    at = skipSpace(dsn, at);
    if (dsn[at] !== '=') {
      throw invalidDsn(
        `the word at character ${wordStart + 1} has no "=" after it; ` +
          `write a postgres:// URI or keyword=value pairs, with 'quotes' around a value that has spaces`,
      );
    }
    const valueStart = skipSpace(dsn, at + 1);
    const { value, end } = readValue(dsn, valueStart);
    store(parameters, word, value, afterSecret);
    // libpq reads `user= password=x` as a user named `password=x`, which the server's refusal would repeat.
    if (valueStart > at + 1 && SECRET_KEYWORDS.some((secret) => dsn.startsWith(`${secret}=`, valueStart))) {
      throw invalidDsn(`${word} has no value; write an empty one as ''`);
    }
    afterSecret ||= isSecret(word);
    at = skipSpace(dsn, end);
  }
  return parameters;
}

function skipSpace(text: string, from: number): number {
  let at = from;
  while (at < text.length && SPACE.includes(text[at]!)) at++;
  return at;
}

function trim(text: string, characters: string): string {
  let [start, end] = [0, text.length];
  while (start < end && characters.includes(text[start]!)) start++;
  while (start < end && characters.includes(text[end - 1]!)) end--;
  return text.slice(start, end);
}

function readValue(dsn: string, start: number): { value: string; end: number } {
  const quoted = dsn[start] === "'";
  const terminators = quoted ? "'" : SPACE;
  let value = '';
  for (let at = quoted ? start + 1 : start; at < dsn.length; at++) {
    if (terminators.includes(dsn[at]!)) return { value, end: at + 1 };
    if (dsn[at] === '\\') at++;
    value += dsn[at] ?? '';
  }
  if (quoted) throw invalidDsn(`the quote at character ${start + 1} is never closed`);
  return { value, end: dsn.length };
}

function splitOnce(text: string, separator: string): [string, string | undefined] {
  const at = text.indexOf(separator);
  return at < 0 ? [text, undefined] : [text.slice(0, at), text.slice(at + 1)];
}

/** `[user[:password]@][host[:port][,...]][/dbname][?keyword=value[&...]]` */
function parseUri(uri: string, scheme: string): DsnParameters {
  const credentials = /^[^@/]*@/.exec(uri)?.[0] ?? '';
  const [user, password] = splitOnce(credentials.slice(0, -1), ':');
  const [location, query] = splitOnce(uri.slice(credentials.length), '?');
  // libpq would take the rest of such a password for a host or a database, and name it in its errors.
  if (location.includes('@') || user.includes('?') || /[?&](?:ssl)?password=/.test(credentials)) {
    throw invalidDsn('it has a stray "@"; inside a URI\'s parts write @ as %40, / as %2F and ? as %3F');
  }
  const [authority, database] = splitOnce(location, '/');
  const addresses = authority.split(',').map(splitHostAndPort);

  const parameters = new DsnParameters();
  const parts = [
    ['user', user],
    ['password', password],
    ['host', addresses.map(({ host }) => host).join(',')],
    ['port', addresses.map(({ port }) => port).join(',')],
    ['dbname', database],
  ] as const;
  for (const [keyword, value] of parts) if (value) parameters.set(keyword, percentDecode(value, keyword));
  if (query) readQuery(query, parameters, scheme);
  return parameters;
}

function splitHostAndPort(address: string): { host: string; port: string } {
  if (!address.startsWith('[')) {
    const [host, port = ''] = splitOnce(address, ':');
    return { host, port };
  }
  const match = /^\[([^\]]+)\](?::(.*))?$/s.exec(address);
  if (!match) throw invalidDsn('an IPv6 host must be written as [address] or [address]:port');
  return { host: match[1]!, port: match[2] ?? '' };
}

function readQuery(query: string, parameters: DsnParameters, scheme: string): void {
  // The other tools read a query as a form, where "+" is a space.
  const plus = LIBPQ_SCHEME.test(scheme) ? '+' : '%20';
  const isJdbc = scheme.startsWith('jdbc:');
  // If the query has an "@", the text before it may be a password that contains "/" and "?".
  let mayBeSecret = query.includes('@');
  for (const parameter of query.replace(/&$/, '').split('&')) {
    const [encodedWord, encodedValue] = splitOnce(parameter, '=');
    if (encodedValue === undefined) throw invalidDsn('a query parameter has no "="');
    if (encodedValue.includes('=')) {
      throw invalidDsn('a query parameter has a second "="; inside a value write it as %3D');
    }
    const word = percentDecode(encodedWord, 'query');
    const value = percentDecode(encodedValue.replaceAll('+', plus), 'query');
    if (word === 'ssl' && value === 'true') requireTls(parameters, isJdbc);
    else store(parameters, word, value, mayBeSecret);
    mayBeSecret ||= isSecret(word);
  }
}

/** Applies `ssl=true`, which never weakens an sslmode. In JDBC it also means that the certificate is verified. */
function requireTls(parameters: DsnParameters, isJdbc: boolean): void {
  if (isJdbc) parameters.setDefault('sslmode', 'verify-full', 'ssl=true in a JDBC URL');
  else if (!parameters.text('sslmode')?.startsWith('verify')) parameters.set('sslmode', 'require');
}

/** As in libpq 18, plain spaces around a part are no part of it. */
function percentDecode(text: string, part: string): string {
  if (text.includes('%00')) throw invalidDsn(`the URI's ${part} contains %00`);
  try {
    return decodeURIComponent(trim(text, ' '));
  } catch {
    throw invalidDsn(`the URI's ${part} is not percent-encoded UTF-8; write a plain % as %25`);
  }
}
