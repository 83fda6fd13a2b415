import type { ClusterOptions } from '../../src/local-postgres/cluster.js';
import { Certificates } from '../support/certificates.js';

/** A certificate for localhost and its key, as PEM text. */
export function newIdentity() {
  const certificates = new Certificates();
  const identity = certificates.create('localhost');
  certificates.remove();
  return identity;
}

export function tlsCluster(hba: string): ClusterOptions {
  const { cert, key } = newIdentity();
  return { settings: { ssl: 'on' }, files: { 'server.crt': cert, 'server.key': key }, hba };
}
