import { apiAt } from '../support/api.js';

export const secretOf = (name: string) => `secret-of-${name}`;

/** An entry of auth.tokens. */
export const token = (name: string, access: string, targets?: string[]) => ({
  name,
  token: secretOf(name),
  access,
  ...(targets && { targets }),
});

export const callerAt = (url: string, name: string) =>
  apiAt(url, { authorization: `Bearer ${secretOf(name)}` });

/** The part of a connection that finds one database, by its name. */
export const finding = (database: string) => ({ discover: { sql: `select '${database}'` } });
