// Turns a file's bytes into UTF-8, a piece at a time.
import { TextDecoder } from 'node:util';
import { utf16ByteOrder } from '../../../config/text-file.js';
import { Refusal } from '../../../errors.js';
import { badFile } from '../messages.js';

const UTF8_BOM = Buffer.from('\ufeff');

/** Files that are taken for CSV by mistake, by their first bytes read as Latin-1. */
const OTHER_FORMATS: [start: string | RegExp, cause: string][] = [
  ['PK\x03\x04', 'the file is a spreadsheet or a ZIP archive: save it as CSV'],
  ['\xd0\xcf\x11\xe0', 'the file is a spreadsheet: save it as CSV'],
  ['\x1f\x8b', 'the file is compressed with gzip: unpack it first'],
  [/^--.+\r\ncontent-disposition:/i, 'the body is a form: send the file alone, as curl --data-binary does'],
];

/** The standard name of an encoding. Throws a Refusal for one that is not known. */
export function encodingNamed(label: string): string {
  const standard = label.replace(/^win-?(?=\d)/i, 'windows-').replace(/^utf_?16-?/i, 'utf-16');
  try {
    return new TextDecoder(standard).encoding;
  } catch {
    const examples = 'windows-1252, iso-8859-2, macintosh or shift_jis';
    throw new Refusal('invalid_request', `encoding: ${JSON.stringify(label)} is not one such as ${examples}`);
  }
}

export class Utf8Decoder {
  readonly encoding: string;
  private readonly decoder: TextDecoder | undefined;
  private isAtStart = true;

  /** `head` is the start of the file. A BOM holds over `label`. */
  constructor(head: Buffer, label: string | undefined) {
    const text = head.toString('latin1', 0, 200);
    for (const [start, cause] of OTHER_FORMATS)
      if (typeof start === 'string' ? text.startsWith(start) : start.test(text)) throw badFile(cause);
    const byteOrder = utf16ByteOrder(head.subarray(0, 256));
    if (byteOrder) this.encoding = byteOrder === 'big' ? 'utf-16be' : 'utf-16le';
    else this.encoding = label === undefined || startsWithBom(head) ? 'utf-8' : encodingNamed(label);
    if (this.encoding !== 'utf-8') this.decoder = new TextDecoder(this.encoding, { fatal: true });
  }

  /** Returns undefined for bytes that the encoding does not have. UTF-8 passes unchecked. */
  decode(bytes: Buffer, isLast: boolean): Buffer | undefined {
    let decoded = bytes;
    try {
      // Without `stream`, some versions of Node read windows-1252 as Latin-1.
      if (this.decoder) decoded = Buffer.from(this.decoder.decode(bytes, { stream: true }));
      if (isLast) this.decoder?.decode();
    } catch {
      return undefined;
    }
    while (this.isAtStart && startsWithBom(decoded)) decoded = decoded.subarray(UTF8_BOM.length);
    this.isAtStart = false;
    return decoded;
  }
}

function startsWithBom(bytes: Buffer): boolean {
  return UTF8_BOM.equals(bytes.subarray(0, UTF8_BOM.length));
}
