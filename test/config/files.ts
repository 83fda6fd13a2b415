import { mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, sep } from 'node:path';
import { onTestFinished } from 'vitest';
import { loadConfig, type ConfigSources } from '../../src/config/load.js';
import { SetupError } from '../../src/errors.js';

export const ONE_CONNECTION = 'connections: [{ name: main, dsn: host=db }]\n';

/** A file named pgfan.yaml in a folder of its own, removed after the test. */
export function writeSettings(content: string | Buffer): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'pgfan-config-')));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'pgfan.yaml');
  writeFileSync(file, content);
  return file;
}

export function load(content: string | Buffer, sources: ConfigSources = {}) {
  return loadConfig({ file: writeSettings(content), env: {}, ...sources });
}

/** The lines of the SetupError that loading must throw, without the file's folder. */
export function problemsOf(content: string | undefined, sources: ConfigSources = {}): string[] {
  const file = content === undefined ? undefined : writeSettings(content);
  try {
    loadConfig({ file, env: {}, ...sources });
  } catch (error) {
    if (!(error instanceof SetupError)) throw error;
    return (file ? error.message.replaceAll(dirname(file) + sep, '') : error.message).split('\n');
  }
  throw new Error('the settings were accepted');
}
