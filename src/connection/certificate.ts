import { createHash, type X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';

/** libpq's rule: the alternative names decide, and the common name counts if none is of the host's kind. */
export function certificateMatches(certificate: X509Certificate, host: string): boolean {
  // OpenSSL would read a leading dot as "any name under this one".
  if (host.startsWith('.')) return false;
  if (!isIP(host)) return certificate.checkHost(host, { partialWildcards: false }) !== undefined;
  if (certificate.checkIP(host.replace(/%.*/, '')) !== undefined) return true;
  const hasAddresses = /(?:^|, )IP Address:/.test(certificate.subjectAltName ?? '');
  const subject = hasAddresses ? 'never' : 'always';
  return certificate.checkHost(host, { subject, wildcards: false }) !== undefined;
}

/** By the DER bytes of an object identifier. RFC 5929 replaces MD5 and SHA-1 with SHA-256. */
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
  // Left out, the hash is SHA-1.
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
