/** PGSSLMODE, PGSERVICE and the like describe the user's own servers, and would misdirect logins to ours. */
export function forgetLibpqVariables(): void {
  for (const name of Object.keys(process.env)) {
    if (/^PG(?!FAN_)/.test(name)) delete process.env[name];
  }
}
