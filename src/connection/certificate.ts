import { createHash, type X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';

/**
 * Checks the host name by libpq's rule: the alternative names decide, and the first common name counts if none
 * is of the host's kind. OpenSSL's check differs: its wildcard stands for no underscore, and needs two labels
 * after it.
 */
export function certificateMatches(certificate: X509Certificate, host: string): boolean {
  const isAddress = isIP(host) !== 0;
  if (isAddress && certificate.checkIP(host.replace(/%.*/, '')) !== undefined) return true;
  const names = alternativeNames(certificate, 'DNS');
  const ofHostsKind = isAddress ? alternativeNames(certificate, 'IP Address') : names;
  if (ofHostsKind.length === 0) names.push(...commonNames(certificate).slice(0, 1));
  return names.some((name) => nameMatches(lowerAscii(name), lowerAscii(host)));
}

/** A leading `*.` stands for one label. */
function nameMatches(name: string, host: string): boolean {
  if (name === host) return true;
  const firstDot = host.indexOf('.');
  return name.length > 2 && name.startsWith('*.') && firstDot > 0 && host.slice(firstDot) === name.slice(1);
}

function lowerAscii(text: string): string {
  return text.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
}

/** Node escapes a comma inside a name, and puts such a name in quotes, which then fits no host. */
function alternativeNames({ subjectAltName = '' }: X509Certificate, kind: string): string[] {
  return subjectAltName
    .split(', ')
    .flatMap((entry) => (entry.startsWith(`${kind}:`) ? [entry.slice(kind.length + 1)] : []));
}

function commonNames(certificate: X509Certificate): string[] {
  const subject = certificate.toLegacyObject().subject as { CN?: string | string[] } | undefined;
  return [subject?.CN ?? []].flat();
}

/** Hash algorithms by the DER bytes of their object identifier. RFC 5929 replaces MD5 and SHA-1 with SHA-256. */
const HASHES: Record<string, string> = {
  // RSA
  '2a864886f70d010104': 'sha256',
  '2a864886f70d010105': 'sha256',
  '2a864886f70d01010b': 'sha256',
  '2a864886f70d01010c': 'sha384',
  '2a864886f70d01010d': 'sha512',
  '2a864886f70d01010e': 'sha224',
  // ECDSA
  '2a8648ce3d0401': 'sha256',
  '2a8648ce3d040301': 'sha224',
  '2a8648ce3d040302': 'sha256',
  '2a8648ce3d040303': 'sha384',
  '2a8648ce3d040304': 'sha512',
  // Bare hashes, as the parameters of RSA-PSS name them
  '2b0e03021a': 'sha256',
  '608648016503040201': 'sha256',
  '608648016503040202': 'sha384',
  '608648016503040203': 'sha512',
  '608648016503040204': 'sha224',
};

const RSA_PSS = '2a864886f70d01010a';
const PSS_HASH_TAG = 0xa0;

/** The `tls-server-end-point` channel binding. A signature with no separate hash, such as Ed25519, has none. */
export function endPointHash(certificate: X509Certificate): Buffer | undefined {
  const hash = signatureHash(certificate.raw);
  return hash ? createHash(hash).update(certificate.raw).digest() : undefined;
}

// Node 20 does not tell a certificate's signature algorithm. OpenSSL has already checked this DER.
function signatureHash(der: Buffer): string | undefined {
  const signedPart = readElement(readElement(der).content);
  const algorithm = readElement(readElement(signedPart.rest).content);
  const identifier = algorithm.content.toString('hex');
  if (identifier !== RSA_PSS) return HASHES[identifier];

  const parameters = readElement(algorithm.rest).content;
  // RSA-PSS parameters that name no hash mean SHA-1.
  if (parameters[0] !== PSS_HASH_TAG) return 'sha256';
  const hashAlgorithm = readElement(readElement(parameters).content);
  return HASHES[readElement(hashAlgorithm.content).content.toString('hex')];
}

function readElement(der: Buffer): { content: Buffer; rest: Buffer } {
  const first = der[1] ?? 0;
  const lengthBytes = first > 0x80 ? first - 0x80 : 0;
  const start = 2 + lengthBytes;
  const end = start + (lengthBytes > 0 ? der.readUIntBE(2, lengthBytes) : first);
  return { content: der.subarray(start, end), rest: der.subarray(end) };
}
