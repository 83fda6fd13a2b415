// Runs Java statements against Debian's JDBC driver.
import { execFile, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { TestContext } from 'vitest';

const DRIVER = '/usr/share/java/postgresql.jar';

/** A `postgres://` URI without a password, as the driver spells it. */
export function jdbcUrl(dsn: string): string {
  const { host, pathname, username, searchParams } = new URL(dsn);
  searchParams.set('user', username);
  return `jdbc:postgresql://${host}${pathname}?${searchParams}`;
}

/**
 * Skips the test if Java or the driver is missing. The function returned runs `body` once for each DSN, with
 * `String url` and java.sql.* in scope, and gives what each run printed. All runs share one JVM, which is slow to start.
 */
export function jdbc({ skip }: TestContext) {
  skip(!existsSync(DRIVER), `the JDBC driver is not installed as ${DRIVER}`);
  const modules = spawnSync('java', ['--list-modules'], { encoding: 'utf8' }).stdout ?? '';
  skip(!modules.includes('jdk.compiler'), 'no java that can run a source file is installed');

  return async (body: string, ...dsns: string[]): Promise<string[]> => {
    const folder = await mkdtemp(join(tmpdir(), 'pgfan-jdbc-'));
    const file = join(folder, 'Main.java');
    const source = `import java.sql.*;
      public class Main {
        public static void main(String[] urls) throws Exception {
          for (String url : urls) { run(url); System.out.print('\\f'); }
        }
        static void run(String url) throws Exception { ${body} }
      }`;
    try {
      await writeFile(file, source);
      const options = ['-XX:TieredStopAtLevel=1', '-Dfile.encoding=UTF-8', '-cp', DRIVER];
      const { stdout } = await promisify(execFile)('java', [...options, file, ...dsns.map(jdbcUrl)]);
      return stdout.split('\f').slice(0, -1);
    } finally {
      await rm(folder, { recursive: true });
    }
  };
}
