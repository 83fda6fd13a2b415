import { createHash, createHmac, pbkdf2Sync, randomBytes } from 'node:crypto';
import type { Stage } from '../stage.js';

/** Postgres's default. */
const ITERATIONS = 4096;

/** Over TCP, the server wants SCRAM of everyone but the superuser. */
export const SCRAM_HBA = `local all all trust
host all postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
`;

export interface Role {
  user: string;
  password: string;
  /** As the server holds it. PgBouncer can log in there only with the very same one. */
  verifier: string;
}

export async function createRole(stage: Stage, user: string, iterations = ITERATIONS): Promise<Role> {
  await stage.query(`create role ${user} login`);
  return newPassword(stage, user, iterations);
}

export async function newPassword(stage: Stage, user: string, iterations = ITERATIONS): Promise<Role> {
  const password = randomBytes(12).toString('hex');
  const salt = randomBytes(16);
  const salted = pbkdf2Sync(password, salt, iterations, 32, 'sha256');
  const keyOf = (name: string) => createHmac('sha256', salted).update(name).digest();
  const storedKey = createHash('sha256').update(keyOf('Client Key')).digest('base64');
  const serverKey = keyOf('Server Key').toString('base64');
  const verifier = `SCRAM-SHA-256$${iterations}:${salt.toString('base64')}$${storedKey}:${serverKey}`;
  await stage.query(`alter role ${user} password '${verifier}'`);
  return { user, password, verifier };
}
