import { readdirSync, readFileSync } from 'node:fs';
import { defineConfig } from 'vitest/config';

const files = readdirSync('test', { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.test.ts'))
  .map((name) => `test/${name}`);

// Loading pgfan anew for each file is a seventh of the suite's time. So files share their workers, unless they change the process.
const isolated = files.filter((file) =>
  /\bvi\.(mock|stubEnv|stubGlobal|useFakeTimers)\(/.test(readFileSync(file, 'utf8')),
);
const limits = { testTimeout: 30_000, hookTimeout: 60_000 };

export default defineConfig({
  test: {
    globalSetup: 'test/support/global-setup.ts',
    maxWorkers: 3,
    projects: [
      { test: { ...limits, name: 'isolated', include: isolated } },
      {
        test: {
          ...limits,
          name: 'shared',
          include: files,
          exclude: isolated,
          isolate: false,
          restoreMocks: true,
        },
      },
    ],
  },
});
