import { createHash, createHmac, pbkdf2Sync, randomBytes } from 'node:crypto';
import type { BenchContext } from '../context.js';

/** Postgres's default number of SCRAM iterations. */
const ITERATIONS = 4096;

/** Over TCP, the server wants SCRAM of everyone but the superuser. */
export const SCRAM_HBA = `local all all trust
host all postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
`;

export interface BenchRole {
  user: string;
  password: string;
  /** The verifier as the server stores it. PgBouncer can log in to the server only with the identical one. */
  verifier: string;
}

export async function createRole(
  context: BenchContext,
  user: string,
  iterations = ITERATIONS,
): Promise<BenchRole> {
  await context.query(`create role ${user} login`);
  return newPassword(context, user, iterations);
}

export async function newPassword(
  context: BenchContext,
  user: string,
  iterations = ITERATIONS,
): Promise<BenchRole> {
  const password = randomBytes(12).toString('hex');
  const salt = randomBytes(16);
  const salted = pbkdf2Sync(password, salt, iterations, 32, 'sha256');
  const keyOf = (name: string) => createHmac('sha256', salted).update(name).digest();
  const storedKey = createHash('sha256').update(keyOf('Client Key')).digest('base64');
  const serverKey = keyOf('Server Key').toString('base64');
  const verifier = `SCRAM-SHA-256$${iterations}:${salt.toString('base64')}$${storedKey}:${serverKey}`;
  await context.query(`alter role ${user} password '${verifier}'`);
  return { user, password, verifier };
}
