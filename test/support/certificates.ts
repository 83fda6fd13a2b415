// Certificates made at test time with the openssl command.
import { execFileSync } from 'node:child_process';
import { chmodSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export interface Identity {
  certFile: string;
  keyFile: string;
  /** The files' PEM text. */
  cert: string;
  key: string;
}

export interface CertificateOptions {
  /** Self-signed without it. */
  issuer?: Identity;
  /** Such as `DNS:localhost,IP:127.0.0.1`. */
  altNames?: string;
  keyType?: keyof typeof KEY_TYPES;
  keyPassword?: string;
  /** More arguments for `openssl req`, such as `-sha384`. */
  signWith?: string[];
}

const KEY_TYPES = {
  ec: ['ec', '-pkeyopt', 'ec_paramgen_curve:prime256v1'],
  rsa: ['rsa:2048'],
  ed25519: ['ed25519'],
};

/** A temporary directory of certificates. Any of them can issue others. */
export class Certificates {
  readonly directory = mkdtempSync(join(tmpdir(), 'pgfan-certificates-'));
  private count = 0;

  create(commonName: string, options: CertificateOptions = {}): Identity {
    const { issuer, altNames, keyType = 'ec', keyPassword, signWith = [] } = options;
    const [certFile, keyFile] = [this.newPath('crt'), this.newPath('key')];
    openssl(
      ...['req', '-x509', '-days', '2', '-subj', `/CN=${commonName}`, '-out', certFile, '-keyout', keyFile],
      ...['-config', this.write('[req]\ndistinguished_name = name\n[name]\n')],
      ...['-addext', 'basicConstraints = CA:true', '-newkey', ...KEY_TYPES[keyType], ...signWith],
      ...(keyPassword ? ['-passout', `pass:${keyPassword}`] : ['-nodes']),
      ...(altNames ? ['-addext', `subjectAltName = ${altNames}`] : []),
      ...(issuer ? ['-CA', issuer.certFile, '-CAkey', issuer.keyFile] : []),
    );
    chmodSync(keyFile, 0o600);
    return { certFile, keyFile, cert: readFileSync(certFile, 'utf8'), key: readFileSync(keyFile, 'utf8') };
  }

  /** The path of a revocation list that names `revoked`. */
  revocationList(issuer: Identity, ...revoked: Identity[]): string {
    const config = this.write(`[ca]\ndefault_ca = own\n[own]\ndatabase = ${this.write('')}\n`);
    const signer = ['ca', '-config', config, '-md', 'sha256', '-cert', issuer.certFile];
    for (const { certFile } of revoked) openssl(...signer, '-keyfile', issuer.keyFile, '-revoke', certFile);
    return this.write(openssl(...signer, '-keyfile', issuer.keyFile, '-gencrl', '-crldays', '2'));
  }

  write(text: string, mode = 0o600): string {
    const path = this.newPath('txt');
    writeFileSync(path, text);
    chmodSync(path, mode);
    return path;
  }

  remove(): void {
    rmSync(this.directory, { recursive: true, force: true });
  }

  private newPath(extension: string): string {
    return join(this.directory, `${this.count++}.${extension}`);
  }
}

function openssl(...args: string[]): string {
  return execFileSync('openssl', args, { encoding: 'utf8', stdio: 'pipe' });
}
