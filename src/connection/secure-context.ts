// A secure context takes milliseconds to build, so one is kept for as long as its files stay the same.
import type { Stats } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';
import { verifiesServer, type TlsSettings } from '../conninfo/tls-settings.js';
import { PromiseCache } from './promise-cache.js';

export interface TlsContext {
  secureContext: SecureContext;
  /** As in libpq, having root certificates turns verification on, whatever the sslmode. */
  hasRoots: boolean;
}

interface FoundFile {
  path: string;
  stats: Stats;
}

interface FoundTlsFiles {
  roots: FoundFile | undefined;
  crl: FoundFile | undefined;
  cert: FoundFile | undefined;
  key: FoundFile | undefined;
}

const contexts = new PromiseCache<TlsContext>(256);

export async function loadTlsContext(settings: TlsSettings): Promise<TlsContext> {
  const paths = [settings.rootCertFile, settings.crlFile, settings.certFile, settings.keyFile];
  const found = await Promise.all(paths.map(findFile));
  const [roots, crl, cert, key] = found;
  const versions = found.map((file) => file && [file.stats.ino, file.stats.size, file.stats.ctimeMs]);
  return contexts.get(JSON.stringify([settings, versions]), () => build(settings, { roots, crl, cert, key }));
}

async function findFile(path: string | undefined): Promise<FoundFile | undefined> {
  if (path === undefined) return undefined;
  try {
    return { path, stats: await stat(path) };
  } catch (error) {
    // A service often has a home directory that it cannot enter, and so no default files.
    if (['ENOENT', 'ENOTDIR', 'EACCES'].includes((error as NodeJS.ErrnoException).code ?? ''))
      return undefined;
    throw error;
  }
}

async function build(settings: TlsSettings, files: FoundTlsFiles): Promise<TlsContext> {
  const options: SecureContextOptions = {
    minVersion: settings.minVersion,
    maxVersion: settings.maxVersion,
    ...(await trustOptions(settings, files)),
    ...(await identityOptions(settings, files)),
  };
  try {
    return { secureContext: createSecureContext(options), hasRoots: !!files.roots || settings.systemRoots };
  } catch (error) {
    const paths = [files.cert, files.cert && files.key, files.crl].flatMap((file) => file?.path ?? []);
    const { reason, message } = error as Error & { reason?: string };
    const hint = options.key?.includes('ENCRYPTED') ? ' (is sslpassword right?)' : '';
    throw new Error(`could not load ${paths.join(' and ')}: ${reason ?? message}${hint}`, { cause: error });
  }
}

async function trustOptions(
  settings: TlsSettings,
  { roots, crl }: FoundTlsFiles,
): Promise<SecureContextOptions> {
  if (roots) {
    return { ca: await readPem(roots, 'CERTIFICATE'), crl: crl && (await readPem(crl, 'X509 CRL')) };
  }
  if (settings.systemRoots && !settings.rootCertFile) return {};
  if (!verifiesServer(settings.mode)) return { ca: [] };
  throw new Error(
    `sslmode=${settings.mode} needs the root certificate file ${settings.rootCertFile}, which was not found; ` +
      'name one with sslrootcert, or use sslrootcert=system',
  );
}

async function identityOptions(
  settings: TlsSettings,
  { cert, key }: FoundTlsFiles,
): Promise<SecureContextOptions> {
  if (!cert) return {};
  if (!key) throw new Error(`the certificate ${cert.path} has no private key file ${settings.keyFile}`);
  // Root may share a key with a group, which is how system-wide keys are handed out.
  const forbidden = key.stats.uid === 0 ? 0o037 : 0o077;
  if (process.platform !== 'win32' && (key.stats.mode & forbidden) !== 0) {
    throw new Error(`the private key file ${key.path} has group or world access (use chmod 600)`);
  }
  return {
    cert: (await readPem(cert, 'CERTIFICATE')).join('\n'),
    key: (await readPem(key, 'PRIVATE KEY'))[0],
    passphrase: settings.keyPassword,
  };
}

/**
 * Splits a PEM file into blocks, since Node ignores roots that it cannot read and all but the first CRL of a
 * text.
 */
async function readPem({ path, stats }: FoundFile, label: string): Promise<string[]> {
  if (!stats.isFile()) throw new Error(`${path} is not a plain file`);
  const pattern = new RegExp(`-----BEGIN [A-Z ]*${label}-----.*?-----END [A-Z ]*${label}-----`, 'gs');
  const blocks = (await readFile(path, 'latin1')).match(pattern);
  if (!blocks) throw new Error(`${path} holds no ${label} in PEM format`);
  return blocks;
}
