// Decodes a script as psql has the server do it, by the client_encoding that it sets. pg_dump writes its database's own.
import { isAscii, isUtf8 } from 'node:buffer';
import { decodeText } from '../../config/text-file.js';
import { SetupError } from '../../errors.js';
import { splitScript, type Statement } from '../../sql/statements.js';
import { Tokenizer } from '../../sql/tokenizer.js';

const SCAN = { standardStrings: true };
const DUMP_HEADER = /^--\r?\n-- PostgreSQL database dump\r?\n/;
const BYTE_ORDER_MARK = /^(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)/;
const NOT_ASCII = /[\x80-\xff]/;
const SET_ENCODING = /^set\s+(?:session\s+)?(?:client_encoding\s*(?:=|to)|names)\s*['"]?([\w-]+)/i;
const ENCODING_OPTION = /\bstdin\b.*\bencoding\b/is;
const READ_AS_UTF8 = new Set(['UTF8', 'UNICODE', 'SQLASCII', 'DEFAULT']);

/** The encodings of one byte a character. For the others, Postgres and Node disagree on some characters. */
const LABELS = new Map([
  ...[1, 2, 3, 4, 9, 10, 13, 14, 15].flatMap((part, index): [string, string][] => [
    [`LATIN${index + 1}`, `iso-8859-${part}`],
    [`ISO8859${part}`, `iso-8859-${part}`],
  ]),
  ...[5, 6, 7, 8].map((part): [string, string] => [`ISO8859${part}`, `iso-8859-${part}`]),
  ...[874, 1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257, 1258].flatMap((page): [string, string][] => [
    [`WIN${page}`, `windows-${page}`],
    [`WINDOWS${page}`, `windows-${page}`],
  ]),
  ['WIN866', 'ibm866'],
  ['KOI8R', 'koi8-r'],
  ['KOI8U', 'koi8-u'],
]);

/** From `start` on, the script is in this encoding. */
interface Declaration {
  start: number;
  encoding: string;
}

/** Valid UTF-8 is read as such whatever it sets, unless pg_dump wrote it. */
export function decodeScript(bytes: Buffer, name: string): string {
  const head = bytes.toString('latin1', 0, 100);
  const isUnicode =
    BYTE_ORDER_MARK.test(head) || bytes.includes(0) || (isUtf8(bytes) && !DUMP_HEADER.test(head));
  if (
    isUnicode ||
    isAscii(bytes) ||
    /^SET client_encoding = 'UTF8';/m.test(bytes.toString('latin1', 0, 1000))
  )
    return decodeText(bytes, name);

  const raw = bytes.toString('latin1');
  const { statements } = splitScript(raw, SCAN);
  const declarations = statements.flatMap(declarationIn);
  if (declarations.every(({ encoding }) => READ_AS_UTF8.has(encoding))) return decodeText(bytes, name);

  const refuse = (index: number, cause: string): never => {
    const line = raw.slice(0, index).split(/\r\n?|\n/).length;
    throw new SetupError(`${name}:${line}: ${cause}; save the file as UTF-8, or dump with pg_dump -E UTF8`);
  };
  const other = statements.find(
    ({ text, copyData }) => NOT_ASCII.test(copyData?.text ?? '') && ENCODING_OPTION.test(text),
  );
  if (other) refuse(other.offset, 'this COPY names an encoding beside that of its file');

  const parts = [{ start: 0, encoding: 'UTF8' }, ...declarations];
  const texts = parts.map(({ start, encoding }, index) => {
    const end = parts[index + 1]?.start;
    const part = bytes.subarray(start, end);
    if (isAscii(part) || (READ_AS_UTF8.has(encoding) && isUtf8(part))) return part.toString();
    const characters = charactersOf(encoding);
    return raw
      .slice(start, end)
      .replace(
        /[\x80-\xff]/g,
        (byte, at: number) =>
          characters[byte.charCodeAt(0)] ?? refuse(start + at, `pgfan cannot read this line as ${encoding}`),
      );
  });
  return texts.join('');
}

function declarationIn({ text, offset }: Statement): Declaration[] {
  const [, name] = SET_ENCODING.exec(text.slice(new Tokenizer(text, SCAN).next()!.start)) ?? [];
  return name ? [{ start: offset + text.length, encoding: name.toUpperCase().replace(/[_-]/g, '') }] : [];
}

/** The character of each byte that has one. */
function charactersOf(encoding: string): (string | undefined)[] {
  const label = LABELS.get(encoding);
  if (label === undefined) return [];
  const bytes = Uint8Array.from({ length: 256 }, (_, byte) => byte);
  // Without `stream`, some releases of Node read windows-1252 as ISO 8859-1.
  return [...new TextDecoder(label).decode(bytes, { stream: true })].map((character, byte) => {
    // The web's ISO 8859-1 and 8859-9 are Windows code pages, which fill the place of the control characters.
    if (label.startsWith('iso') && byte < 0xa0) return String.fromCharCode(byte);
    return /[\x80-\x9f\p{Co}\ufffd]/u.test(character) ? undefined : character;
  });
}
