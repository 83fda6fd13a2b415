import { readFileSync } from 'node:fs';
import { createSecureContext } from 'node:tls';
import type { Config, TlsFiles } from './types.js';
import { messageOf, SetupError } from '../errors.js';

export interface Credentials {
  cert: Buffer;
  key: Buffer;
}

/** The certificates of HTTP and of the listener. */
export type DoorCredentials = Record<'http' | 'wire', Credentials | undefined>;

/** Throws a SetupError. */
export function readDoorCredentials({ http, wire }: Config): DoorCredentials {
  return {
    http: http.tls && readCredentials(http.tls, 'http.tls'),
    wire: wire?.tls && readCredentials(wire.tls, 'wire.tls'),
  };
}

/** Throws a SetupError, naming `setting`, unless the two files can be read and belong together. */
export function readCredentials(files: TlsFiles, setting: string): Credentials {
  try {
    const credentials = { cert: readFileSync(files.cert), key: readFileSync(files.key) };
    createSecureContext(credentials);
    return credentials;
  } catch (error) {
    throw new SetupError(`${setting}: cannot use the certificate and its key: ${messageOf(error)}`);
  }
}
