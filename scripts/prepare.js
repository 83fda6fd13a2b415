// npm runs this after an install in the checkout, before a pack, and for an install from a git URL.
// It must not call `npm run build`, which may install, which runs this.
import { spawnSync } from 'node:child_process';
import console from 'node:console';
import { chmodSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import process from 'node:process';

const COMPILER = 'node_modules/typescript/bin/tsc';
const BUNDLER = 'node_modules/vite/bin/vite.js';
const BIN = 'dist/src/cli/main.js';

if (existsSync(COMPILER)) {
  run(COMPILER);
  run(BUNDLER, 'build', 'src/console');
  removeStaleOutput();
  chmodSync(BIN, 0o755);
} else if (!existsSync(BIN)) {
  // For `npm install -g GIT_URL`, npm runs this without having installed them.
  const remedy =
    process.env.npm_config_global === 'true'
      ? '`npm pack` with the git URL or folder, and `npm install -g` with the file it makes'
      : '`npm ci --include=dev`';
  console.error(`pgfan cannot be built without its dev dependencies: run ${remedy}.`);
  process.exit(1);
}

function run(...args) {
  const { status } = spawnSync(process.execPath, args, { stdio: ['ignore', 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

/** tsc leaves the output of a source that is gone. Vite empties the console's folder itself. */
function removeStaleOutput() {
  for (const file of readdirSync('dist', { recursive: true })) {
    const source = file.replace(/\.(js|d\.ts)$/, '.ts');
    if (file !== '.tsbuildinfo' && !file.startsWith('console') && !existsSync(source))
      rmSync(join('dist', file), { recursive: true, force: true });
  }
}
