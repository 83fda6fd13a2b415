import { existsSync } from 'node:fs';
import type { SecureVersion } from 'node:tls';
import { inHome } from './defaults.js';
import type { DsnParameters, Keyword } from './keywords.js';

const SSL_MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'] as const;
type SslMode = (typeof SSL_MODES)[number];

/** The modes of node-postgres and of MySQL's tools, without "-" and "_". */
const FOREIGN_MODES = new Map<string, SslMode>([
  ['noverify', 'require'],
  ['required', 'require'],
  ['true', 'require'],
  ['preferred', 'prefer'],
  ['disabled', 'disable'],
  ['false', 'disable'],
  ['verifyidentity', 'verify-full'],
]);

/** A DSN's TLS settings. The files are read at each connect, and as in libpq they may be missing. */
export interface TlsSettings {
  mode: SslMode;
  /** Whether the handshake starts without an SSLRequest. */
  direct: boolean;
  sendServerName: boolean;
  minVersion: SecureVersion;
  maxVersion: SecureVersion;
  /** True for `sslrootcert=system`. Without a `rootCertFile`, Node's own root certificates are used. */
  systemRoots: boolean;
  rootCertFile: string | undefined;
  crlFile: string | undefined;
  certFile: string | undefined;
  keyFile: string | undefined;
  keyPassword: string | undefined;
}

const VERSIONS: SecureVersion[] = ['TLSv1', 'TLSv1.1', 'TLSv1.2', 'TLSv1.3'];

/** The system's CA bundle on Debian, on Red Hat, on SUSE, and on Alpine, macOS and the BSDs. */
const SYSTEM_ROOT_FILES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];

export function verifiesServer(mode: SslMode): boolean {
  return mode === 'verify-ca' || mode === 'verify-full';
}

export function requiresTls(mode: SslMode): boolean {
  return mode === 'require' || verifiesServer(mode);
}

/** Without `env`, no default file is used. */
export function readTlsSettings(parameters: DsnParameters, env: NodeJS.ProcessEnv | undefined): TlsSettings {
  const file = (keyword: Keyword, name: string): string | undefined =>
    parameters.text(keyword) ?? (env && inHome(env, `.postgresql/${name}`));

  const systemRoots = parameters.text('sslrootcert') === 'system';
  refuseForeignMode(parameters);
  const mode = parameters.choice('sslmode', SSL_MODES) ?? (systemRoots ? 'verify-full' : 'prefer');
  if (systemRoots && mode !== 'verify-full') {
    throw parameters.problem('sslmode', 'must be verify-full with sslrootcert=system');
  }
  const rootCertFile = systemRoots
    ? env?.SSL_CERT_FILE || SYSTEM_ROOT_FILES.find((path) => existsSync(path))
    : file('sslrootcert', 'root.crt');
  if (verifiesServer(mode) && !systemRoots && !rootCertFile) {
    throw parameters.problem('sslmode', `${mode} needs root certificates, such as sslrootcert=system`);
  }

  const direct = parameters.choice('sslnegotiation', ['postgres', 'direct']) === 'direct';
  if (direct && !requiresTls(mode)) {
    throw parameters.problem('sslnegotiation', 'direct needs sslmode require, verify-ca or verify-full');
  }

  const minVersion = readVersion(parameters, 'ssl_min_protocol_version') ?? 'TLSv1.2';
  const maxVersion = readVersion(parameters, 'ssl_max_protocol_version') ?? 'TLSv1.3';
  if (VERSIONS.indexOf(minVersion) > VERSIONS.indexOf(maxVersion)) {
    throw parameters.problem('ssl_max_protocol_version', `is below ssl_min_protocol_version, ${minVersion}`);
  }

  const certMode = parameters.choice('sslcertmode', ['disable', 'allow', 'require']);
  if (certMode === 'require') throw parameters.problem('sslcertmode', 'require is not supported');

  return {
    mode,
    direct,
    sendServerName: parameters.text('sslsni')?.startsWith('1') ?? true,
    minVersion,
    maxVersion,
    systemRoots,
    rootCertFile,
    crlFile: systemRoots ? undefined : file('sslcrl', 'root.crl'),
    certFile: certMode === 'disable' ? undefined : file('sslcert', 'postgresql.crt'),
    keyFile: file('sslkey', 'postgresql.key'),
    keyPassword: parameters.text('sslpassword'),
  };
}

function refuseForeignMode(parameters: DsnParameters): void {
  const written = parameters.text('sslmode') ?? '';
  const folded = written.toLowerCase().replace(/[_-]/g, '');
  const same = SSL_MODES.find((mode) => mode.replace('-', '') === folded) ?? FOREIGN_MODES.get(folded);
  if (same && same !== written)
    throw parameters.problem('sslmode', `is in another tool's spelling: write sslmode=${same}`);
}

function readVersion(parameters: DsnParameters, keyword: Keyword): SecureVersion | undefined {
  const text = parameters.text(keyword)?.toLowerCase();
  const version = VERSIONS.find((candidate) => candidate.toLowerCase() === text);
  if (text && !version) throw parameters.problem(keyword, `must be one of ${VERSIONS.join(', ')}`);
  return version;
}
