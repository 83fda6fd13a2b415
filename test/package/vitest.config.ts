// Apart from `npm test`, since these need the registry and try only what is committed.
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/package/*.check.ts'],
    globalSetup: 'test/support/global-setup.ts',
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
