/**
 * Unsets PGSSLMODE, PGSERVICE and the like, which describe the user's servers and would misdirect logins to a
 * local cluster.
 */
export function unsetLibpqVariables(): void {
  for (const name of Object.keys(process.env)) {
    if (/^PG(?!FAN_)/.test(name)) delete process.env[name];
  }
}
